"""Ends a series' update at the row where its `restart.alert` fires.

That row is known only once the window has taken the whole chunk. The restart empties the window, so
the later rows do no harm there, unless it is tumbling and must first be published without them.
"""

from typing import Any, NamedTuple

import numpy as np

from streamreg.alerts.empty_windows import EmptyWindows
from streamreg.alerts.evaluator import AlertEvent
from streamreg.core import tables
from streamreg.core.arrays import Ints, Mask
from streamreg.pipeline.aggregator import AggregatorUpdate
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.tumbling import TumblingWindow

_MIN_INTEGER, _MAX_INTEGER = np.iinfo(np.int64).min, np.iinfo(np.int64).max


class AlertCutoff(NamedTuple):
    """The series of a chunk that must restart, and their rows that belong to the next fit."""

    events: list[AlertEvent]  # the firing of each series' alert
    firing_rows: Ints  # for each event
    is_deferred: Mask  # by row: it is a firing row, or follows that of its series

    @classmethod
    def from_firings(
        cls, events: list[AlertEvent], firing_rows: Ints, rows: RowBatch
    ) -> AlertCutoff:
        """Return the cutoff of `rows`, which all have a series."""
        first_rows = np.full(rows.series_indices.max() + 1, _MAX_INTEGER)
        first_rows[rows.series_indices[firing_rows]] = firing_rows
        row_indices = np.arange(len(rows.series_indices))
        return cls(events, firing_rows, row_indices >= first_rows[rows.series_indices])

    def truncate_update(self, update: AggregatorUpdate) -> AggregatorUpdate:
        """Return `update` as if its deferred rows had no series."""
        rows, is_evaluated, moments = update.accepted_rows, *update[3:]
        series_indices = np.where(self.is_deferred, NO_SERIES_INDEX, rows.series_indices)
        if is_evaluated is not None:
            moments = tables.take_rows(moments, np.flatnonzero(~self.is_deferred[is_evaluated]))
            is_evaluated = is_evaluated & ~self.is_deferred
        return AggregatorUpdate(
            rows._replace(series_indices=series_indices),
            int(np.count_nonzero(series_indices != NO_SERIES_INDEX)),
            update.late_rows[~self.is_deferred[update.late_rows]],
            is_evaluated,
            moments,
        )

    def truncate_empty_windows(self, empty_windows: EmptyWindows, rows: RowBatch) -> EmptyWindows:
        """Return the `empty_windows` that do not follow the firing row of their series."""
        limits_ns = np.full(rows.series_indices.max() + 1, _MAX_INTEGER)
        limits_ns[rows.series_indices[self.firing_rows]] = rows.event_times_ns[self.firing_rows]
        is_kept = empty_windows.event_times_ns <= limits_ns[empty_windows.series_indices]
        return tables.take_rows(empty_windows, np.flatnonzero(is_kept))


class WindowBackup:
    """A copy of the tumbling windows of some series, from before an update."""

    def __init__(self, window: TumblingWindow, series_indices: Ints) -> None:
        self._window, self._series_indices, pool = window, series_indices, window.linked_lists
        bounds = (np.full(len(series_indices), key) for key in (_MIN_INTEGER, _MAX_INTEGER))
        nodes, _ = pool.find_nodes_in_range(series_indices, *bounds)
        self._node_series, self._keys = pool.links.series_index[nodes], pool.links.key[nodes]
        self._panes = tables.take_rows(pool.content, nodes)
        self._state = tables.take_rows(window.series_state, series_indices)

    def repeat_update(self, rows: RowBatch, cutoff: AlertCutoff) -> None:
        """Restore the series of `cutoff`, and add their `rows` that are not deferred."""
        window, pool = self._window, self._window.linked_lists
        series_indices = rows.series_indices[cutoff.firing_rows]
        pool.evict_nodes_before(series_indices, np.full(len(series_indices), _MAX_INTEGER))
        selected = np.flatnonzero(np.isin(self._node_series, series_indices))
        nodes = pool.get_or_insert_nodes(self._node_series[selected], self._keys[selected])
        _copy_rows(self._panes, selected, pool.content, nodes)
        selected = np.flatnonzero(np.isin(self._series_indices, series_indices))
        _copy_rows(self._state, selected, window.series_state, self._series_indices[selected])
        is_repeated = np.isin(rows.series_indices, series_indices) & ~cutoff.is_deferred
        window.update(rows.select_rows(np.flatnonzero(is_repeated)), None)


def _copy_rows(source: Any, source_rows: Ints, target: Any, target_rows: Ints) -> None:
    columns = zip(tables.iter_columns(source), tables.iter_columns(target), strict=True)
    for (_, source_column), (_, target_column) in columns:
        target_column[target_rows] = source_column[source_rows]
