"""Consecutive windows of event time that do not overlap."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.stats.ordered_moments import read_window_moments
from streamreg.windows.base import WindowAggregate
from streamreg.windows.panes import PaneLayout, PaneWindow
from streamreg.windows.periods import PeriodGrid


class _CurrentWindows(NamedTuple):
    nodes: Ints  # An absent pane has NULL_NODE, whose content is empty.
    is_final: Mask
    is_correction: Mask


class TumblingWindow(PaneWindow):
    """Windows of one pane. Each accepts rows until the stream time is `lateness_ns` past its end.

    An idle series' windows are emitted earlier. They still accept rows, so that the timing of
    arrivals never decides which rows count, and are then emitted again as corrections.
    """

    kind = "tumbling"

    def __init__(self, variable_count: int, grid: PeriodGrid, lateness_ns: int) -> None:
        layout = PaneLayout(grid, 1, lateness_ns, closes_after_lateness=True)
        super().__init__(variable_count, layout)

    @property
    def idle_close_timeout_ns(self) -> int:
        """The time without a row after which the windows of a series are to be closed."""
        return self._layout.grid.length_ns + self._layout.lateness_ns

    def is_open(self) -> Mask:
        """Return, by series index, whether a row has been accepted since `close_windows`."""
        state = self.series_state
        is_open = state.is_started & (state.current_pane >= state.first_open_pane)
        return is_open & ~state.is_idle_closed

    def get_closed_until_ns(self) -> Ints:
        """Return, by series index, the event time before which no row is accepted."""
        state = self.series_state
        first_open_panes = np.minimum(state.first_open_pane, state.current_pane)
        start_times_ns = self._layout.grid.get_start_times(first_open_panes)
        return np.where(state.is_started, start_times_ns, -(2**63))

    def is_final(self, series_indices: Ints) -> Mask:
        """Return whether the current window of each of these series has closed."""
        return self._find_current_windows(series_indices).is_final

    def get_aggregate(self, series_indices: Ints) -> WindowAggregate:
        nodes, is_final, is_correction = self._find_current_windows(series_indices)
        windows = read_window_moments(self.linked_lists.content.accumulators, nodes)
        current_panes = self.series_state.current_pane[series_indices]
        return self._build_aggregate(series_indices, windows, current_panes)._replace(
            is_final=is_final, is_correction=is_correction
        )

    def get_retained_windows(self, series_indices: Ints) -> WindowAggregate | None:
        """Return the windows of these series that have rows and are not evicted, oldest first."""
        nodes, _ = self.linked_lists.find_nodes_in_range(
            series_indices,
            self.get_first_retained_panes(series_indices),
            self.series_state.current_pane[series_indices],
        )
        if not (windows := self._build_closed_windows(nodes)):
            return None
        emitted_row_counts = self.linked_lists.content.emitted_row_count[nodes]
        return windows._replace(
            is_final=emitted_row_counts == windows.window_moments.rows.moments.nobs
        )

    def close_windows(self, series_indices: Ints) -> WindowAggregate | None:
        """Close the windows of these idle series, and return those that are new or changed."""
        state, pool = self.series_state, self.linked_lists
        state.is_idle_closed[series_indices] = True
        nodes = self._find_unemitted_nodes(series_indices, state.current_pane[series_indices])
        closed_windows = self._build_closed_windows(nodes)
        pool.content.emitted_row_count[nodes] = pool.content.accumulators.rows.moments.nobs[nodes]
        pool.content.emission_count[nodes] += 1
        pool.links.is_dirty[nodes] = True
        return closed_windows

    def close_and_evict(self, series_indices: Ints) -> WindowAggregate | None:
        first_open_panes = self.series_state.first_open_pane[series_indices]
        nodes = self._find_unemitted_nodes(series_indices, first_open_panes - 1)
        self.series_state.first_unemitted_pane[series_indices] = first_open_panes
        closed_windows = self._build_closed_windows(nodes)
        self._evict_panes(series_indices)
        return closed_windows

    def _find_current_windows(self, series_indices: Ints) -> _CurrentWindows:
        state, pool = self.series_state, self.linked_lists
        current_panes = state.current_pane[series_indices]
        panes, nodes = pool.content, pool.activate_nodes(series_indices, current_panes)
        emission_counts = panes.emission_count[nodes]
        is_emitted = (emission_counts > 0) & (
            panes.emitted_row_count[nodes] == panes.accumulators.rows.moments.nobs[nodes]
        )
        is_final = is_emitted | state.is_idle_closed[series_indices]
        is_final |= current_panes < state.first_open_pane[series_indices]
        return _CurrentWindows(nodes, is_final, is_correction=emission_counts > is_emitted)

    def _find_unemitted_nodes(self, series_indices: Ints, last_panes: Ints) -> Ints:
        """Return the panes up to `last_panes` that have a row which has not been emitted."""
        nodes, _ = self.linked_lists.find_nodes_in_range(
            series_indices, self.series_state.first_unemitted_pane[series_indices], last_panes
        )
        panes = self.linked_lists.content
        row_counts = panes.accumulators.rows.moments.nobs[nodes]
        return nodes.compress(row_counts > panes.emitted_row_count[nodes])

    def _build_closed_windows(self, nodes: Ints) -> WindowAggregate | None:
        if not len(nodes):
            return None
        panes, links = self.linked_lists.content, self.linked_lists.links
        aggregate = self._build_aggregate(
            links.series_index[nodes],
            read_window_moments(panes.accumulators, nodes),
            links.key[nodes],
        )
        assert aggregate.start_times_ns is not None
        return aggregate._replace(
            max_event_times_ns=aggregate.start_times_ns + panes.max_offset_ns[nodes],
            is_final=np.ones(len(nodes), np.bool_),
            is_correction=panes.emission_count[nodes] > 0,
        )
