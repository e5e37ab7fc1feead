"""Applies the clock rule and the outlier rule to each series' queue, as rows arrive.

A queue is decided from its head, so a series' rows stay in order, and every status depends only on
the order of the rows and not on their batching.

A new series has no history to judge by. So it warms up: it keeps its first rows, and judges them
all again at each arrival, against estimates from those same rows. Meanwhile the plausible ones are
emitted provisionally. If one of those proves wrong, the series restarts and the rest are emitted
again.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.pipeline import stream_time
from streamreg.pipeline.screening import outlier_rule
from streamreg.pipeline.screening.decisions import (
    DECIDED,
    NO_ROW,
    NO_TIMEOUT,
    PROMPT_TIMEOUT_NS,
    QueuedRows,
    RowStatus,
    is_accepted,
)
from streamreg.pipeline.screening.held_rows import QueueState
from streamreg.pipeline.screening.outlier_rule import FULL_COVERAGE, NO_FIELD, ValueRanges
from streamreg.pipeline.screening.range_renewal import RenewalInputs, renew_ranges
from streamreg.pipeline.screening.term_ranges import RowTerms, clear_terms, record_terms
from streamreg.pipeline.stream_time import SeriesClocks
from streamreg.stats.moments import NO_SERIES_INDEX, to_unsigned

# One wrong row can be told from four others.
_MIN_JUDGED_ROW_COUNT = 5
# A warm-up goes on while a row is undecided, by at most this many rows.
_MAX_EXTRA_WARM_UP_ROW_COUNT = 40
# Only a paired model holds so many, behind a suspect value of a field that seldom comes.
_MAX_HELD_ROW_COUNT = 10_000


class Rules(NamedTuple):
    """What is checked, and the state that the checks use."""

    clocks: SeriesClocks
    ranges: ValueRanges
    terms: RowTerms
    queues: QueueState
    checks_times: bool
    uses_times: bool
    checks_values: bool
    defers_response: bool  # After the warm-up, the last field is left to a `JoinedScreen`.
    has_late_rows: bool
    warm_up_row_count: int  # 0 if nothing is checked
    defers_warm_up: bool  # Provisional rows wait for a timer, and not only for the batch's end.
    reordering_ns: int  # see `outlier_rule.judge_values`
    renewal: RenewalInputs
    is_initial_outlier: Mask  # by row, from `FirstRowRule`; empty if no row is


class SeriesLists(NamedTuple):
    """By series index, the list of its undecided rows. A length of 0 makes the rest void."""

    length: Ints
    head: Ints
    tail: Ints
    awaited_field: Ints  # Only a row that has this field can decide the head; or NO_FIELD.


class Decisions(NamedTuple):
    """The kernel's outputs and buffers. The first six are by row."""

    statuses: Bytes  # initially PENDING, or the stored ones
    is_held: Mask
    stream_times_ns: Ints  # just after the row
    evidence: Floats  # an outlier's field, minimum and maximum; or the row count at CLOCK_SET
    trial_statuses: Bytes
    is_warm_up: Mask  # It was in its series' list during the warm-up.
    emitted_rows: Ints
    restarts: Ints  # (restarts, 2): the series, and the number of rows emitted before
    counts: Ints  # of the emitted rows, the restarts and the rejected rows
    sorted_values: Floats


def allocate_decisions(row_count: int) -> Decisions:
    return Decisions(
        statuses=np.zeros(row_count, np.uint8),
        is_held=np.zeros(row_count, np.bool_),
        stream_times_ns=np.empty(row_count, np.int64),
        evidence=np.empty((row_count, 3)),
        trial_statuses=np.zeros(row_count, np.uint8),
        is_warm_up=np.zeros(row_count, np.bool_),
        emitted_rows=np.empty(row_count, np.int64),
        restarts=np.empty((2 * row_count, 2), np.int64),
        counts=np.zeros(3, np.int64),
        sorted_values=np.empty(row_count),
    )


