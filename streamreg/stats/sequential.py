"""Tests and intervals that stay valid when they are read after every row.

Alpha is spent over the segments that a series will ever close (Bonferroni's inequality). Reads
between two closures are nearly the same test, and are covered by that inequality's slack.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.stats.inference import Alternative
from streamreg.stats.robust import RobustEstimates
from streamreg.stats.segments import MAX_SEGMENT_COUNT

MIN_SEQUENTIAL_ROW_COUNT = 32
# Alpha is spent as a Cauchy density in log2(rows), with this centre and scale.
_CENTRE_DOUBLINGS, _SCALE_DOUBLINGS = 11, 1.5
_CLOSURES_PER_DOUBLING = MAX_SEGMENT_COUNT // 2
_MIN_MULTIPLIER = _CLOSURES_PER_DOUBLING * math.pi * _SCALE_DOUBLINGS


class SequentialEstimates(NamedTuple):
    """The interface of `RobustEstimates`. Tests are NaN under MIN_SEQUENTIAL_ROW_COUNT rows."""

    robust: RobustEstimates
    row_counts: Ints  # (series,)

    @property
    def value(self) -> Floats:
        return self.robust.value

    @property
    def std_error(self) -> Floats:
        return self.robust.std_error

    @property
    def df(self) -> Floats:
        return self.robust.df

    @property
    def persistence(self) -> Floats:
        return self.robust.persistence

    def select_coefficient(self, index: int) -> SequentialEstimates:
        return SequentialEstimates(self.robust.select_coefficient(index), self.row_counts)

    def compute_critical_value(self, tail_probability: float) -> Floats:
        """Return the t statistic at which the one-sided p-value is `tail_probability`."""
        return self.robust.compute_critical_value(tail_probability / self._compute_multipliers())

    def compute_t_test(self, null_value: float, alternative: Alternative) -> tuple[Floats, Floats]:
        """Return the t statistic and the p-value."""
        return self.adjust_t_test(*self.robust.compute_t_test(null_value, alternative))

    def adjust_t_test(self, statistic: Floats, p_value: Floats) -> tuple[Floats, Floats]:
        """Return the sequential test that corresponds to a test of `robust`."""
        multipliers = self._compute_multipliers()
        return (
            np.where(np.isnan(multipliers), np.nan, statistic),
            np.minimum(p_value * multipliers, 1),
        )

    def compute_margin(self, confidence_level: float) -> Floats:
        """Return the half-width of the two-sided confidence sequence."""
        tail_probability = (1 - confidence_level) / 2 / self._compute_multipliers()
        return self.robust.errors.compute_upper_quantile(tail_probability)

    def compute_interval(self, confidence_level: float) -> tuple[Floats, Floats]:
        """Return the lower and upper bounds of the two-sided confidence sequence."""
        margin = self.compute_margin(confidence_level)
        return self.value - margin, self.value + margin

    def _compute_multipliers(self) -> Floats:
        """Return the reciprocal of the fraction of alpha that this read may spend."""
        row_counts = self.row_counts[:, None]
        doublings = np.log2(np.where(row_counts >= MIN_SEQUENTIAL_ROW_COUNT, row_counts, np.nan))
        distance = (doublings - _CENTRE_DOUBLINGS) / _SCALE_DOUBLINGS
        multipliers: Floats = _MIN_MULTIPLIER * (1 + distance * distance)
        return multipliers
