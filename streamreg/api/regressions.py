"""The state of a library model: a `RowValidator`, and a window of a single series."""

import copy
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg.api.forecasts import Forecast, Forecaster
from streamreg.api.frames import InputSchema
from streamreg.core import tables
from streamreg.core.arrays import Floats
from streamreg.core.durations import parse_duration
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.design_rows import split_into_batches
from streamreg.formula.expressions import ExpressionInputs
from streamreg.pipeline.aggregator import KeyedAggregator
from streamreg.pipeline.stream_time import SeriesStreamTime
from streamreg.reporting.results import RegressionResults
from streamreg.stats.moments import Moments
from streamreg.stats.packed_triangles import pack_triangles, unpack_triangles
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import Window, WindowAggregate
from streamreg.windows.spec import parse_window
from streamreg.windows.unordered import UnorderedState, UnorderedWindow
lazy from streamreg.pipeline.lag_history import LagHistory

MAX_CLOSED_WINDOW_COUNT = 10_000
SINGLE_SERIES = np.zeros(1, np.int64)


class WindowFit(NamedTuple):
    """What the results of one window need. Later rows do not change it."""

    results: RegressionResults
    forecast: Forecast | None = None
    filtered_row_count: int = 0
    lag_history: LagHistory | None = None  # of a current window, if the model has lags


class UnorderedRegression:
    """A fit of optionally weighted rows whose order does not matter. It can be merged."""

    def __init__(self, schema: InputSchema) -> None:
        self.schema = schema
        self.window = UnorderedWindow(len(schema.formula.variables), capacity=1)
        self.max_event_time_ns = NO_TIME
        self.dropped_row_count = self.filtered_row_count = 0
        self.is_weighted = False  # whether any weight differed from 1
        self._is_shared = False  # whether a fit or a copy may have the window's arrays

    def update(self, inputs: ExpressionInputs, weights: Floats | None) -> None:
        """Add the valid rows of `inputs`, and count the others."""
        self._copy_shared_arrays()
        formula, window = self.schema.formula, self.window
        names = self.schema.bare_fields
        is_plain = names and weights is None and inputs.event_times_ns is None
        for batch, batch_weights in split_into_batches(inputs, weights):
            # Bare fields need no evaluation, and the kernel itself detects an invalid value.
            if is_plain and window.try_update_floats(np.array([batch.fields[n] for n in names])):
                continue
            rows, is_valid = self.schema.validator.validate_rows(formula, batch, batch_weights)
            rows = rows.select_rows(is_valid)
            self.dropped_row_count += batch.row_count - rows.inputs.row_count
            if rows.weights is not None:
                self.is_weighted |= bool((rows.weights != 1).any())
            window.update(rows.series_indices, rows.values, rows.weights)
            if (times_ns := rows.inputs.event_times_ns) is not None:
                self.max_event_time_ns = int(times_ns.max(initial=self.max_event_time_ns))

    def get_fit(self) -> WindowFit:
        moments, log_weight_sums = self.window.series_state
        self._is_shared = True
        time_ns, dropped_row_count = self.max_event_time_ns, self.dropped_row_count
        results = RegressionResults(
            moments,
            self.schema.formula.intercept,
            max_event_times_ns=None if time_ns == NO_TIME else np.array([time_ns]),
            dropped_row_counts=np.array([dropped_row_count]) if dropped_row_count else None,
            log_weight_sums=log_weight_sums if self.is_weighted else None,
            level_columns=self.schema.level_columns,
        )
        return WindowFit(results, None, self.filtered_row_count)

    def copy(self) -> UnorderedRegression:
        """Return an independent copy."""
        duplicate = copy.copy(self)
        duplicate.window = copy.copy(self.window)
        duplicate._is_shared = self._is_shared = True
        return duplicate

    def merge(self, other: UnorderedRegression) -> None:
        """Add the rows of `other`, which must have the same terms."""
        self._copy_shared_arrays()
        self.window.merge(other.window)
        self.max_event_time_ns = max(self.max_event_time_ns, other.max_event_time_ns)
        self.dropped_row_count += other.dropped_row_count
        self.filtered_row_count += other.filtered_row_count
        self.is_weighted |= other.is_weighted

    def widen(self, narrower: UnorderedRegression) -> None:
        """Replace the rows with those of `narrower`, in which the terms that it lacks are 0."""
        self._copy_shared_arrays()
        terms, variable_count = self.schema.formula.terms, len(self.schema.formula.variables)
        positions = np.array([*map(terms.index, narrower.schema.formula.terms), variable_count - 1])
        source = narrower.window.series_state
        target = self.window.series_state
        squares = np.zeros((1, variable_count, variable_count, 2))
        squares[:, positions[:, None], positions] = unpack_triangles(
            source.moments.comoment, len(positions)
        )
        target.moments.comoment[:] = pack_triangles(squares)
        target.moments.mean[:, positions] = source.moments.mean
        target.moments.min_max[:, positions] = source.moments.min_max
        target.moments.nobs[:] = source.moments.nobs
        target.moments.weight[:] = source.moments.weight
        target.log_weight_sum[:] = source.log_weight_sum
        self.max_event_time_ns, self.is_weighted = narrower.max_event_time_ns, narrower.is_weighted
        self.dropped_row_count = narrower.dropped_row_count
        self.filtered_row_count = narrower.filtered_row_count

    def _copy_shared_arrays(self) -> None:
        """Copy on write: call this before each change to the window."""
        if self._is_shared:
            moments, log_weight_sums = self.window.series_state
            moments = Moments._make([column.copy() for column in moments])
            self.window.series_state = UnorderedState(moments, log_weight_sums.copy())
            self._is_shared = False


