"""Quantiles of many series in bounded memory, given each series' count and range in advance.

A series of up to MAX_EXACT_ROW_COUNT values is stored in full. A longer one is counted in a
histogram with that many bins, spaced like floats, which bounds each quantile's error by
MAX_RELATIVE_ERROR.
"""

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import kernel

_MANTISSA_BITS, _EXPONENT_COUNT = 12, 64
_DROPPED_BITS = 52 - _MANTISSA_BITS
_BINS_PER_SIGN = _EXPONENT_COUNT << _MANTISSA_BITS
_MAGNITUDE_MASK = 2**63 - 1
MAX_EXACT_ROW_COUNT = 2 * _BINS_PER_SIGN
MAX_RELATIVE_ERROR = 2.0 ** -(_MANTISSA_BITS + 1)


class QuantileSketch:
    """The values or the histogram of each series."""

    def __init__(self, expected_counts: Ints, max_magnitudes: Floats) -> None:
        """Series i will have `expected_counts[i]` values within +/- `max_magnitudes[i]`."""
        self._expected_counts = expected_counts
        self._starts = np.append(0, np.minimum(expected_counts, MAX_EXACT_ROW_COUNT).cumsum())
        self._storage = np.zeros(self._starts[-1])
        self._counts = np.zeros_like(expected_counts)
        self._bin_offsets = (np.abs(max_magnitudes).view(np.int64) >> _DROPPED_BITS) - (
            _BINS_PER_SIGN - 2
        )
        self._min_max = np.tile([np.inf, -np.inf], (len(expected_counts), 1))

    def add(self, series_indices: Ints, values: Floats) -> None:
        state = (
            self._expected_counts,
            self._starts,
            self._bin_offsets,
            self._counts,
            self._storage,
            self._min_max,
        )
        _add_values(series_indices, values, values.view(np.int64), *state)

    @property
    def is_complete(self) -> bool:
        """Whether every series has received its expected number of values."""
        return np.array_equal(self._counts, self._expected_counts)

    def is_exact(self, series_index: int) -> bool:
        return bool(self._expected_counts[series_index] <= MAX_EXACT_ROW_COUNT)

    def get_values(self, series_index: int) -> Floats:
        """Return the values of an exact series in insertion order, or else its bin counts."""
        return self._storage[self._starts[series_index] : self._starts[series_index + 1]]

    def compute_order_statistics(self, series_index: int, ranks: Floats) -> Floats:
        """Return the values at zero-based `ranks`, interpolated. The extremes are exact."""
        lower_ranks, upper_ranks = np.floor(ranks).astype(np.int64), np.ceil(ranks).astype(np.int64)
        integer_ranks = np.array([lower_ranks, upper_ranks])
        if self.is_exact(series_index):
            low, high = np.sort(self.get_values(series_index))[integer_ranks]
        else:
            low, high = self._estimate_from_histogram(series_index, integer_ranks)
        interpolated: Floats = low + (high - low) * (ranks - lower_ranks)
        return interpolated

    def compute_quartiles(self, series_index: int) -> Floats:
        """Return the minimum, the quartiles and the maximum, as R's `quantile` does."""
        return self.compute_order_statistics(
            series_index, np.arange(5) / 4 * (self._expected_counts[series_index] - 1)
        )

    def _estimate_from_histogram(self, series_index: int, ranks: Ints) -> Floats:
        bins = (
            np.searchsorted(self.get_values(series_index).cumsum(), ranks, side="right")
            - _BINS_PER_SIGN
        )
        magnitude_bins = np.abs(bins)
        midpoint_bits = (2 * (magnitude_bins + self._bin_offsets[series_index]) + 1) << (
            _DROPPED_BITS - 1
        )
        minimum, maximum = self._min_max[series_index]
        values: Floats = np.clip(np.sign(bins) * midpoint_bits.view(np.float64), minimum, maximum)
        values[ranks == 0], values[ranks == self._expected_counts[series_index] - 1] = (
            minimum,
            maximum,
        )
        return values


@kernel
def _add_values(
    series_indices: Ints,
    values: Floats,
    bits: Ints,
    expected_counts: Ints,
    starts: Ints,
    bin_offsets: Ints,
    counts: Ints,
    storage: Floats,
    min_max: Floats,
) -> None:
    for row, series_index in enumerate(series_indices):
        value = values[row]
        if expected_counts[series_index] > MAX_EXACT_ROW_COUNT:
            magnitude_bin = ((bits[row] & _MAGNITUDE_MASK) >> _DROPPED_BITS) - bin_offsets[
                series_index
            ]
            magnitude_bin = min(max(magnitude_bin, 0), _BINS_PER_SIGN - 1) if value else 0
            storage[
                starts[series_index]
                + _BINS_PER_SIGN
                + (magnitude_bin if value > 0 else -magnitude_bin)
            ] += 1
            min_max[series_index, 0] = min(min_max[series_index, 0], value)
            min_max[series_index, 1] = max(min_max[series_index, 1], value)
        elif counts[series_index] < expected_counts[series_index]:
            storage[starts[series_index] + counts[series_index]] = value
        counts[series_index] += 1
