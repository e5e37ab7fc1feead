"""Each series' clock, and the one rule by which it moves. All times are Unix nanoseconds.

Stream time is the greatest accepted event time of a series. A row that continues it is accepted.
Any other row is a jump, which needs confirmation: from its Kafka timestamp, or else from the rows
that follow it. If those continue the old clock, the row had a wrong time.

Differences of times are floats, because they can exceed an int64.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import DAY_NS, SECOND_NS, YEAR_NS
from streamreg.core.jit import helper, kernel
from streamreg.core.timestamps import NO_TIME
from streamreg.pipeline.screening.decisions import (
    DECIDED,
    NO_ROW,
    NO_TIMEOUT,
    PROMPT_TIMEOUT_NS,
    QueuedRows,
    RowStatus,
    insert_sorted,
)

# An event time and its record timestamp agree if they differ by less, or drift apart more slowly.
MAX_CLOCK_SKEW_NS, _MAX_CLOCK_DRIFT = 60 * SECOND_NS, 0.001

NO_REFERENCE, _COPIED_REFERENCE = 0, -1

# A jump is longer than the lateness and this many steps; more of them if rows come out of order.
_JUMP_STEP_COUNT, _DISORDERED_JUMP_STEP_COUNT = 3.0, 30.0
_AVERAGED_ROW_COUNT = 8
# A row that is ahead by less is taken to be out of order, and is never rejected. Where no reference
# runs beside the clock, that also holds up to a multiple of the jump threshold.
_MIN_WRONG_JUMP_NS, _WRONG_JUMP_MULTIPLE = 300 * SECOND_NS, 3.0
# The later rows that decide a jump. It takes more to overrule the record timestamp.
_VOTE_COUNT, _OVERRULING_VOTE_COUNT, _MAX_LOOKAHEAD_ROW_COUNT = 3, 16, 256
# With fewer votes against it, a jump is rejected only if it is this many times the threshold.
_GROSS_JUMP_MULTIPLE = 5.0
_JUMP_TIMEOUT_NS = 30 * SECOND_NS

# A row is far in the past if it precedes the series by this much, by the series' span, and by a
# multiple of the jump threshold.
_MIN_PAST_JUMP_NS, _PAST_THRESHOLD_MULTIPLE = 2 * DAY_NS, 30.0
_IMPLAUSIBLE_JUMP_NS = 10 * YEAR_NS
# A clock that has not been set starts at the Unix epoch, the GPS epoch, or the year 2000.
_UNSET_CLOCK_STARTS_NS = (0, 315_964_800 * SECOND_NS, 946_684_800 * SECOND_NS)
_MAX_UNSET_CLOCK_AGE_NS, _MIN_CLOCK_SETTING_NS = 30 * DAY_NS, 15 * YEAR_NS


class StreamTimeState(NamedTuple):
    """By series index."""

    is_started: Mask
    stream_time_ns: Ints


class ClockHistory(NamedTuple):
    """What the accepted rows say of each series' clock, by series index."""

    row_count: Ints
    earliest_time_ns: Ints
    previous_time_ns: Ints
    reference_ns: Ints  # of the row that set the stream time
    step_ns: Floats  # the moving average of the distance between consecutive rows
    disorder: Floats  # the moving average of the fraction of rows behind the stream time


class SeriesClocks(NamedTuple):
    """The arguments that the rule's functions share."""

    state: StreamTimeState
    history: ClockHistory
    lateness_ns: int


class SeriesStreamTime:
    """The stream time of each series."""

    def __init__(self) -> None:
        self.series_state = StreamTimeState(np.zeros(0, bool), np.zeros(0, np.int64))

    def advance_stream_times(self, series_indices: Ints, event_times_ns: Ints) -> Ints:
        """Accept every row, without the rule. Return the stream time just after each."""
        stream_times_ns = np.empty(len(series_indices), np.int64)
        _advance_stream_times(self.series_state, series_indices, event_times_ns, stream_times_ns)
        return stream_times_ns


class ClockRule:
    """Owns the state that the rule needs besides the stream time."""

    def __init__(self) -> None:
        self.series_state = ClockHistory(*np.zeros((4, 0), np.int64), *np.zeros((2, 0)))

    def adopt_series(self, series_indices: Ints, stream_times_ns: Ints, row_counts: Ints) -> None:
        """Start the history of series that were stored before the rule existed."""
        history = self.series_state
        history.row_count[series_indices] = np.maximum(row_counts, 1)
        history.earliest_time_ns[series_indices] = stream_times_ns
        history.previous_time_ns[series_indices] = stream_times_ns


