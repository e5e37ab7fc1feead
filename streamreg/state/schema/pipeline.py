"""Columns of the pipeline's own stages. Times are Unix nanoseconds."""

from streamreg.state.schema.alerts import EVALUATION_TRIGGER
from streamreg.state.schema.base import BOOL, FLOAT64, INT64, Column, ComponentSchema, nest_columns
from streamreg.state.schema.statistics import declare_linear_predictors

# Each is the name of a component and, where it has list nodes, of their table.
MODEL_WINDOW, REORDER_BUFFER = "window", "held"
RECENT_AMBIGUOUS_ROW_COUNT = 16

INGESTION_TIME = ComponentSchema(
    "ingestion_time", "arrival", (Column("heard", "last_ingestion_time_ns", INT64),)
)
STREAM_TIME = ComponentSchema(
    "stream_time",
    "clock",
    (
        Column("started", "is_started", BOOL),
        Column("time", "stream_time_ns", INT64),
    ),
    version=2,
)
RESTARTS = ComponentSchema("restarts", "restarts", (Column("count", "restart_count", INT64),))
REPEATED_HOUR = ComponentSchema(
    "repeated_hour",
    "repeated_hour",
    (
        Column("transition", "transition_ns", INT64),
        Column("oldest_time", "oldest_time_ns", INT64),
        Column("newest_time", "newest_time_ns", INT64),
        Column("newest_hash", "newest_hash", INT64),
        Column("interval_count", "interval_count", INT64),
        Column("min_interval", "min_interval_ns", INT64),
        Column("newest_row_count", "newest_row_count", INT64),
        Column("previous_row_count", "previous_row_count", INT64),
        Column("was_behind", "was_behind", BOOL),
        Column("has_disorder", "has_disorder", BOOL),
        Column("has_delay", "has_delay", BOOL),
        Column("has_equal_readings", "has_equal_readings", BOOL),
        Column("recent_row_keys", "recent_row_keys", INT64, (RECENT_AMBIGUOUS_ROW_COUNT,)),
    ),
)
EXPIRY_TIMER = ComponentSchema(
    "expiry_timer",
    "expiry",
    (
        Column("last_ingestion_time", "last_ingestion_time_ns", INT64),
        Column("timer_start", "timer_start_ns", INT64),
    ),
)
EMPTY_WINDOW_TIMER = ComponentSchema(
    "empty_window_timer", "empty_window", (Column("clock_offset", "clock_offset_ns", INT64),)
)
SERIES_SUMMARY = ComponentSchema(
    "series_summary",
    "series",
    (
        Column("known", "has_observations", BOOL),
        Column("newest", "max_event_time_ns", INT64),
        Column("unpublished", "is_snapshot_pending", BOOL),
    ),
)
BACKLOG_TIMER = ComponentSchema(
    "backlog_timer",
    "backlog",
    (
        Column("is_active", "is_active", BOOL),
        Column("start_time", "start_time_ns", INT64),
        Column("rows_since_start", "rows_since_start", INT64),
        Column("last_late_time", "last_late_time_ns", INT64),
        Column("rows_since_last_late", "rows_since_last_late", INT64),
    ),
)
PREQUENTIAL_TRIGGER = EVALUATION_TRIGGER.with_name("out_of_sample_marks")


def declare_as_of_joiner(predictor_field_count: int) -> ComponentSchema:
    """Return the schema of the latest reading of each predictor field."""
    return ComponentSchema("as_of_joiner", "pairing", _declare_readings(predictor_field_count))


def declare_join_history(predictor_field_count: int) -> ComponentSchema:
    """Return the schema of a join's earlier readings, and of its two pending responses."""
    readings = _declare_readings(predictor_field_count)
    columns = (
        *nest_columns("out_of_order", "readings.out_of_order", readings),
        *nest_columns("before_gap", "readings.before_gap", readings),
        Column("gap_end", "readings.gap_end_ns", INT64, (predictor_field_count,)),
        Column("pending.status", "pending.status", INT64, (2,)),
        Column("pending.time", "pending.event_time_ns", INT64, (2,)),
        Column("pending.fields", "pending.fields", FLOAT64, (2, predictor_field_count + 1)),
    )
    return ComponentSchema("join_history", "join_history", columns)


def _declare_readings(field_count: int) -> tuple[Column, ...]:
    return (
        Column("seen", "has_reading", BOOL, (field_count,)),
        Column("time", "event_time_ns", INT64, (field_count,)),
        Column("value", "value", FLOAT64, (field_count,)),
    )


def declare_lag_history(slot_count: int) -> ComponentSchema:
    """Return the schema of the values that `lag()` and `diff()` will need."""
    columns = (
        Column("rows", "row_count", INT64),
        Column("max_time", "max_event_time_ns", INT64),
        Column("values", "values", FLOAT64, (slot_count,)),
    )
    return ComponentSchema("lag_history", "lags", columns)


def declare_unit_filter(field_count: int) -> ComponentSchema:
    """Return the schema of the unit of each field."""
    columns = (Column("unit_codes", "unit_codes", INT64, (field_count,)),)
    return ComponentSchema("unit_filter", "units", columns)


def declare_prequential_evaluator(variable_count: int) -> ComponentSchema:
    """Return the schema of the out-of-sample errors."""
    columns = (
        *nest_columns("lines", "predictor", declare_linear_predictors(variable_count)),
        Column("nobs", "nobs", INT64),
        Column("total", "error_sum", FLOAT64, (2,)),
        Column("squares", "squared_error_sum", FLOAT64, (2,)),
    )
    return ComponentSchema("prequential_evaluator", "out_of_sample", columns)
