"""The input of a screen, and the steps that prepare it for the rules."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.pipeline.screening.duplicate_filter import DuplicateFilter
from streamreg.pipeline.screening.row_hashes import RowHasher, hash_rows
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.stream_time import NO_REFERENCE, compute_references
from streamreg.pipeline.watermarks import get_wall_time
from streamreg.stats.moments import NO_SERIES_INDEX


class InputRows(NamedTuple):
    """A batch of rows. Those with NO_SERIES_INDEX are ignored."""

    series_indices: Ints
    event_times_ns: Ints
    record_timestamps_ns: Ints | None  # None for a file
    fields: Floats  # of all models, (fields, rows)
    locate_rows: Callable[[Ints], Ints]  # gives each row two integers that identify it
    restart_keys: Floats | None = None  # if the model has a `restart.field`
    source_keys: Floats | None = None  # if the model pools devices
    hash_rows: RowHasher = hash_rows


def get_references(rows: InputRows) -> Ints:
    """Return each row's reference time, as `compute_references` defines it."""
    times_ns, timestamps_ns = rows.event_times_ns, rows.record_timestamps_ns
    if timestamps_ns is None:
        return np.full(len(times_ns), NO_REFERENCE)
    references_ns = np.empty(len(times_ns), np.int64)
    compute_references(times_ns, timestamps_ns, get_wall_time(), references_ns)
    return references_ns


def find_duplicate_rows(recent: DuplicateFilter, spec: ScreenSpec, rows: InputRows) -> Ints:
    """Return the rows that repeat one of `recent`, and have a time of their own."""
    hashes = rows.hash_rows(rows.event_times_ns, rows.fields)
    duplicates = recent.find_duplicates(rows.series_indices, rows.event_times_ns, hashes)
    if spec.has_optional_times and rows.record_timestamps_ns is not None:
        has_own_time = rows.event_times_ns[duplicates] != rows.record_timestamps_ns[duplicates]
        duplicates = duplicates[has_own_time]
    return duplicates


def exclude_rows(series_indices: Ints, rows: Ints) -> Ints:
    """Return `series_indices` with NO_SERIES_INDEX at `rows`."""
    if len(rows):
        series_indices = series_indices.copy()
        series_indices[rows] = NO_SERIES_INDEX
    return series_indices
