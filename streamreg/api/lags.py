"""The library's `lag()` and `diff()`: the service's history, behind its reorder buffer."""

import numpy as np

from streamreg.api.frames import InputSchema
from streamreg.api.input_batch import InputBatch
from streamreg.api.lag_columns import create_history
from streamreg.api.regressions import SINGLE_SERIES
from streamreg.core import tables
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs
from streamreg.pipeline.reorder_buffer import ReleasedRows, ReorderBuffer
from streamreg.pipeline.stream_time import SeriesStreamTime
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch


class LagStage:
    """Adds lag columns to rows. If they have times, it first sorts them within `lateness_ns`."""

    def __init__(self, schema: InputSchema, lateness_ns: int) -> None:
        self._fields, self._has_time = schema.fields, schema.requires_time
        self._lateness_ns = lateness_ns
        self.history = create_history(schema.lags)
        self.stream_time = SeriesStreamTime()
        self.value_count = len(schema.fields) + 2  # The others are the weight and the tags.
        self.buffer = ReorderBuffer(self.value_count, lateness_ns)
        for component in (self.stream_time, self.buffer):
            component.series_state = tables.ensure_capacity(component.series_state, 1)
        self.buffer.linked_lists.ensure_capacity(1, 0)

    def has_pending_rows(self) -> bool:
        return bool(len(self.buffer.get_buffered_series()))

    def get_min_next_time(self) -> int:
        """Return the least event time of a row that would follow all rows so far."""
        state = self.stream_time.series_state
        return max(state.stream_time_ns.item(0) if state.is_started[0] else NO_TIME, NO_TIME + 1)

    def add_rows(self, batch: InputBatch) -> tuple[InputBatch, int]:
        """Return the rows that are due, with lags, and the number with no time or a late one."""
        if not self._has_time:
            return self._add_lags(batch), 0
        row_count, fields, times_ns = batch.inputs
        assert times_ns is not None
        values, series_indices = np.zeros((self.value_count, row_count, 2)), np.zeros_like(times_ns)
        values[:-2, :, 0] = [fields[name] for name in self._fields]
        values[-2, :, 0] = 1 if batch.weights is None else batch.weights
        values[-1, :, 0] = 0 if batch.tags is None else batch.tags
        stream_times_ns = self.stream_time.advance_stream_times(series_indices, times_ns)
        is_dropped = (times_ns == NO_TIME) | (stream_times_ns - times_ns > self._lateness_ns)
        series_indices[is_dropped] = NO_SERIES_INDEX
        rows = RowBatch(series_indices, times_ns, stream_times_ns, values)
        is_counted = is_dropped & ~batch.find_outliers()
        released = self.buffer.reorder_rows(rows, SINGLE_SERIES, None)
        return self._add_released(released), int(np.count_nonzero(is_counted))

    def finish_input(self) -> InputBatch:
        """Return every buffered row, with lags."""
        stream_times_ns = self.stream_time.series_state.stream_time_ns
        return self._add_released(self.buffer.flush_series(SINGLE_SERIES, stream_times_ns))

    def _add_released(self, released: ReleasedRows) -> InputBatch:
        _, times_ns, _, values = released.rows
        *columns, weights, tags = np.ascontiguousarray(values[:, :, 0])
        fields = dict(zip(self._fields, columns, strict=True))
        inputs = ExpressionInputs(len(times_ns), fields, times_ns)
        row_weights = None if (weights == 1).all() else weights
        return self._add_lags(InputBatch(inputs, row_weights, tags.astype(np.uint8)))

    def _add_lags(self, batch: InputBatch) -> InputBatch:
        series_indices = np.zeros(batch.inputs.row_count, np.int64)
        inputs = self.history.add_lags(batch.inputs, series_indices, batch.find_outliers())
        return batch._replace(inputs=inputs)
