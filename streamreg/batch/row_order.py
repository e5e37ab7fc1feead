"""Decides from a bounded sample of a file's rows whether the file is ordered newest first."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask

_MAX_SAMPLE_ROW_COUNT = 2**15
_MAX_SAMPLE_SERIES_COUNT = 2**8
_MIN_CONCLUSIVE_STEP_COUNT = 100


class RowKeys(NamedTuple):
    """The series, time and position of rows, in file order."""

    series_hashes: Ints
    event_times_ns: Ints
    line_numbers: Ints  # equal for the rows of one message

    def take(self, rows: Ints | Mask | slice) -> RowKeys:
        return RowKeys._make(column[rows] for column in self)


class RowOrder(NamedTuple):
    """The order of the rows that have been sampled."""

    is_newest_first: bool
    is_ascending_within_lines: bool
    is_conclusive: bool  # False if too few rows can be compared


class _StepCounts(NamedTuple):
    """The pairs of rows in which time rises, and those in which it falls."""

    ascending: int
    descending: int


class RowOrderSampler:
    """Keeps evenly spaced rows of some of the series."""

    def __init__(self) -> None:
        self._sample = RowKeys(*np.zeros((3, 0), np.int64))
        self._series_modulus, self._row_stride, self._next_row = 1, 1, 0
        self._within_line_balance = 0  # ascending minus descending steps

    def add_rows(self, keys: RowKeys) -> None:
        """Sample the next rows of the file, all of which have a valid series and time."""
        head = _group_by_series(keys.take(slice(_MAX_SAMPLE_ROW_COUNT)))
        steps = _count_steps(head, np.flatnonzero(np.diff(head.line_numbers) == 0), 1)
        self._within_line_balance += steps.ascending - steps.descending

        keys = keys.take(keys.series_hashes % self._series_modulus == 0)
        sampled = keys.take(slice(self._next_row, None, self._row_stride))
        self._next_row = (self._next_row - len(keys.line_numbers)) % self._row_stride
        sample = RowKeys._make(map(np.concatenate, zip(self._sample, sampled, strict=True)))
        while len(sample.line_numbers) > _MAX_SAMPLE_ROW_COUNT:
            # With many series, a larger stride would leave each with too few rows to compare.
            if len(np.unique(sample.series_hashes, sorted=False)) > _MAX_SAMPLE_SERIES_COUNT:
                self._series_modulus *= 2
                sample = sample.take(sample.series_hashes % self._series_modulus == 0)
            else:
                self._row_stride *= 2
                sample = sample.take(slice(None, None, 2))
        self._sample = sample

    def infer_order(self) -> RowOrder:
        """Compare rows of the same series. Each pair is one vote, so a wrong clock has few."""
        sample = _group_by_series(self._sample)
        rows = np.flatnonzero(np.diff(sample.line_numbers) != 0)
        adjacent = _count_steps(sample, rows, 1)
        # Uploads that are each newest first, but follow one another, descend only locally.
        _, starts, sizes = np.unique(sample.series_hashes, return_index=True, return_counts=True)
        lags = np.repeat(sizes // 2, sizes)
        rows = np.flatnonzero(np.arange(len(lags)) < np.repeat(starts, sizes) + lags)
        distant = _count_steps(sample, rows, lags[rows])
        is_newest_first = (
            adjacent.descending > 2 * adjacent.ascending and distant.descending >= distant.ascending
            if any(adjacent)
            else self._within_line_balance < 0
        )
        return RowOrder(
            is_newest_first,
            self._within_line_balance >= 0,
            sum(adjacent) + abs(self._within_line_balance) >= _MIN_CONCLUSIVE_STEP_COUNT
            and any(adjacent),
        )


def _group_by_series(keys: RowKeys) -> RowKeys:
    return keys.take(np.argsort(keys.series_hashes, kind="stable"))


def _count_steps(keys: RowKeys, rows: Ints, lags: Ints | int) -> _StepCounts:
    """Compare each of `rows` with the row `lags` after it, if that is of the same series."""
    earlier, later = keys.take(rows), keys.take(rows + lags)
    is_same_series = earlier.series_hashes == later.series_hashes
    return _StepCounts(
        int(np.count_nonzero(is_same_series & (later.event_times_ns > earlier.event_times_ns))),
        int(np.count_nonzero(is_same_series & (later.event_times_ns < earlier.event_times_ns))),
    )
