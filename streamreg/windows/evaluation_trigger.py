"""Selects the rows after which a fit is evaluated, independently of how rows are batched."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.jit import kernel
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch


class _TriggerState(NamedTuple):
    pending_row_count: Ints  # in-order rows since the last evaluation
    next_period_start_ns: Ints  # start of the period after that of the last evaluation


class EvaluationTrigger:
    """Selects every `stride`-th row of a series, and the first in each `period_ns` of event time.

    A `period_ns` of 0 disables the second rule. Selected rows are at least `min_stride` rows
    apart. An out-of-order row is never selected.
    """

    def __init__(self, stride: int, period_ns: int = 0, min_stride: int = 1) -> None:
        self._settings = max(stride, min_stride), period_ns, min_stride
        self.series_state = _TriggerState(*np.zeros((2, 0), np.int64))

    def select_rows(self, rows: RowBatch) -> Mask:
        """Advance the trigger over `rows`, and return their evaluation mask."""
        evaluation_mask = np.zeros(len(rows.series_indices), np.bool_)
        _select_rows(
            self.series_state,
            *self._settings,
            rows.series_indices,
            rows.event_times_ns,
            rows.stream_times_ns,
            evaluation_mask,
        )
        return evaluation_mask


@kernel
def _select_rows(
    state: _TriggerState,
    stride: int,
    period_ns: int,
    min_stride: int,
    series_indices: Ints,
    event_times_ns: Ints,
    stream_times_ns: Ints,
    evaluation_mask: Mask,
) -> None:
    for row in range(len(series_indices)):
        series_index, event_time_ns = series_indices[row], event_times_ns[row]
        if series_index == NO_SERIES_INDEX or event_time_ns != stream_times_ns[row]:
            continue
        row_count = state.pending_row_count[series_index] = (
            state.pending_row_count[series_index] + 1
        )
        if row_count >= stride or (
            period_ns
            and row_count >= min_stride
            and event_time_ns >= state.next_period_start_ns[series_index]
        ):
            evaluation_mask[row], state.pending_row_count[series_index] = True, 0
            if period_ns:
                state.next_period_start_ns[series_index] = (
                    event_time_ns // period_ns + 1
                ) * period_ns