@kernel
def decide_rows(
    rules: Rules,
    rows: QueuedRows,
    held_count: int,
    series_indices: Ints,
    idle_times_ns: Ints,
    lists: SeriesLists,
    decisions: Decisions,
) -> None:
    """Decide `rows`, the first `held_count` of which were held, and then fire the timers.

    `series_indices` must have the series of every row. `idle_times_ns` has the timeout that has
    expired for each, or DECIDED.
    """
    row_count, event = len(rows.series_indices), -1
    while event + 1 < row_count + len(series_indices):
        event += 1
        if held_count <= event < row_count - 1 and not len(rules.renewal.signals):
            event = _accept_ordinary_rows(rules, lists, rows, event, row_count - 1, decisions)
        is_timer = event >= row_count
        if not is_timer:
            series_index, idle_ns = rows.series_indices[event], DECIDED
            if series_index == NO_SERIES_INDEX or not _append_row(
                rules, lists, series_index, rows, event, decisions
            ):
                continue
            if event < held_count:
                continue
        else:
            series_index = series_indices[event - row_count]
            idle_ns = idle_times_ns[event - row_count]
        if lists.length[series_index]:
            _decide_series(rules, lists, series_index, rows, is_timer, idle_ns, decisions)
        if is_timer:
            lists.length[series_index] = 0


@helper
def _accept_ordinary_rows(
    rules: Rules, lists: SeriesLists, rows: QueuedRows, start: int, stop: int, decisions: Decisions
) -> int:
    """Emit rows that need no queue, which is several times as fast. Return the first other row."""
    clocks, emitted_count = rules.clocks, decisions.counts[0]
    for signed_row in range(start, stop):
        row = to_unsigned(signed_row)
        if rows.series_indices[row] == NO_SERIES_INDEX:
            continue
        series_index = to_unsigned(rows.series_indices[row])
        if lists.length[series_index] or not (
            stream_time.is_ordinary_time(clocks, series_index, rows.event_times_ns[row])
            and _record_ordinary_values(rules, series_index, rows, row)
        ):
            stop = signed_row
            break
        stream_time.record_time(clocks, series_index, rows, row, RowStatus.ACCEPTED.value)
        decisions.stream_times_ns[row] = clocks.state.stream_time_ns[series_index]
        decisions.emitted_rows[to_unsigned(emitted_count)] = signed_row
        emitted_count += 1
    decisions.counts[0] = emitted_count
    return stop


@helper
def _record_ordinary_values(rules: Rules, series_index: int, rows: QueuedRows, row: int) -> bool:
    """Record the values of `row` and return True, unless one of them may be suspect."""
    ranges, terms = rules.ranges, rules.terms
    if outlier_rule.count_if_within_ranges(ranges, series_index, rows, row):
        record_terms(terms, series_index, row, FULL_COVERAGE)
    elif outlier_rule.are_near_ranges(ranges, series_index, rows, row):
        outlier_rule.record_row(ranges, terms, series_index, rows, row, FULL_COVERAGE, False)
    else:
        return False
    return True


@helper
def _append_row(
    rules: Rules,
    lists: SeriesLists,
    series_index: int,
    rows: QueuedRows,
    row: int,
    decisions: Decisions,
) -> bool:
    """Append `row` unless a warm-up has rejected it. Return whether it may decide anything."""
    if decisions.statuses[row] >= RowStatus.FUTURE_TIME.value:
        return False
    if lists.length[series_index]:
        rows.next_rows[lists.tail[series_index]] = row
    else:
        lists.head[series_index], lists.awaited_field[series_index] = row, NO_FIELD
        if rules.warm_up_row_count and not rules.clocks.state.is_started[series_index]:
            rules.queues.is_warming_up[series_index] = True
    rows.next_rows[row], lists.tail[series_index], decisions.is_held[row] = NO_ROW, row, True
    lists.length[series_index] += 1
    decisions.is_warm_up[row] = rules.queues.is_warming_up[series_index]
    field = lists.awaited_field[series_index]
    is_awaited = field == NO_FIELD or not math.isnan(rows.fields[field, row])
    return bool(is_awaited or lists.length[series_index] > _MAX_HELD_ROW_COUNT)