class WindowedRegression:
    """A fit of rows in time order, with the windows and stream time of the service."""

    is_weighted = False

    def __init__(
        self, schema: InputSchema, window: Mapping[str, Any] | None, lateness: str, threshold: Any
    ) -> None:
        self.schema, self.window_spec, self.lateness = schema, parse_window(window), lateness
        self.window_settings = dict(window) if isinstance(window, Mapping) else window
        self.aggregator = KeyedAggregator(
            self.window_spec.build_window(
                len(schema.formula.variables), parse_duration(lateness), schema.time_zone
            ),
            schema.formula.intercept,
            schema.level_columns,
        )
        self.aggregator.ensure_capacity(1)
        self.stream_time = SeriesStreamTime()
        self.stream_time.series_state = tables.ensure_capacity(self.stream_time.series_state, 1)
        self.dropped_row_count = 0  # invalid or late
        self.filtered_row_count = 0
        self.closed_windows: deque[WindowFit] = deque(maxlen=MAX_CLOSED_WINDOW_COUNT)  # unread
        self.forecaster = None
        if threshold is not None:
            self.forecaster = Forecaster(threshold, schema.formula, self.window_spec, self.window)

    @property
    def window(self) -> Window:
        return self.aggregator.window

    def update(self, inputs: ExpressionInputs, weights: Floats | None) -> None:
        """Add the valid rows of `inputs` that are not late, and count the others."""
        for batch, _ in split_into_batches(inputs, None):
            rows, is_valid = self.schema.validator.validate_rows(self.schema.formula, batch)
            if batch.event_times_ns is None:
                times_ns = np.full(np.count_nonzero(is_valid), NO_TIME)
            else:
                times_ns = batch.event_times_ns[is_valid]
            rows = rows.select_rows(is_valid)
            stream_times_ns = self.stream_time.advance_stream_times(rows.series_indices, times_ns)
            update = self.aggregator.update(
                RowBatch(rows.series_indices, times_ns, stream_times_ns, rows.values)
            )
            self.dropped_row_count += batch.row_count - update.accepted_row_count
            if self.forecaster:
                self.forecaster.add_rows(update.accepted_rows)
            self._collect_closed_windows()

    def get_fit(self) -> WindowFit:
        aggregate = self.window.get_aggregate(SINGLE_SERIES)
        if not self.aggregator.series_state.has_observations[0]:  # It has no bounds yet.
            aggregate = aggregate._replace(start_times_ns=None, max_event_times_ns=None)
        return self._build_fit(aggregate)

    def copy(self) -> WindowedRegression:
        """Return an independent copy. Closed windows are immutable, and so are shared."""
        duplicate = copy.copy(self)
        duplicate.aggregator, duplicate.stream_time, duplicate.forecaster = copy.deepcopy(
            (self.aggregator, self.stream_time, self.forecaster),
            {id(self.schema.level_columns): self.schema.level_columns},
        )
        duplicate.closed_windows = self.closed_windows.copy()
        return duplicate

    def _collect_closed_windows(self) -> None:
        if closed := self.window.close_and_evict(SINGLE_SERIES):
            self.closed_windows.extend(
                self._build_fit(closed.select_windows(np.array([index])))
                for index in range(len(closed.series_indices))[-MAX_CLOSED_WINDOW_COUNT:]
            )
        if self.forecaster:
            self.forecaster.state.evict_histories(SINGLE_SERIES)

    def _build_fit(self, aggregate: WindowAggregate) -> WindowFit:
        results = self.aggregator.get_window_results(aggregate, np.array([self.dropped_row_count]))
        forecast = self.forecaster.compute_forecast(results) if self.forecaster else None
        return WindowFit(results, forecast, self.filtered_row_count)


type Regression = UnorderedRegression | WindowedRegression
