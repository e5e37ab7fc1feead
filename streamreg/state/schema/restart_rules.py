"""Columns of the model setting `restart`. Times are Unix nanoseconds.

A key is a field's value as a float. Its `field_id` is the CRC-32 of the field's path plus 1, or 0
where there is no key.
"""

from streamreg.state.schema.base import BOOL, FLOAT64, INT64, UINT8, Column, ComponentSchema
from streamreg.state.schema.screening import HELD_ROWS_PER_CHUNK

# Its rows start with an extra variable, whose two parts are a `field_id` and a key.
KEYED_REORDER_BUFFER = "restart_held"
HELD_KEY_TABLE = "unconfirmed_keys"

HELD_KEYS = ComponentSchema(
    "held_restart_keys",
    "",
    (
        Column("field_ids", "field_ids", INT64, (HELD_ROWS_PER_CHUNK,)),
        Column("values", "keys", FLOAT64, (HELD_ROWS_PER_CHUNK,)),
    ),
)
RESTART_HISTORY = ComponentSchema(
    "restart_history",
    "restart.history",
    (
        Column("count", "restart_count", INT64),
        Column("time", "time_ns", INT64),
        Column("cause", "cause", UINT8),
    ),
)
MARKER_FILTER = ComponentSchema(
    "restart_marker_filter",
    "restart.arrived",
    (Column("field_id", "field_id", INT64), Column("key", "key", FLOAT64)),
)
FIELD_DETECTOR = ComponentSchema(
    "restart_field_detector",
    "restart.field",
    (
        Column("field_id", "field_id", INT64),
        Column("key", "key", FLOAT64),
        Column("time", "time_ns", INT64),
        Column("change_time", "change_time_ns", INT64),
        Column("previous_key", "previous_key", FLOAT64),
        Column("previous_time", "previous_time_ns", INT64),
    ),
)
_PREVIOUS_ROW = (
    Column("started", "is_started", BOOL),
    Column("time", "time_ns", INT64),
    Column("value", "value", FLOAT64),
)
STEP_DETECTOR = ComponentSchema("restart_step_detector", "restart.step", _PREVIOUS_ROW)
GAP_DETECTOR = ComponentSchema("restart_gap_detector", "restart.gap", _PREVIOUS_ROW)


def declare_range_renewal(field_count: int) -> ComponentSchema:
    """Return the schema of the ranges that replace screening's own after a restart."""
    columns = (
        Column("has_previous", "has_previous", BOOL, (2,)),
        Column("previous", "previous", FLOAT64, (2,)),
        Column("remaining", "remaining_count", INT64, (field_count,)),
        Column("min_max", "min_max", FLOAT64, (field_count, 2)),
    )
    return ComponentSchema("range_renewal", "restart.ranges", columns)