@helper
def _decide_series(
    rules: Rules,
    lists: SeriesLists,
    series_index: int,
    rows: QueuedRows,
    is_timer: bool,
    idle_ns: int,
    decisions: Decisions,
) -> None:
    queues, length, head = rules.queues, lists.length[series_index], lists.head[series_index]
    is_warming_up, is_provisional = queues.is_warming_up[series_index], False
    if length > _MAX_HELD_ROW_COUNT:
        idle_ns = NO_TIMEOUT
    if is_warming_up:
        if idle_ns != NO_TIMEOUT:
            if not is_timer:
                queues.timeout_ns[series_index] = PROMPT_TIMEOUT_NS
                if length < _MIN_JUDGED_ROW_COUNT:
                    return
            elif idle_ns == DECIDED and rules.defers_warm_up:
                return
            is_provisional = is_timer
        stream_time.estimate_clock(rules.clocks, series_index, rows, head, decisions.sorted_values)
        clear_terms(rules.terms, series_index)
        outlier_rule.estimate_ranges(
            rules.ranges, series_index, rows, head, decisions.sorted_values
        )

    stop_row, timeout_ns = _judge_rows(
        rules, lists, series_index, rows, idle_ns, is_provisional, decisions
    )

    is_final = not is_warming_up or (
        not is_provisional
        and (
            idle_ns == NO_TIMEOUT
            or length >= rules.warm_up_row_count + _MAX_EXTRA_WARM_UP_ROW_COUNT
            or (length >= rules.warm_up_row_count and stop_row == NO_ROW)
        )
    )
    if is_warming_up and (is_final or is_provisional) and len(rules.is_initial_outlier):
        _mark_initial_outliers(rules.is_initial_outlier, rows, head, stop_row, decisions)
    if is_warming_up and _has_changed(rows, head, stop_row, is_final or is_provisional, decisions):
        _restart_series(series_index, decisions)
        row = head
        while row != NO_ROW:
            decisions.statuses[row], row = RowStatus.PENDING.value, rows.next_rows[row]
    _apply_statuses(lists, series_index, rows, stop_row, is_final, is_provisional, decisions)
    if is_final:
        queues.is_warming_up[series_index], queues.timeout_ns[series_index] = False, timeout_ns
    elif is_provisional:
        queues.timeout_ns[series_index] = timeout_ns or NO_TIMEOUT


@helper
def _judge_rows(
    rules: Rules,
    lists: SeriesLists,
    series_index: int,
    rows: QueuedRows,
    idle_ns: int,
    is_provisional: bool,
    decisions: Decisions,
) -> tuple[int, int]:
    """Write trial statuses from the head on. Return the first undecided row, and its timeout."""
    clocks, ranges, row = rules.clocks, rules.ranges, lists.head[series_index]
    is_warming_up = rules.queues.is_warming_up[series_index]
    expired_ns, is_clock_doubtful = NO_TIMEOUT if is_provisional else idle_ns, False
    lists.awaited_field[series_index] = NO_FIELD
    field_count = len(rows.fields) - int(rules.defers_response and not is_warming_up)
    while row != NO_ROW:
        # A provisional row can be withdrawn, but not a rejection that it causes.
        if is_clock_doubtful and decisions.statuses[row] == RowStatus.PENDING.value:
            timeout_ns = stream_time.get_lateness_timeout(clocks, series_index, rows, row)
            if timeout_ns > idle_ns:
                return row, timeout_ns
        status, timeout_ns, coverage = RowStatus.ACCEPTED.value, DECIDED, FULL_COVERAGE
        if not rules.uses_times:
            # `_accept_ordinary_rows` accepts such a time, and the path depends on the batching.
            if not stream_time.is_ordinary_time(clocks, series_index, rows.event_times_ns[row]):
                status = stream_time.judge_unused_time(clocks, series_index, rows, row)
        elif rules.checks_times:
            status, timeout_ns = stream_time.judge_time(clocks, series_index, rows, row)
        if timeout_ns > expired_ns:
            return row, timeout_ns
        is_time_doubtful = is_provisional and rules.has_late_rows and timeout_ns != DECIDED
        if rules.checks_values and is_accepted(status):
            gap_ratio = stream_time.get_gap_ratio(clocks, series_index, rows.event_times_ns[row])
            field, timeout_ns, coverage = outlier_rule.judge_values(
                ranges,
                rules.terms,
                series_index,
                rows,
                row,
                field_count,
                gap_ratio,
                rules.reordering_ns,
                is_warming_up,
            )
            if timeout_ns > expired_ns:
                lists.awaited_field[series_index] = NO_FIELD if is_warming_up else field
                return row, timeout_ns
            if field != NO_FIELD:
                status, decisions.evidence[row, 0] = RowStatus.OUTLIER.value, field
                decisions.evidence[row, 1] = ranges.min_max[series_index, field, 0]
                decisions.evidence[row, 2] = ranges.min_max[series_index, field, 1]
        decisions.trial_statuses[row] = status
        if status == RowStatus.CLOCK_SET.value:
            decisions.evidence[row, 0] = clocks.history.row_count[series_index]
        if is_accepted(status):
            stream_time.record_time(clocks, series_index, rows, row, status)
            outlier_rule.record_row(
                ranges, rules.terms, series_index, rows, row, coverage, is_warming_up
            )
        decisions.stream_times_ns[row] = stream_time.get_clock_time(clocks, series_index)
        if is_accepted(status) and decisions.stream_times_ns[row] == rows.event_times_ns[row]:
            is_clock_doubtful = is_time_doubtful
            is_renewing = len(rules.renewal.signals) > 0 and not is_warming_up
            is_renewing &= coverage == FULL_COVERAGE
            if is_renewing and renew_ranges(rules.renewal, ranges, series_index, rows, row):
                clear_terms(rules.terms, series_index)
        row = rows.next_rows[row]
    return NO_ROW, 0


