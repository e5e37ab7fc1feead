"""Finds the rows of a pooled series that are far ahead of Kafka while another source is on time.

The clock rule would hold such a row until others refute it, and the whole pool would wait.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.pipeline.stream_time import MAX_CLOCK_SKEW_NS
from streamreg.stats.moments import NO_SERIES_INDEX

_MAX_LEAD_NS = _MAX_EVIDENCE_AGE_NS = 5 * MAX_CLOCK_SKEW_NS


class _PunctualSource(NamedTuple):
    """By series index, the latest row whose time agreed with its Kafka timestamp."""

    source_key: Floats
    reference_ns: Ints


class FastClockFilter:
    """Decides each row on arrival, and holds none."""

    def __init__(self) -> None:
        self.series_state = _PunctualSource(np.zeros(0), np.zeros(0, np.int64))

    def find_future_rows(
        self, series_indices: Ints, source_keys: Floats, event_times_ns: Ints, references_ns: Ints
    ) -> Ints:
        """Return the rows to reject."""
        is_future = np.zeros(len(series_indices), np.bool_)
        _find_future_rows(
            self.series_state, series_indices, source_keys, event_times_ns, references_ns, is_future
        )
        return np.flatnonzero(is_future)


@kernel
def _find_future_rows(
    state: _PunctualSource,
    series_indices: Ints,
    source_keys: Floats,
    event_times_ns: Ints,
    references_ns: Ints,
    is_future: Mask,
) -> None:
    for row, series_index in enumerate(series_indices):
        if series_index == NO_SERIES_INDEX or references_ns[row] <= 0:
            continue
        lead_ns = float(event_times_ns[row]) - references_ns[row]
        if abs(lead_ns) <= MAX_CLOCK_SKEW_NS:
            state.source_key[series_index] = source_keys[row]
            state.reference_ns[series_index] = references_ns[row]
        elif lead_ns > _MAX_LEAD_NS and source_keys[row] != state.source_key[series_index]:
            age_ns = references_ns[row] - state.reference_ns[series_index]
            is_future[row] = age_ns <= _MAX_EVIDENCE_AGE_NS
