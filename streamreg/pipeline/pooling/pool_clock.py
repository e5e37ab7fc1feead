"""The stream time of a pooled series, which one source cannot move far past the others.

The voters of a series are its most recent sources. Each has a limit: the time at which its next
row is expected, plus half of `lateness`. A row moves the stream time no further than the median
limit of the other voters, unless its Kafka timestamp confirms it. So with regular rows in time
order, the stream time is the greatest event time, as in any series.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import MILLISECOND_NS, SECOND_NS
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.pooling.source_table import SourceTable
from streamreg.pipeline.screening.decisions import insert_sorted
from streamreg.pipeline.screening.results import AcceptedRows
from streamreg.pipeline.stream_time import SeriesStreamTime, StreamTimeState
from streamreg.state.schema.pooling import SOURCE_CLOCKS, VOTER_COUNT

_TIMEOUT_STEP_COUNT = 16  # A voter that has missed this many rows no longer counts.
_FIRST_ROW_COUNT = 8  # A series starts at the least time of these, which a warm-up emits together.


class _SourceClocks(NamedTuple):
    """By node."""

    row_count: Ints
    time_ns: Ints  # the greatest
    step_ns: Floats


class _Voters(NamedTuple):
    """By series index, the most recent first."""

    voter_count: Ints
    source_keys: Floats
    limits_ns: Floats
    steps_ns: Floats
    idle_times_ns: Floats  # the sum of the steps that other sources have made since its last row


class _Votes(NamedTuple):
    """By row."""

    series_indices: Ints
    nodes: Ints  # negative for a row that does not vote
    source_keys: Floats
    times_ns: Ints
    is_confirmed: Mask
    first_times_ns: Ints  # the limit for the first row of a series


class PoolClock:
    """Replaces the stream times that screening gave to its accepted rows."""

    def __init__(self, lateness_ns: int) -> None:
        self._lateness_ns, self.stream_time = lateness_ns, SeriesStreamTime()
        self.series_state = _Voters._make([np.zeros(0, np.int64), *np.zeros((4, 0, VOTER_COUNT))])
        self.sources = SourceTable(
            SOURCE_CLOCKS, _SourceClocks._make([*np.zeros((2, 0), np.int64), np.zeros(0)])
        )

    def clear_series(self, series_indices: Ints) -> None:
        """Discard the clocks of these distinct series and of their sources."""
        tables.clear_rows(self.series_state, series_indices)
        tables.clear_rows(self.stream_time.series_state, series_indices)
        self.sources.state_table.delete_series(series_indices)

    def advance_stream_times(
        self,
        rows: AcceptedRows,
        source_keys: Floats,
        references_ns: Ints,
        is_learned: Mask,
        is_trusted: Mask,
    ) -> Ints:
        """Return the stream time just after each row. Only those with `is_learned` move it.

        A row with `is_trusted` needs no support from other sources.
        """
        times_ns = np.minimum(rows.event_times_ns, rows.stream_times_ns)
        nodes = self.sources.get_or_insert_nodes(
            np.where(is_learned, rows.series_indices, -1), source_keys
        )
        votes = _Votes(
            rows.series_indices,
            nodes,
            source_keys,
            times_ns,
            is_trusted | ((references_ns > 0) & (abs(times_ns - references_ns) <= SECOND_NS)),
            self._find_first_times(rows.series_indices, times_ns, is_learned & ~is_trusted),
        )
        stream_times_ns = np.empty(len(nodes), np.int64)
        _advance_stream_times(
            self.stream_time.series_state,
            self.series_state,
            self.sources.linked_lists.content,
            votes,
            self._lateness_ns / 2 + MILLISECOND_NS,  # The limits are rounded to floats.
            np.empty(VOTER_COUNT),
            stream_times_ns,
        )
        return stream_times_ns

    def _find_first_times(self, series_indices: Ints, times_ns: Ints, is_learned: Mask) -> Ints:
        """Return `times_ns`, with the least of its first times at each new series' first row."""
        is_new = ~self.stream_time.series_state.is_started[series_indices]
        rows, first_times_ns = np.flatnonzero(is_new & is_learned), times_ns.copy()
        rows = rows[series_indices[rows].argsort(kind="stable")]
        starts = series_indices[rows].searchsorted(series_indices[rows])
        is_early = np.arange(len(rows)) - starts < _FIRST_ROW_COUNT
        np.minimum.at(first_times_ns, rows[starts[is_early]], times_ns[rows[is_early]])
        return first_times_ns


