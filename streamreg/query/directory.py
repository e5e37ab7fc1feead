"""The names of all committed series, and the store that has the state of each."""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints
from streamreg.core.hashing import hash_keys
from streamreg.pipeline.specs import PipelineSpec
from streamreg.query.committed_reader import CommittedReader
from streamreg.query.locks import BigReaderLock
from streamreg.query.store_view import SeriesUpdate, StoreView
from streamreg.state.series_index import SeriesIndex
from streamreg.stats.moments import NO_SERIES_INDEX


class SeriesCounts(NamedTuple):
    """The number of a model's series that have a fit, and of those for which each rule fires."""

    series_count: int
    firing_counts: dict[str, int]


# Called under the replica's lock, with a model and the ascending indices of some of its series.
type Listener = Callable[[SeriesDirectory, str, Ints], None]


class SeriesDirectory:
    """Gives each series an index that outlasts rebalances. Callers hold the replica's lock."""

    def __init__(self, spec: PipelineSpec, lock: BigReaderLock) -> None:
        self.series_index = SeriesIndex()
        self.views: list[StoreView | None] = []  # by shard; None while no store has it
        find_views = functools.partial(_find_views, self.series_index, self.views)
        self.readers = {
            name: CommittedReader(model, self.series_index, find_views, lock)
            for name, model in spec.models.items()
        }
        self.update_listeners: list[Listener] = []  # called after series change
        # Called before series are deleted, and when they restart.
        self.deletion_listeners: list[Listener] = []

    def count_series(self) -> dict[str, SeriesCounts]:
        return {
            model: SeriesCounts(
                int(np.count_nonzero(reader.has_observations)), reader.count_firing_by_rule()
            )
            for model, reader in self.readers.items()
        }

    def count_shard_series(self, shards: Collection[int]) -> int:
        """Return the number of series in these shards, to within the freed indices."""
        return len(self._list_shard_series(shards))

    def estimate_row_intervals(self, model: str, series_indices: Ints) -> Floats:
        """Return the usual nanoseconds between each series' rows, or 0 if that is unknown."""
        store_indices = self.readers[model].entries.store_index[series_indices]
        intervals_ns = np.zeros(len(series_indices))
        for view, positions in _find_views(self.series_index, self.views, series_indices).items():
            intervals_ns[positions] = view.estimate_row_intervals(model, store_indices[positions])
        return intervals_ns

    def split_updates(
        self, updates: Iterable[SeriesUpdate]
    ) -> tuple[list[SeriesUpdate], dict[str, Ints]]:
        """Return the parts of `updates` that change an entry, and the other series by model.

        There must be one update for a model at most. It only reads the directory.
        """
        changes, unchanged = [], {}
        for model, names, new_entries in updates:
            series_indices = self.series_index.get_or_insert(
                names, hash_keys(names), new_entries.is_present, limit=0
            )
            is_changed = series_indices == NO_SERIES_INDEX
            if not is_changed.all():
                entries = tables.take_rows(self.readers[model].entries, series_indices)
                for column, new_column in zip(entries, new_entries, strict=True):
                    is_changed |= (column != new_column).any(axis=tuple(range(1, column.ndim)))
            unchanged[model] = series_indices[~is_changed]
            if len(rows := np.flatnonzero(is_changed)):
                changed_entries = tables.take_rows(new_entries, rows)
                changes.append(SeriesUpdate(model, names.take(rows), changed_entries))
        return changes, unchanged

    def apply_updates(
        self, updates: Iterable[SeriesUpdate], unchanged: dict[str, Ints] | None = None
    ) -> None:
        """Store the entries of series whose state has changed, and then call the listeners.

        `unchanged` has, by model, further such series whose entries are current.
        """
        self._notify_updates(self._store_updates(updates, unchanged or {}))

    def delete_series(self, model: str, names: list[str]) -> None:
        self._delete_entries(model, np.unique(self.series_index.find_indices(names)))

    def replace_shards(
        self, shards: Collection[int], view: StoreView, updates: Iterable[SeriesUpdate]
    ) -> None:
        """Read `shards` from `view`, whose every series is in `updates`."""
        for shard in shards:
            self.views[shard] = view
        updated = self._store_updates(updates, {})
        for model in self.readers:
            is_kept = np.zeros(self.series_index.index_limit, np.bool_)
            is_kept[updated.get(model, [])] = True
            series_indices = self._list_shard_series(shards)
            self._delete_entries(model, series_indices[~is_kept[series_indices]])
        self._notify_updates(updated)

    def _store_updates(
        self, updates: Iterable[SeriesUpdate], unchanged: dict[str, Ints]
    ) -> dict[str, Ints]:
        """Return each model's updated series and those of `unchanged`, ascending."""
        parts = {model: [series_indices] for model, series_indices in unchanged.items()}
        for model, names, new_entries in updates:
            series_indices = self.series_index.get_or_insert(
                names, hash_keys(names), new_entries.is_present
            )
            for reader in self.readers.values():
                reader.entries = tables.ensure_capacity(
                    reader.entries, self.series_index.index_limit
                )
            entries = self.readers[model].entries
            is_restarted = new_entries.restart_count > entries.restart_count[series_indices]
            self._notify_deletion(model, np.sort(series_indices[is_restarted]))
            for column, values in zip(entries, new_entries, strict=True):
                column[series_indices] = values
            parts.setdefault(model, []).append(series_indices)
        return {model: np.sort(np.concatenate(indices)) for model, indices in parts.items()}

    def _delete_entries(self, model: str, series_indices: Ints) -> None:
        entries = self.readers[model].entries
        series_indices = series_indices[entries.is_present[series_indices]]
        if not len(series_indices):
            return
        self._notify_deletion(model, series_indices)
        tables.clear_rows(entries, series_indices)
        is_used = [each.entries.is_present[series_indices] for each in self.readers.values()]
        self.series_index.delete_series(series_indices[~np.any(is_used, axis=0)])

    def _list_shard_series(self, shards: Collection[int]) -> Ints:
        series_indices = np.arange(self.series_index.index_limit)
        is_selected = np.zeros(len(self.views), np.bool_)
        is_selected[list(shards)] = True
        return np.flatnonzero(
            is_selected[self.series_index.get_shards(series_indices, len(self.views))]
        )

    def _notify_deletion(self, model: str, series_indices: Ints) -> None:
        for listener in self.deletion_listeners if len(series_indices) else ():
            listener(self, model, series_indices)

    def _notify_updates(self, indices_by_model: dict[str, Ints]) -> None:
        for listener in self.update_listeners:
            for model, series_indices in indices_by_model.items():
                listener(self, model, series_indices)


def _find_views(
    series_index: SeriesIndex, views: list[StoreView | None], series_indices: Ints
) -> dict[StoreView, Ints]:
    if (only_view := views[0]) and views.count(only_view) == len(views) and len(series_indices):
        return {only_view: np.arange(len(series_indices))}
    shards = series_index.get_shards(series_indices, len(views))
    positions_by_view = {
        view: np.flatnonzero(np.array([each is view for each in views])[shards])
        for view in dict.fromkeys(views)
        if view
    }
    return {view: positions for view, positions in positions_by_view.items() if len(positions)}
