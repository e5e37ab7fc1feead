"""Markers: rows that have a model's `restart.field`, and no reading that it can use."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.pipeline.reorder_buffer import ReleasedRows
from streamreg.stats.moments import NO_SERIES_INDEX


def drop_markers(released: ReleasedRows) -> ReleasedRows:
    """Return `released` without its markers, all of whose values are NaN."""
    is_marker = np.isnan(released.rows.values[:, :, 0]).all(axis=0)
    return released.select_rows(np.flatnonzero(~is_marker)) if is_marker.any() else released


class _ArrivedKeys(NamedTuple):
    field_id: Ints
    key: Floats


class MarkerFilter:
    """Drops a marker that repeats its series' last key.

    A periodic status message would otherwise advance the clock and hide a sensor's silence.
    """

    def __init__(self, field_id: int) -> None:
        self._field_id = field_id
        self.series_state = _ArrivedKeys(np.zeros(0, np.int64), np.zeros(0))

    def drop_repeats(self, series_indices: Ints, keys: Floats, is_marker: Mask) -> Ints:
        """Return a copy of `series_indices` with NO_SERIES_INDEX for each such marker."""
        series_indices = series_indices.copy()
        _drop_repeats(self.series_state, self._field_id, series_indices, keys, is_marker)
        return series_indices


@kernel
def _drop_repeats(
    state: _ArrivedKeys, field_id: int, series_indices: Ints, keys: Floats, is_marker: Mask
) -> None:
    for row, series_index in enumerate(series_indices):
        if series_index == NO_SERIES_INDEX or np.isnan(keys[row]):
            continue
        is_repeat = (
            state.field_id[series_index] == field_id and state.key[series_index] == keys[row]
        )
        state.field_id[series_index], state.key[series_index] = field_id, keys[row]
        if is_repeat and is_marker[row]:
            series_indices[row] = NO_SERIES_INDEX
