"""Columns of a series that pools several sources. Times are Unix nanoseconds.

A source's key is a 52-bit hash of its name, as a float.
"""

from streamreg.state.schema.base import FLOAT64, INT64, Column, ComponentSchema
from streamreg.state.schema.pipeline import STREAM_TIME
from streamreg.state.schema.restart_rules import HELD_KEYS
from streamreg.state.schema.screening import RECENT_ROWS

SOURCE_ROW_TABLE, SOURCE_CLOCK_TABLE = "source_rows", "source_clocks"
HELD_SOURCE_TABLE = "unconfirmed_sources"
SOURCE_TABLES = (SOURCE_ROW_TABLE, SOURCE_CLOCK_TABLE, HELD_SOURCE_TABLE)
VOTER_COUNT = 7

SOURCE_ROWS = RECENT_ROWS.with_name("")
HELD_SOURCES = HELD_KEYS
POOL_STREAM_TIME = STREAM_TIME.with_name("pool.clock")
SOURCE_CLOCKS = ComponentSchema(
    "source_clocks",
    "",
    (
        Column("rows", "row_count", INT64),
        Column("time", "time_ns", INT64),
        Column("step", "step_ns", FLOAT64),
    ),
)
VOTERS = ComponentSchema(
    "pool_voters",
    "pool.voters",
    (
        Column("count", "voter_count", INT64),
        Column("keys", "source_keys", FLOAT64, (VOTER_COUNT,)),
        Column("limits", "limits_ns", FLOAT64, (VOTER_COUNT,)),
        Column("steps", "steps_ns", FLOAT64, (VOTER_COUNT,)),
        Column("idle_times", "idle_times_ns", FLOAT64, (VOTER_COUNT,)),
    ),
)
PUNCTUAL_SOURCE = ComponentSchema(
    "pool_punctual_source",
    "pool.punctual",
    (Column("key", "source_key", FLOAT64), Column("reference", "reference_ns", INT64)),
)