@kernel
def compute_references(
    event_times_ns: Ints, record_timestamps_ns: Ints, wall_time_ns: int, references_ns: Ints
) -> None:
    """Write each row's reference time, which is its record timestamp capped at the wall clock.

    An old record timestamp that is a copy of the event time is no evidence, and is marked.
    """
    for row, timestamp_ns in enumerate(record_timestamps_ns):
        references_ns[row] = max(min(timestamp_ns, wall_time_ns), NO_REFERENCE)
        is_copy = 0 <= event_times_ns[row] - timestamp_ns < SECOND_NS // 1000
        if is_copy and 0 < timestamp_ns < wall_time_ns - MAX_CLOCK_SKEW_NS:
            references_ns[row] = _COPIED_REFERENCE


@helper
def is_ordinary_time(clocks: SeriesClocks, series_index: int, time_ns: int) -> bool:
    """Return whether `time_ns` is so near the series' rows that it needs no judging."""
    is_before = time_ns < clocks.history.earliest_time_ns[series_index]
    return not (is_before or _is_ahead(clocks, series_index, time_ns))


@helper
def judge_time(
    clocks: SeriesClocks, series_index: int, rows: QueuedRows, row: int
) -> tuple[int, int]:
    """Return the status on the event time of `row`, and that status's timeout."""
    time_ns = rows.event_times_ns[row]
    if time_ns != NO_TIME and _is_far_past(clocks, series_index, time_ns):
        return _judge_past_jump(clocks, series_index, rows, row)
    if time_ns != NO_TIME and _is_ahead(clocks, series_index, time_ns):
        return _judge_forward_jump(clocks, series_index, rows, row)
    return RowStatus.ACCEPTED.value, DECIDED


@helper
def judge_unused_time(clocks: SeriesClocks, series_index: int, rows: QueuedRows, row: int) -> int:
    """Return the status for a model that does not use time, and so neither holds nor rejects."""
    distance_ns = float(rows.event_times_ns[row]) - clocks.history.previous_time_ns[series_index]
    is_ahead = min(_get_lead(rows, row), distance_ns) > _MIN_WRONG_JUMP_NS
    is_jump = clocks.state.is_started[series_index] and (
        distance_ns > _get_jump_threshold(clocks, series_index)
    )
    return RowStatus.EARLY.value if is_ahead and is_jump else RowStatus.ACCEPTED.value


@helper
def get_lateness_timeout(
    clocks: SeriesClocks, series_index: int, rows: QueuedRows, row: int
) -> int:
    """Return how long `row` should wait, if it could be late only by a wrong stream time."""
    behind_ns = float(clocks.state.stream_time_ns[series_index]) - rows.event_times_ns[row]
    if behind_ns <= _MIN_WRONG_JUMP_NS:
        return DECIDED
    elapsed_ns = 0
    if min(rows.references_ns[row], clocks.history.reference_ns[series_index]) > 0:
        elapsed_ns = rows.references_ns[row] - clocks.history.reference_ns[series_index]
    return int(_JUMP_TIMEOUT_NS + (_VOTE_COUNT + 1) * min(max(elapsed_ns, 0), DAY_NS))


@helper
def record_time(
    clocks: SeriesClocks, series_index: int, rows: QueuedRows, row: int, status: int
) -> None:
    """Update the clock of a series with its accepted `row`."""
    state, history, time_ns = clocks.state, clocks.history, rows.event_times_ns[row]
    if status == RowStatus.CLOCK_SET.value:
        history.row_count[series_index] = 0
    if history.row_count[series_index] == 0:
        history.earliest_time_ns[series_index] = time_ns
    else:
        history.earliest_time_ns[series_index] = min(
            history.earliest_time_ns[series_index], time_ns
        )
        distance_ns = abs(float(time_ns) - history.previous_time_ns[series_index])
        step_ns = history.step_ns[series_index]
        if step_ns == 0:
            history.step_ns[series_index] = min(distance_ns, DAY_NS)
        elif distance_ns > 0:
            # The limit keeps one long gap from hiding the next wrong time.
            distance_ns = min(distance_ns, _get_jump_threshold(clocks, series_index))
            history.step_ns[series_index] += (distance_ns - step_ns) / _AVERAGED_ROW_COUNT
        is_behind, disorder = (
            time_ns < state.stream_time_ns[series_index],
            history.disorder[series_index],
        )
        if is_behind or disorder > 1e-3:  # Subnormal floats are slow.
            history.disorder[series_index] += (is_behind - disorder) / _AVERAGED_ROW_COUNT
    history.row_count[series_index] += 1
    history.previous_time_ns[series_index] = time_ns
    if status != RowStatus.EARLY.value and _advance_stream_time(state, series_index, time_ns):
        history.reference_ns[series_index] = _get_reference(rows, row)


