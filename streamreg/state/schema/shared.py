"""Columns of `input.shared`. Times are Unix nanoseconds."""

from streamreg.state.schema.base import BOOL, FLOAT64, INT64, UINT8, Column, ComponentSchema

READING_TABLE, WAITING_ROW_TABLE = "readings", "waiting"
READINGS_PER_CHUNK, WAITING_ROWS_PER_CHUNK = 32, 16

WAITING_ROW_QUEUE = ComponentSchema(
    "waiting_row_queue",
    "shared.queue",
    (
        Column("retained", "first_retained", INT64),
        Column("first", "first", INT64),
        Column("end", "end", INT64),
    ),
)
SERIES_NAMESPACE = ComponentSchema(
    "shared_namespace", "shared.source", (Column("namespace", "namespace", INT64),)
)
REPLICA_IDS = ComponentSchema(
    "replica_ids",
    "replica",
    (
        Column("key", "keys", INT64),
        Column("shard", "shards", INT64),
        Column("namespace", "namespaces", INT64),
    ),
)
READING_HISTORY = ComponentSchema(
    "reading_history",
    "readings",
    (
        Column("chunks", "chunk_count", INT64),
        Column("has_evicted", "has_evicted", BOOL),
        Column("first_key", "first_key_ns", INT64),
    ),
)
READING_CHUNKS = ComponentSchema(
    "reading_chunks",
    "",
    (
        Column("count", "reading_count", INT64),
        Column("times", "event_times_ns", INT64, (READINGS_PER_CHUNK,)),
        Column("values", "values", FLOAT64, (READINGS_PER_CHUNK,)),
    ),
)


def declare_waiting_rows(column_count: int) -> ComponentSchema:
    """Return the schema of a chunk of the rows that wait for shared readings."""
    columns = (
        Column("times", "times_ns", INT64, (WAITING_ROWS_PER_CHUNK, 3)),
        Column("values", "values", FLOAT64, (WAITING_ROWS_PER_CHUNK, column_count + 2)),
        Column("tags", "tags", UINT8, (WAITING_ROWS_PER_CHUNK,)),
    )
    return ComponentSchema("waiting_rows", "", columns)


def format_store_name(model: str, field: str) -> str:
    """Return the model name of a shared field's pages, whose keys have the prefix of `model`."""
    return f"{model}/shared/{field}"
