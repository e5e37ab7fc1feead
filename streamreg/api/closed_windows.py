"""The stored columns of a library model's closed windows that have not been read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.api.forecasts import Forecast
from streamreg.api.regressions import WindowedRegression, WindowFit
from streamreg.core import tables
from streamreg.core.arrays import Ints
from streamreg.core.tables import Arrays
from streamreg.state.components import load_component
from streamreg.state.schema.base import (
    BOOL,
    FLOAT64,
    INT64,
    Column,
    ComponentSchema,
    nest_columns,
)
from streamreg.state.schema.statistics import declare_serial_moments
from streamreg.stats.ordered_moments import WindowMoments
from streamreg.stats.segments import MAX_SEGMENT_COUNT, allocate_segments
from streamreg.stats.serial_moments import allocate_serial_moments
from streamreg.windows.base import WindowAggregate
lazy from streamreg.stats.crossing import Forecasts
lazy from streamreg.stats.trend_lines import TrendLines

# In the order of `TrendLines`.
_LINE_COLUMNS = (
    Column("x", "x", FLOAT64),
    Column("level", "level", FLOAT64),
    Column("slope", "slope", FLOAT64),
    Column("row_count", "row_count", FLOAT64),
    Column("span", "span", FLOAT64),
    Column("time_span", "span_ns", FLOAT64),
    Column("history_span", "history_span_ns", FLOAT64),
    Column("mean_age", "mean_age", FLOAT64),
    Column("mean_variance", "mean_variance", FLOAT64),
    Column("slope_variance", "slope_variance", FLOAT64),
    Column("df", "df", FLOAT64),
    Column("first_time", "first_time_ns", INT64),
    Column("whole_window", "is_whole_window", BOOL),
    Column("curved", "is_curved", BOOL),
    Column("autocorrelation", "has_autocorrelation", BOOL),
)
_FORECAST_COLUMNS = (
    *nest_columns("line", "lines", _LINE_COLUMNS),
    Column("gap", "gap", FLOAT64),
    Column("rate", "rate", FLOAT64),
)


class _ClosedWindows(NamedTuple):
    aggregate: WindowAggregate
    dropped_row_counts: Ints | None
    filtered_row_counts: Ints
    forecasts: Forecasts | None


def export_closed_windows(regression: WindowedRegression) -> dict[str, NDArray[Any]]:
    """Return the columns of `regression.closed_windows`, which must not be empty."""
    rows = [_convert_to_table(window) for window in regression.closed_windows]
    schema = _declare_closed_windows(regression)
    return {
        schema.prefix + column.name: np.concatenate([column.get_array(row) for row in rows])
        for column in schema.columns
    }


def load_closed_windows(regression: WindowedRegression, arrays: Arrays) -> None:
    """Append the windows that `export_closed_windows` returned to `regression.closed_windows`."""
    schema, forecaster = _declare_closed_windows(regression), regression.forecaster
    window_indices = np.arange(len(arrays[f"{schema.prefix}start_time"]))
    table = _allocate_table(regression, len(window_indices))
    load_component(schema, table, window_indices, arrays)
    for index in window_indices[:, None]:
        results = regression.aggregator.get_window_results(
            table.aggregate.select_windows(index), tables.take_rows(table.dropped_row_counts, index)
        )
        forecasts = tables.take_rows(table.forecasts, index)
        forecast = Forecast(forecaster.threshold, forecasts) if forecaster and forecasts else None
        filtered_row_count = table.filtered_row_counts[index].item()
        regression.closed_windows.append(WindowFit(results, forecast, filtered_row_count))


def _convert_to_table(window: WindowFit) -> _ClosedWindows:
    results, forecast, filtered_row_count, _ = window
    assert results.window_aggregate is not None
    forecasts = forecast.forecasts if forecast else None
    return _ClosedWindows(
        results.window_aggregate,
        results.dropped_row_counts,
        np.array([filtered_row_count]),
        forecasts,
    )


def _allocate_table(regression: WindowedRegression, window_count: int) -> _ClosedWindows:
    variable_count, forecasts = len(regression.schema.formula.variables), None
    if regression.forecaster:
        lines = TrendLines._make(np.zeros(window_count, each.dtype) for each in _LINE_COLUMNS)
        forecasts = Forecasts(lines, *np.zeros((2, window_count)))
    aggregate = WindowAggregate(
        series_indices=np.zeros(window_count, np.int64),
        window_moments=WindowMoments(
            allocate_serial_moments(window_count, variable_count),
            allocate_segments(window_count, variable_count),
        ),
        max_event_times_ns=np.zeros(window_count, np.int64),
        start_times_ns=np.zeros(window_count, np.int64),
        end_times_ns=np.zeros(window_count, np.int64),
        is_final=np.ones(window_count, np.bool_),
    )
    dropped_row_counts, filtered_row_counts = np.zeros((2, window_count), np.int64)
    return _ClosedWindows(aggregate, dropped_row_counts, filtered_row_counts, forecasts)


def _declare_closed_windows(regression: WindowedRegression) -> ComponentSchema:
    variable_count = len(regression.schema.formula.variables)
    triangle_size = variable_count * (variable_count + 1) // 2
    segments = (
        Column("count", "count", INT64),
        Column("origin", "origin", FLOAT64, (variable_count,)),
        Column("row_count", "row_count", INT64, (MAX_SEGMENT_COUNT,)),
        Column("weight", "weight", FLOAT64, (MAX_SEGMENT_COUNT,)),
        Column("mean", "mean", FLOAT64, (MAX_SEGMENT_COUNT, variable_count)),
        Column("factors", "factors", FLOAT64, (MAX_SEGMENT_COUNT, triangle_size)),
    )
    columns = (
        Column("start_time", "aggregate.start_times_ns", INT64),
        Column("end_time", "aggregate.end_times_ns", INT64),
        Column("max_event_time", "aggregate.max_event_times_ns", INT64),
        Column("left_out", "dropped_row_counts", INT64),
        Column("filtered", "filtered_row_counts", INT64),
        *nest_columns(
            "rows", "aggregate.window_moments.rows", declare_serial_moments(variable_count)
        ),
        *nest_columns("segments", "aggregate.window_moments.segments", segments),
        *nest_columns("forecast", "forecasts", _FORECAST_COLUMNS if regression.forecaster else ()),
    )
    return ComponentSchema("unread_windows", "closed", columns)
