"""Columns of the screening stage. Times are Unix nanoseconds."""

from streamreg.state.schema.base import BOOL, FLOAT64, INT64, UINT8, Column, ComponentSchema

HELD_ROW_TABLE, HELD_MESSAGE_TABLE = "unconfirmed", "unconfirmed_messages"
REMEMBERED_ROW_COUNT, HELD_ROWS_PER_CHUNK, MESSAGE_BYTES_PER_CHUNK = 16, 8, 256

CLOCK_HISTORY = ComponentSchema(
    "clock_history",
    "screen.clock",
    (
        Column("rows", "row_count", INT64),
        Column("earliest", "earliest_time_ns", INT64),
        Column("previous", "previous_time_ns", INT64),
        Column("reference", "reference_ns", INT64),
        Column("step", "step_ns", FLOAT64),
        Column("disorder", "disorder", FLOAT64),
    ),
)
RECENT_ROWS = ComponentSchema(
    "recent_rows",
    "screen.recent",
    (
        Column("rows", "row_count", INT64),
        Column("max_time", "max_time_ns", INT64),
        Column("hashes", "hashes", INT64, (REMEMBERED_ROW_COUNT,)),
    ),
)
ELAPSED_TIMES = ComponentSchema(
    "elapsed_times",
    "screen.elapsed",
    (
        Column("admitted", "admitted_time_ns", INT64),
        Column("rejected", "rejected_time_ns", INT64),
        Column("rejected_reference", "rejected_reference_ns", INT64),
    ),
)
HELD_ROW_QUEUE = ComponentSchema(
    "held_row_queue",
    "screen.queue",
    (
        Column("first", "first", INT64),
        Column("end", "end", INT64),
        Column("timeout", "timeout_ns", INT64),
        Column("warming_up", "is_warming_up", BOOL),
    ),
)
HELD_MESSAGES = ComponentSchema(
    "held_messages",
    "",
    (Column("content", "content", UINT8, (MESSAGE_BYTES_PER_CHUNK,)),),
)


def declare_value_ranges(field_count: int) -> ComponentSchema:
    """Return the schema of the range of each field's accepted values."""
    columns = (
        Column("count", "value_count", INT64, (field_count,)),
        Column("min_max", "min_max", FLOAT64, (field_count, 2)),
    )
    return ComponentSchema("value_ranges", "screen.ranges", columns)


def declare_term_ranges(cell_count: int) -> ComponentSchema:
    """Return the schema of the levels and hinge values that the accepted rows have had."""
    columns = (Column("max_magnitudes", "max_magnitudes", FLOAT64, (cell_count,)),)
    return ComponentSchema("term_ranges", "screen.terms", columns)


def declare_joined_rows(row_count: int, field_count: int, variable_count: int) -> ComponentSchema:
    """Return the schema of the joined rows that are held, with their terms."""
    columns = (
        Column("rows", "row_count", INT64),
        Column("times", "event_times_ns", INT64, (row_count,)),
        Column("stream_times", "stream_times_ns", INT64, (row_count,)),
        Column("fields", "fields", FLOAT64, (row_count, field_count)),
        Column("values", "values", FLOAT64, (row_count, variable_count, 2)),
    )
    return ComponentSchema("joined_rows", "joined.held", columns)


def declare_held_rows(field_count: int) -> ComponentSchema:
    """Return the schema of a chunk of held rows."""
    columns = (
        Column("times", "event_times_ns", INT64, (HELD_ROWS_PER_CHUNK,)),
        Column("references", "references_ns", INT64, (HELD_ROWS_PER_CHUNK,)),
        Column("fields", "fields", FLOAT64, (HELD_ROWS_PER_CHUNK, field_count)),
        Column("verdicts", "statuses", UINT8, (HELD_ROWS_PER_CHUNK,)),
        Column("locations", "locations", INT64, (HELD_ROWS_PER_CHUNK, 2)),
    )
    return ComponentSchema("held_rows", "", columns)
