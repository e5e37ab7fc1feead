"""Finds the rows that repeat one of their series' latest rows, in time and in every reading."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.jit import kernel
from streamreg.core.timestamps import NO_TIME
from streamreg.pipeline.screening.row_hashes import wrap_index
from streamreg.state.schema.screening import REMEMBERED_ROW_COUNT
from streamreg.stats.moments import NO_SERIES_INDEX, to_unsigned


class _RecentRows(NamedTuple):
    """By series index."""

    row_count: Ints
    max_time_ns: Ints  # A later row is no duplicate, which saves the search.
    hashes: Ints  # a ring buffer; 0 is empty


class DuplicateFilter:
    """Keeps a 64-bit hash of each of the latest distinct rows of every series."""

    def __init__(self) -> None:
        self.series_state = _RecentRows._make(
            [*np.zeros((2, 0), np.int64), np.zeros((0, REMEMBERED_ROW_COUNT), np.int64)]
        )

    def find_duplicates(self, series_indices: Ints, event_times_ns: Ints, hashes: Ints) -> Ints:
        """Return the duplicate rows, and remember the others. `hashes` are from `hash_rows`."""
        is_duplicate = np.zeros(len(series_indices), np.bool_)
        _find_duplicates(self.series_state, series_indices, event_times_ns, hashes, is_duplicate)
        return np.flatnonzero(is_duplicate)


@kernel
def _find_duplicates(
    recent: _RecentRows,
    series_indices: Ints,
    event_times_ns: Ints,
    row_hashes: Ints,
    is_duplicate: Mask,
) -> None:
    for row in range(len(series_indices)):
        signed_index = series_indices[row]
        series_index = to_unsigned(signed_index)
        if signed_index == NO_SERIES_INDEX or event_times_ns[row] == NO_TIME:
            continue
        row_hash, is_repeat = row_hashes[row], False
        if event_times_ns[row] > recent.max_time_ns[series_index]:
            recent.max_time_ns[series_index] = event_times_ns[row]
        else:
            for index in range(REMEMBERED_ROW_COUNT):
                is_repeat |= recent.hashes[series_index, index] == row_hash
        is_duplicate[row] = is_repeat
        if not is_repeat:
            index = wrap_index(recent.row_count[series_index], REMEMBERED_ROW_COUNT)
            recent.hashes[series_index, index] = row_hash
            recent.row_count[series_index] += 1
