"""Gives each row of a chunk the index of its series."""

import numpy as np

from streamreg.connectors.files.request import DictionaryColumn
from streamreg.core.arrays import Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.hashing import hash_keys
from streamreg.state.series_index import SeriesIndex
from streamreg.stats.moments import NO_SERIES_INDEX

# The hash table grows as if each inserted row were a new series, and a sparse one misses the cache.
_INSERT_ROW_COUNT = 4096


def index_series_names(
    index: SeriesIndex, names: BinaryArray, is_selected: Mask, dictionary: DictionaryColumn | None
) -> Ints:
    """Return the index of each selected name, and NO_SERIES_INDEX for the others.

    New names are inserted in row order. `dictionary`, if given, is `names` in encoded form.
    """
    if dictionary:
        entries = dictionary.entries.texts
        series_indices = _find_names(index, entries, entries.lengths > 0).take(dictionary.codes)
        series_indices[~is_selected] = NO_SERIES_INDEX
    else:
        series_indices = _find_names(index, names, is_selected)
    new_rows = np.flatnonzero(is_selected & (series_indices == NO_SERIES_INDEX))
    for start in range(0, len(new_rows), _INSERT_ROW_COUNT):
        rows = new_rows[start : start + _INSERT_ROW_COUNT]
        new_names = names.take(rows)
        series_indices[rows] = index.get_or_insert(
            new_names, hash_keys(new_names), is_selected[rows]
        )
    return series_indices


def _find_names(index: SeriesIndex, names: BinaryArray, is_selected: Mask) -> Ints:
    return index.get_or_insert(names, hash_keys(names), is_selected, limit=0)