@kernel
def _advance_stream_times(
    state: StreamTimeState,
    voters: _Voters,
    sources: _SourceClocks,
    votes: _Votes,
    margin_ns: float,
    sorted_limits_ns: Floats,
    stream_times_ns: Ints,
) -> None:
    for row, series_index in enumerate(votes.series_indices):
        node, time_ns = votes.nodes[row], votes.times_ns[row]
        is_started = state.is_started[series_index]
        if node >= 0:
            source_key, step_ns = votes.source_keys[row], _record_time(sources, node, time_ns)
            limit_ns = _get_median_limit(
                voters, series_index, source_key, step_ns, sorted_limits_ns
            )
            if not is_started:
                time_ns = votes.first_times_ns[row]
            elif time_ns > limit_ns and not votes.is_confirmed[row]:
                time_ns = int(limit_ns)
            if not is_started or time_ns > state.stream_time_ns[series_index]:
                state.stream_time_ns[series_index] = time_ns
            state.is_started[series_index] = is_started = True
            _promote_voter(voters, series_index, source_key)
            voters.limits_ns[series_index, 0] = (
                sources.time_ns[node] + sources.step_ns[node] + margin_ns
            )
            voters.steps_ns[series_index, 0] = sources.step_ns[node]
            voters.idle_times_ns[series_index, 0] = 0.0
        stream_times_ns[row] = state.stream_time_ns[series_index] if is_started else time_ns


@helper
def _record_time(sources: _SourceClocks, node: int, time_ns: int) -> float:
    """Return how far the source has advanced, of which a gap or a jump counts as two steps."""
    step_ns = 0.0
    if sources.row_count[node] == 0:
        sources.time_ns[node] = time_ns
    elif time_ns > sources.time_ns[node]:
        step_ns = float(time_ns) - sources.time_ns[node]
        if sources.step_ns[node] > 0:
            step_ns = min(step_ns, 2 * sources.step_ns[node])
        sources.time_ns[node], sources.step_ns[node] = time_ns, step_ns
    sources.row_count[node] += 1
    return step_ns


@helper
def _get_median_limit(
    voters: _Voters, series_index: int, source_key: float, step_ns: float, sorted_limits_ns: Floats
) -> float:
    """Add `step_ns` to the other voters' idle times. Return the upper median of their limits."""
    count = 0
    for index in range(voters.voter_count[series_index]):
        if voters.source_keys[series_index, index] != source_key:
            voters.idle_times_ns[series_index, index] += step_ns
            timeout_ns = _TIMEOUT_STEP_COUNT * max(voters.steps_ns[series_index, index], step_ns)
            if voters.idle_times_ns[series_index, index] <= timeout_ns:
                insert_sorted(sorted_limits_ns, count, voters.limits_ns[series_index, index])
                count += 1
    return float(sorted_limits_ns[count // 2]) if count else np.inf


@helper
def _promote_voter(voters: _Voters, series_index: int, source_key: float) -> None:
    """Make the source the first voter, in place of its earlier entry or else the oldest one."""
    count, position = voters.voter_count[series_index], 0
    while position < count and voters.source_keys[series_index, position] != source_key:
        position += 1
    position = min(position, VOTER_COUNT - 1)
    voters.voter_count[series_index] = max(count, position + 1)
    for index in range(position, 0, -1):
        for column in (voters.source_keys, voters.limits_ns, voters.steps_ns, voters.idle_times_ns):
            column[series_index, index] = column[series_index, index - 1]
    voters.source_keys[series_index, 0] = source_key
