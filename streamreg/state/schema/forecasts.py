"""Columns of the forecaster. Formats 1 and 2 had a table and columns named `bend`, now unread."""

from streamreg.state.schema.base import FLOAT64, INT64, Column, ComponentSchema
from streamreg.stats.recent_segments import SEGMENT_COUNT

HISTORY_TABLE = "forecast"
INITIAL_ROW_COUNT = 16

INITIAL_LEVELS = ComponentSchema(
    "initial_levels",
    "initial",
    (
        Column("row_count", "row_count", INT64),
        Column("times", "event_times_ns", INT64, (INITIAL_ROW_COUNT,)),
        Column("responses", "responses", FLOAT64, (INITIAL_ROW_COUNT,)),
    ),
)


def declare_recent_segments(variable_count: int) -> ComponentSchema:
    """Return the schema of a node, whose key is the number of its tumbling window, or else 0."""
    triangles = (SEGMENT_COUNT, variable_count * (variable_count + 1) // 2)
    columns = (
        Column("origin", "origin", FLOAT64, (variable_count,)),
        Column("newest_row", "newest_row", FLOAT64, (variable_count,)),
        Column("newest_time", "newest_time_ns", INT64),
        Column("row_count", "row_count", INT64, (SEGMENT_COUNT,)),
        Column("first_time", "first_time_ns", INT64, (SEGMENT_COUNT,)),
        Column("mean", "mean", FLOAT64, (SEGMENT_COUNT, variable_count)),
        Column("comoment", "comoment", FLOAT64, triangles),
        Column("difference_count", "difference_count", INT64, (SEGMENT_COUNT,)),
        Column("difference_products", "difference_products", FLOAT64, triangles),
        Column("max_jump", "max_jump", FLOAT64, (SEGMENT_COUNT,)),
    )
    return ComponentSchema("recent_segments", "", columns)
