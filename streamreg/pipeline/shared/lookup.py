"""Finds each row's shared reading, and decides whether the row must wait for a later one.

A row waits until its key's stream time is more than `lateness` past it, so the result does not
depend on which of the two arrives first. If the key gets no such reading, a timeout ends the wait.
Timeouts run on the complete time: the wall time at which the input had the end offsets that have
now been processed. So none expires in a backlog that may still have the readings.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import DAY_NS, SECOND_NS
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.shared.history import MIN_TIME_NS, Matches
from streamreg.pipeline.shared.waiting_rows import WaitingRows
from streamreg.stats.moments import NO_SERIES_INDEX

# `lateness` raises each. A row with no reading in reach loses less by waiting.
_PAIRED_TIMEOUT_NS, _UNPAIRED_TIMEOUT_NS, _MAX_WAIT_NS = 2 * SECOND_NS, 30 * SECOND_NS, DAY_NS


class WaitRule(NamedTuple):
    within_ns: int
    lateness_ns: int
    task_start_ns: int  # Every timeout starts again then, since producers may have stopped too.
    complete_time_ns: int = 0
    is_end_of_input: bool = False


class ReplicaStatuses(NamedTuple):
    """By replica."""

    stream_times_ns: Ints  # MIN_TIME_NS if it has no reading that is final
    settled_times_ns: Ints  # see `SettledTimeTracker`
    processing_times_ns: Ints  # the wall time of its last reading
    has_pending_reading: Mask  # that screening holds
    is_warming_up: Mask  # Its readings so far are provisional.
    has_evicted: Mask


class Candidates(NamedTuple):
    """By row, for one shared field."""

    column: int
    keys: Ints
    replicas: Ints
    is_live: Mask  # No timeout applies to the rows of a backfill.
    can_be_refitted: Mask  # If a provisional reading proves wrong, its series starts again.
    matches: Matches


class Lookup(NamedTuple):
    """By row, what the readings so far give."""

    values: Floats  # (shared fields, rows); NaN if no reading is in reach
    is_final: Mask
    is_unpaired: Mask
    is_evicted: Mask  # unpaired, since the readings of its time have been evicted


@kernel
def update_lookup(
    rule: WaitRule,
    waiting: WaitingRows,
    candidates: Candidates,
    statuses: ReplicaStatuses,
    lookup: Lookup,
) -> None:
    """Fill one field's `values`, and update the masks with it. The shared columns come first."""
    rows, matches, column = waiting.rows, candidates.matches, candidates.column
    for row, replica in enumerate(candidates.replicas):
        time_ns, own_value = rows.event_times_ns[row], rows.values[column, row, 0]
        if not np.isnan(own_value) or np.isnan(rows.values[-1, row, 0]):
            lookup.values[column, row] = np.nan if np.isnan(own_value) else own_value
            continue
        is_paired = matches.event_times_ns[row] >= time_ns - rule.within_ns
        lookup.values[column, row] = matches.values[row] if is_paired else np.nan
        lookup.is_unpaired[row] |= not is_paired
        timeout_ns = _PAIRED_TIMEOUT_NS if is_paired else _UNPAIRED_TIMEOUT_NS
        has_passed, is_quiet = False, True
        if replica != NO_SERIES_INDEX:
            key_time_ns = statuses.stream_times_ns[replica]
            has_passed = key_time_ns > time_ns + rule.lateness_ns
            if candidates.is_live[row]:
                has_passed &= statuses.settled_times_ns[replica] >= time_ns
            is_quiet = _has_elapsed(rule, statuses.processing_times_ns[replica], timeout_ns)
            is_quiet &= time_ns <= key_time_ns or not statuses.has_pending_reading[replica]
            if is_paired and statuses.is_warming_up[replica]:
                is_quiet &= candidates.can_be_refitted[row]
            has_match = matches.event_times_ns[row] != MIN_TIME_NS
            lookup.is_evicted[row] |= statuses.has_evicted[replica] and not has_match
        # The readings of a backlog may still be on their way, behind newer ones.
        is_in_gap = time_ns < rows.stream_times_ns[row] - rule.lateness_ns
        is_in_gap &= matches.next_times_ns[row] > time_ns + rule.within_ns
        if (has_passed and not is_in_gap) or not candidates.keys[row]:
            continue
        start_ns = waiting.start_times_ns[row]
        is_overdue = _has_elapsed(rule, start_ns, timeout_ns) and (has_passed or is_quiet)
        is_overdue |= rule.is_end_of_input or _has_elapsed(rule, start_ns, _MAX_WAIT_NS)
        lookup.is_final[row] &= is_overdue and candidates.is_live[row]


@helper
def _has_elapsed(rule: WaitRule, start_ns: int, timeout_ns: int) -> bool:
    elapsed_ns = rule.complete_time_ns - max(start_ns, rule.task_start_ns)
    return elapsed_ns >= max(timeout_ns, rule.lateness_ns)


@kernel
def restrict_to_prefixes(series_indices: Ints, is_blocked: Mask, is_ready: Mask) -> None:
    """Unset each row that follows an unready one of its series. `is_blocked` is by series."""
    for row, series_index in enumerate(series_indices):
        is_blocked[series_index] |= not is_ready[row]
        is_ready[row] = not is_blocked[series_index]
