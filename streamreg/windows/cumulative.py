"""The window of all rows of a series."""

from streamreg.core import tables
from streamreg.core.arrays import Ints, Mask
from streamreg.stats.moments import Moments
from streamreg.stats.ordered_moments import (
    OrderedMoments,
    accumulate_ordered_rows,
    allocate_ordered_moments,
    read_window_moments,
)
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES, Window, WindowAggregate, WindowUpdate


class CumulativeWindow(Window):
    """One accumulator for each series, from which no row expires."""

    kind = "cumulative"
    moments_path_prefix = "rows.moments."

    def __init__(self, variable_count: int) -> None:
        self.series_state: OrderedMoments = allocate_ordered_moments(0, variable_count)

    def update(self, rows: RowBatch, evaluation_mask: Mask | None) -> WindowUpdate:
        evaluated_moments = accumulate_ordered_rows(self.series_state, rows, evaluation_mask)
        return WindowUpdate(NO_INDICES, evaluation_mask, evaluated_moments)

    def get_aggregate(self, series_indices: Ints) -> WindowAggregate:
        return WindowAggregate(
            series_indices,
            read_window_moments(self.series_state, series_indices),
            first_times_ns=self.series_state.segments.first_time_ns[series_indices],
        )

    def get_moments(self, series_indices: Ints) -> Moments:
        return tables.take_rows(self.series_state.rows.moments, series_indices)
