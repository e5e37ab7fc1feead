"""The first responses of each series, which say on which side of a threshold it began."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.state.schema.forecasts import INITIAL_ROW_COUNT
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch

_CRITICAL_VALUE = 4.0
# The mean absolute second difference of Gaussian white noise, in standard deviations.
_SECOND_DIFFERENCE_SCALE = 1.954


class _InitialRows(NamedTuple):
    """By series index, in event-time order."""

    row_count: Ints
    event_times_ns: Ints  # (series, INITIAL_ROW_COUNT)
    responses: Floats  # (series, INITIAL_ROW_COUNT)


class InitialLevels:
    """Stores responses and not a side, so that the threshold can be edited.

    A sign is 1 for a series that began below the threshold, and -1 for one that began above it.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold, shape = threshold, (0, INITIAL_ROW_COUNT)
        self.series_state = _InitialRows(
            np.zeros(0, np.int64), np.zeros(shape, np.int64), np.zeros(shape)
        )

    def has_rows(self, series_indices: Ints) -> Mask:
        return self.series_state.row_count[series_indices] > 0

    def set_levels(self, series_indices: Ints, levels: Floats) -> None:
        """Fix the initial level of series whose first rows were not recorded."""
        state = self.series_state
        state.row_count[series_indices] = INITIAL_ROW_COUNT
        state.event_times_ns[series_indices] = np.iinfo(np.int64).min
        state.responses[series_indices] = levels[:, None]

    def update(self, rows: RowBatch, is_evaluated: Mask) -> Ints:
        """Record `rows`, and return the sign after each evaluated row."""
        responses = np.ascontiguousarray(rows.values[-1, :, 0])
        return self._run_kernel(rows.series_indices, rows.event_times_ns, responses, is_evaluated)

    def get_signs(self, series_indices: Ints, times_ns: Ints) -> Ints:
        """Return each sign as it was at `times_ns`."""
        is_evaluated = np.ones(len(series_indices), np.bool_)
        return self._run_kernel(series_indices, times_ns, np.zeros(0), is_evaluated)

    def _run_kernel(
        self, series_indices: Ints, event_times_ns: Ints, responses: Floats, is_evaluated: Mask
    ) -> Ints:
        signs = np.empty(np.count_nonzero(is_evaluated), np.int64)
        rows = series_indices, event_times_ns, responses, is_evaluated
        _update_signs(self.series_state, self._threshold, *rows, signs)
        return signs


@kernel
def _update_signs(
    state: _InitialRows,
    threshold: float,
    series_indices: Ints,
    event_times_ns: Ints,
    responses: Floats,
    is_evaluated: Mask,
    signs: Ints,
) -> None:
    """Record the rows, unless `responses` is empty, and fill `signs`."""
    sign_count = 0
    for row, series_index in enumerate(series_indices):
        if series_index == NO_SERIES_INDEX:
            continue
        times_ns, stored = state.event_times_ns[series_index], state.responses[series_index]
        if len(responses):
            position = state.row_count[series_index]
            state.row_count[series_index] = min(position + 1, INITIAL_ROW_COUNT)
            while position and event_times_ns[row] < times_ns[position - 1]:
                if position < INITIAL_ROW_COUNT:
                    times_ns[position] = times_ns[position - 1]
                    stored[position] = stored[position - 1]
                position -= 1
            if position < INITIAL_ROW_COUNT:
                times_ns[position], stored[position] = event_times_ns[row], responses[row]
        if is_evaluated[row]:
            row_count = state.row_count[series_index]
            while row_count > 1 and times_ns[row_count - 1] > event_times_ns[row]:
                row_count -= 1
            signs[sign_count] = _find_sign(stored[:row_count], threshold)
            sign_count += 1


@helper
def _find_sign(responses: Floats, threshold: float) -> int:
    """Judge by the shortest prefix whose mean is clearly on one side, or else by all rows."""
    noise = 0.0
    for i in range(2, len(responses)):
        second_difference = responses[i] - 2 * responses[i - 1] + responses[i - 2]
        noise += abs(second_difference) / (_SECOND_DIFFERENCE_SCALE * (len(responses) - 2))
    total = 0.0
    for i in range(len(responses)):
        total += threshold - responses[i]
        if total**2 > (_CRITICAL_VALUE * noise) ** 2 * (i + 1):
            break
    return -1 if total < 0 else 1
