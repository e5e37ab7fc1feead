"""The window of all rows where their order is unknown, as in R's `lm`. Rows may have weights."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.stats import moments
from streamreg.stats.batch_moments import accumulate_batch, try_accumulate_floats
from streamreg.stats.moments import Moments

_ONLY_SERIES = np.zeros(1, np.int64)


class UnorderedState(NamedTuple):
    """By series index."""

    moments: Moments
    log_weight_sum: Floats  # for the likelihood


class UnorderedWindow:
    """Keeps one Welford accumulator for each series, and chooses the kernel that updates it."""

    def __init__(self, variable_count: int, capacity: int = 0) -> None:
        self.series_state = UnorderedState(
            moments.allocate_moments(capacity, variable_count), np.zeros(capacity)
        )

    def update(self, series_indices: Ints, values: Floats, weights: Floats | None) -> None:
        """Add each row to its series. Every row must have a series and usable values."""
        state = self.series_state
        if len(state.log_weight_sum) == 1:  # The rows of one series can be summed with SIMD.
            accumulate_batch(state.moments, 0, values, weights)
            if weights is not None:
                state.log_weight_sum[0] += np.log(weights).sum()
        elif weights is None:
            moments.accumulate_rows(
                state.moments, series_indices, values, np.ones(len(series_indices))
            )
        else:
            moments.accumulate_rows(state.moments, series_indices, values, weights)
            np.add.at(state.log_weight_sum, series_indices, np.log(weights))

    def try_update_floats(self, values: Floats) -> bool:
        """Add unvalidated floats of shape (variables, rows) to series 0, and return True.

        If any value is NaN or too large, add nothing and return False.
        """
        return try_accumulate_floats(self.series_state.moments, 0, values)

    def merge(self, other: UnorderedWindow) -> None:
        """Add series 0 of `other` to series 0."""
        moments.merge_moments(self.series_state.moments, _ONLY_SERIES, other.series_state.moments)
        self.series_state.log_weight_sum[0] += other.series_state.log_weight_sum[0]
