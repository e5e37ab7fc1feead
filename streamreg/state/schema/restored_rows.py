"""Columns of the filter for the rows of a restored input topic. Times are Unix nanoseconds."""

import numpy as np

from streamreg.state.schema.base import BOOL, INT64, Column, ComponentSchema, nest_columns

TOPIC_PREFIX = "topic/"
HEAD_ROW_COUNT, TAIL_ROW_COUNT, BLOOM_WORD_COUNT = 8, 4, 8

_HASHES = Column("hashes", "hashes", np.dtype("<u4"), (HEAD_ROW_COUNT + TAIL_ROW_COUNT,))
_TIME_RANGE = Column("min_time", "min_time_ns", INT64), Column("max_time", "max_time_ns", INT64)
_SUMMARY = (
    Column("topic_hash", "topic_hash", INT64),
    Column("row_count", "row_count", INT64),
    *_TIME_RANGE,
    _HASHES,
    Column("bloom_words", "bloom_words", INT64, (BLOOM_WORD_COUNT,)),
    Column("has_repeats", "has_repeats", BOOL),
)
_PROGRESS = (
    Column("remaining_count", "remaining_count", INT64),
    Column("probed_count", "probed_count", INT64),
    Column("finding", "finding", INT64),
    *_TIME_RANGE,
    _HASHES,
)


def declare_restored_row_filter(topic: str) -> ComponentSchema:
    """Return the schema for one input topic."""
    columns = (
        *nest_columns("summary", "summary", _SUMMARY),
        *nest_columns("progress", "progress", _PROGRESS),
    )
    # A dot ends a component's name, and no topic's name has a slash.
    return ComponentSchema("restored_row_filter", TOPIC_PREFIX + topic.replace(".", "/"), columns)