@helper
def get_clock_time(clocks: SeriesClocks, series_index: int) -> int:
    """Return the stream time of a series, or its estimate if no row has been accepted."""
    if clocks.state.is_started[series_index]:
        return int(clocks.state.stream_time_ns[series_index])
    return int(clocks.history.earliest_time_ns[series_index])


@helper
def get_gap_ratio(clocks: SeriesClocks, series_index: int, time_ns: int) -> float:
    """Return the gap between `time_ns` and a series' rows, relative to the time that they span."""
    history = clocks.history
    span_ns = _AVERAGED_ROW_COUNT * history.step_ns[series_index]
    gap_ns = abs(float(time_ns) - history.earliest_time_ns[series_index])
    if clocks.state.is_started[series_index]:
        clock_ns = float(clocks.state.stream_time_ns[series_index])
        span_ns = max(span_ns, clock_ns - history.earliest_time_ns[series_index])
        gap_ns = max(time_ns - clock_ns, 0.0)
    return float(gap_ns / span_ns) if span_ns > 0 and gap_ns < _IMPLAUSIBLE_JUMP_NS else 0.0


@helper
def estimate_clock(
    clocks: SeriesClocks, series_index: int, rows: QueuedRows, first_row: int, times_ns: Floats
) -> None:
    """Rewind the clock of a new series, and estimate its history from its list of rows.

    The estimates are medians, which a wrong time does not move. `times_ns` is a buffer as long as
    the list.
    """
    count, descent_count, row = 0, 0, first_row
    while row != NO_ROW:
        insert_sorted(times_ns, count, float(rows.event_times_ns[row]))
        count, next_row = count + 1, rows.next_rows[row]
        if next_row != NO_ROW and rows.event_times_ns[next_row] < rows.event_times_ns[row]:
            descent_count += 1
        row = next_row
    median_ns = times_ns[count // 2]
    if count > 2 and _is_unset_clock(median_ns, times_ns[count - 2]):
        median_ns = times_ns[count - 2]
    gap_count, previous_ns = 0, times_ns[0]
    for index in range(1, count):
        gap_ns, previous_ns = times_ns[index] - previous_ns, times_ns[index]
        if gap_ns > 0 and not _is_unset_clock(previous_ns - gap_ns, previous_ns):
            insert_sorted(times_ns, gap_count, gap_ns)
            gap_count += 1
    history = clocks.history
    clocks.state.is_started[series_index] = False
    history.row_count[series_index], history.reference_ns[series_index] = 0, NO_REFERENCE
    history.earliest_time_ns[series_index] = int(median_ns)
    history.step_ns[series_index] = times_ns[(gap_count - 1) // 2] if gap_count else 0.0
    history.disorder[series_index] = 1.0 if descent_count > 1 else 0.0


@helper
def _judge_forward_jump(
    clocks: SeriesClocks, series_index: int, rows: QueuedRows, row: int
) -> tuple[int, int]:
    """A series' first row is a jump too, which only earlier times in the later rows refute."""
    history, time_ns = clocks.history, rows.event_times_ns[row]
    threshold_ns = _get_jump_threshold(clocks, series_index)
    is_started = clocks.state.is_started[series_index]
    clock_ns = clocks.state.stream_time_ns[series_index]
    if not is_started:
        clock_ns = min(history.earliest_time_ns[series_index], time_ns)
    jump_ns = float(time_ns) - clock_ns
    is_clock_set = is_started and (
        _is_unset_clock(history.earliest_time_ns[series_index], time_ns)
        and _is_unset_clock(clock_ns, time_ns)
    )
    confirmed = RowStatus.CLOCK_SET.value if is_clock_set else RowStatus.ACCEPTED.value

    # 1. Compare with the reference: `excess_ns` is the part of the jump that it does not explain.
    lead_ns, previous_reference_ns = _get_lead(rows, row), history.reference_ns[series_index]
    elapsed_ns, excess_ns, previous_lead_ns = 0.0, jump_ns, 0.0
    if rows.references_ns[row] > 0:
        if previous_reference_ns != NO_REFERENCE:
            elapsed_ns = max(float(rows.references_ns[row]) - previous_reference_ns, 0.0)
            excess_ns, previous_lead_ns = jump_ns - elapsed_ns, clock_ns - previous_reference_ns
        drift_ns, lateness_ns = _MAX_CLOCK_DRIFT * elapsed_ns, clocks.lateness_ns
        is_on_time = -MAX_CLOCK_SKEW_NS <= lead_ns <= max(lateness_ns, SECOND_NS)
        is_steady = elapsed_ns > 0 and (
            -MAX_CLOCK_SKEW_NS - drift_ns <= excess_ns <= lateness_ns + drift_ns
        )
        if (is_on_time or is_steady) and not is_clock_set:
            return confirmed, DECIDED
    is_large = abs(excess_ns) > _MIN_WRONG_JUMP_NS and jump_ns > _MIN_WRONG_JUMP_NS
    is_contradicted = is_started and is_large and lead_ns > _MIN_WRONG_JUMP_NS > previous_lead_ns
    refuted = RowStatus.EARLY.value if is_started else RowStatus.ACCEPTED.value
    is_live = is_contradicted or 2 * elapsed_ns > history.step_ns[series_index]
    if is_large and (is_live or not is_started or jump_ns > _WRONG_JUMP_MULTIPLE * threshold_ns):
        refuted = RowStatus.FUTURE_TIME.value

    # 2. Count the later rows that follow the new clock, and those that continue the old one.
    is_improbable = is_contradicted or (jump_ns > YEAR_NS and is_started and not is_clock_set)
    required_count = _OVERRULING_VOTE_COUNT if is_improbable else _VOTE_COUNT
    is_gross = jump_ns > _GROSS_JUMP_MULTIPLE * threshold_ns
    # A few shuffled rows can look like one that is ahead of the rest.
    refuting_count = _VOTE_COUNT if is_started or is_gross else 2 * _VOTE_COUNT
    for_count, against_count, lookahead_count = 0, 0, 0
    later_row, previous_ns = rows.next_rows[row], time_ns
    while later_row != NO_ROW and lookahead_count < _MAX_LOOKAHEAD_ROW_COUNT:
        later_ns = rows.event_times_ns[later_row]
        if float(time_ns) - later_ns <= threshold_ns:
            # A repeat of the jump's time is no new evidence for it.
            if (later_ns != previous_ns and later_ns != time_ns) or not is_started:
                for_count += 1
            previous_ns = later_ns
        elif later_ns >= clock_ns or not (
            is_started or _is_far_past(clocks, series_index, later_ns)
        ):
            against_count += 1
        if for_count == required_count:
            return confirmed, DECIDED
        if against_count == refuting_count:
            return refuted, DECIDED
        later_row, lookahead_count = rows.next_rows[later_row], lookahead_count + 1

    # 3. Decide on too few votes, if no more come in time.
    is_unsupported = is_contradicted or (is_gross and jump_ns > _IMPLAUSIBLE_JUMP_NS)
    is_exhausted = lookahead_count == _MAX_LOOKAHEAD_ROW_COUNT
    is_refuted = against_count > for_count and (is_gross or is_exhausted)
    status = refuted if is_refuted or (is_unsupported and for_count < _VOTE_COUNT) else confirmed
    if is_exhausted:
        return status, DECIDED
    if is_unsupported:
        return status, NO_TIMEOUT
    if rows.references_ns[row] == _COPIED_REFERENCE:
        return status, PROMPT_TIMEOUT_NS
    timeout_ns = _JUMP_TIMEOUT_NS if is_large else PROMPT_TIMEOUT_NS
    # A slow sensor gets the time that its votes take.
    vote_interval_ns = min(elapsed_ns, history.step_ns[series_index])
    return status, timeout_ns + int((_VOTE_COUNT + 1) * vote_interval_ns)


@helper
def _judge_past_jump(
    clocks: SeriesClocks, series_index: int, rows: QueuedRows, row: int
) -> tuple[int, int]:
    """Old rows are history if several come in a row, and faster than time passes."""
    time_ns, rejected = rows.event_times_ns[row], RowStatus.PAST_TIME.value
    if float(clocks.history.earliest_time_ns[series_index]) - time_ns > _IMPLAUSIBLE_JUMP_NS:
        return rejected, DECIDED
    for_count, last_row = 0, row
    while rows.next_rows[last_row] != NO_ROW and for_count <= _VOTE_COUNT:
        for_count, last_row = for_count + 1, rows.next_rows[last_row]
        if not _is_far_past(clocks, series_index, rows.event_times_ns[last_row]):
            return rejected, DECIDED
    elapsed_ns = 0
    if min(rows.references_ns[row], rows.references_ns[last_row]) > 0:
        elapsed_ns = rows.references_ns[last_row] - rows.references_ns[row]
    is_ticking = abs(float(rows.event_times_ns[last_row]) - time_ns) < 2.0 * elapsed_ns
    status = rejected if is_ticking or for_count == 0 else RowStatus.ACCEPTED.value
    return status, DECIDED if for_count > _VOTE_COUNT else _JUMP_TIMEOUT_NS


@helper
def _is_ahead(clocks: SeriesClocks, series_index: int, time_ns: int) -> bool:
    jump_ns = float(time_ns) - clocks.state.stream_time_ns[series_index]
    is_started = clocks.state.is_started[series_index]
    return not is_started or jump_ns > _get_jump_threshold(clocks, series_index)


@helper
def _is_far_past(clocks: SeriesClocks, series_index: int, time_ns: int) -> bool:
    earliest_ns = float(clocks.history.earliest_time_ns[series_index])
    limit_ns = float(_IMPLAUSIBLE_JUMP_NS)  # A long gap may follow a series' first row.
    if clocks.state.is_started[series_index]:
        span_ns = clocks.state.stream_time_ns[series_index] - earliest_ns
        limit_ns = min(max(span_ns, _MIN_PAST_JUMP_NS), YEAR_NS)
    step_limit_ns = _PAST_THRESHOLD_MULTIPLE * _get_jump_threshold(clocks, series_index)
    return bool(earliest_ns - time_ns > max(limit_ns, step_limit_ns))


@helper
def _is_unset_clock(time_ns: float, later_ns: float) -> bool:
    """Return whether `time_ns` is where an unset clock starts, and `later_ns` is a set one."""
    is_near_start = False
    for start_ns in _UNSET_CLOCK_STARTS_NS:
        is_near_start |= -DAY_NS <= float(time_ns) - start_ns <= _MAX_UNSET_CLOCK_AGE_NS
    return is_near_start and float(later_ns) - time_ns > _MIN_CLOCK_SETTING_NS


@helper
def _get_jump_threshold(clocks: SeriesClocks, series_index: int) -> float:
    history = clocks.history
    step_count = _JUMP_STEP_COUNT + _DISORDERED_JUMP_STEP_COUNT * history.disorder[series_index]
    return float(clocks.lateness_ns + step_count * history.step_ns[series_index])


@helper
def _get_reference(rows: QueuedRows, row: int) -> int:
    is_copy = rows.references_ns[row] == _COPIED_REFERENCE
    return int(rows.event_times_ns[row] if is_copy else rows.references_ns[row])


@helper
def _get_lead(rows: QueuedRows, row: int) -> float:
    """Return how far the event time is ahead of its reference, or 0 if it has none."""
    reference_ns = rows.references_ns[row]
    return float(rows.event_times_ns[row]) - reference_ns if reference_ns > 0 else 0.0


@helper
def _advance_stream_time(state: StreamTimeState, series_index: int, time_ns: int) -> bool:
    """Return whether `time_ns` is the new stream time."""
    if state.is_started[series_index] and time_ns < state.stream_time_ns[series_index]:
        return False
    state.is_started[series_index], state.stream_time_ns[series_index] = True, time_ns
    return True


@kernel
def _advance_stream_times(
    state: StreamTimeState, series_indices: Ints, event_times_ns: Ints, stream_times_ns: Ints
) -> None:
    for row, series_index in enumerate(series_indices):
        _advance_stream_time(state, series_index, event_times_ns[row])
        stream_times_ns[row] = state.stream_time_ns[series_index]