@helper
def _mark_initial_outliers(
    is_outlier: Mask, rows: QueuedRows, row: int, stop_row: int, decisions: Decisions
) -> None:
    while row != stop_row:
        if is_outlier[row] and decisions.trial_statuses[row] <= RowStatus.EARLY.value:
            decisions.trial_statuses[row] = RowStatus.OUTLIER.value
            decisions.evidence[row, 0] = NO_FIELD
        row = rows.next_rows[row]


@helper
def _has_changed(
    rows: QueuedRows, row: int, stop_row: int, is_emitting: bool, decisions: Decisions
) -> bool:
    """Return whether the trial statuses contradict what a warm-up has emitted."""
    is_decided, has_skipped = True, False
    while row != NO_ROW:
        is_decided = is_decided and row != stop_row
        status = decisions.trial_statuses[row] if is_decided else RowStatus.PENDING.value
        if not is_accepted(decisions.statuses[row]):
            has_skipped = has_skipped or is_accepted(status)
        elif is_emitting:
            if has_skipped or status != decisions.statuses[row]:
                return True
        elif is_decided and not is_accepted(status):
            return True
        row = rows.next_rows[row]
    return False


@helper
def _apply_statuses(
    lists: SeriesLists,
    series_index: int,
    rows: QueuedRows,
    stop_row: int,
    is_final: bool,
    is_provisional: bool,
    decisions: Decisions,
) -> None:
    """Emit or reject the rows before `stop_row`, and unlink those whose status is final.

    In a warm-up, an arrival only rejects rows, and a timer only emits them.
    """
    row, previous_row = lists.head[series_index], NO_ROW
    while row != stop_row:
        status, next_row = decisions.trial_statuses[row], rows.next_rows[row]
        is_rejected = not (is_accepted(status) or is_provisional)
        is_emitted = is_accepted(status) and (is_final or is_provisional)
        if is_emitted and decisions.statuses[row] == RowStatus.PENDING.value:
            if status == RowStatus.CLOCK_SET.value:
                _restart_series(series_index, decisions)
            decisions.emitted_rows[decisions.counts[0]] = row
            decisions.counts[0] += 1
        if is_emitted or is_rejected:
            decisions.statuses[row] = status
        decisions.counts[2] += is_rejected
        if is_final or is_rejected:
            decisions.is_held[row] = False
            lists.length[series_index] -= 1
            if previous_row == NO_ROW:
                lists.head[series_index] = next_row
            else:
                rows.next_rows[previous_row] = next_row
            if next_row == NO_ROW:
                lists.tail[series_index] = previous_row
        else:
            previous_row = row
        row = next_row


@helper
def _restart_series(series_index: int, decisions: Decisions) -> None:
    decisions.restarts[decisions.counts[1], 0] = series_index
    decisions.restarts[decisions.counts[1], 1] = decisions.counts[0]
    decisions.counts[1] += 1
