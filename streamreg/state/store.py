"""The in-memory state of every model and series."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.errors import UsageError
from streamreg.core.hashing import hash_keys
from streamreg.state.codec import CorruptStateError, StatePage
from streamreg.state.series_index import SeriesIndex
from streamreg.state.setting_changes import narrow_change
from streamreg.state.tables import ModelTables, StoredRows


class SeriesDeletion(NamedTuple):
    """The series that one model has deleted."""

    model: str
    series_indices: Ints
    names: list[str]
    freed_indices: Ints  # those that no other model has, and that new series may now take


class SeriesStateStore:
    """Holds the tables of every model, in which a series has the same index throughout."""

    def __init__(
        self,
        series_index: SeriesIndex,
        models: Mapping[str, ModelTables],
        side_stores: Sequence[SeriesStateStore] = (),
    ) -> None:
        """`side_stores` are committed with this one. They have other model names and indices."""
        self.series_index, self.models, self.side_stores = series_index, models, side_stores
        # Of a side store, whose deletions are no output. The changelog writer empties this.
        self.unwritten_deletions: list[SeriesDeletion] = []

    def get_or_insert(
        self, names: BinaryArray, hashes: Ints, is_selected: Mask, limit: int = 2**62
    ) -> Ints:
        """Return the index of each selected name, as `SeriesIndex` does, and allocate its state."""
        series_indices = self.series_index.get_or_insert(names, hashes, is_selected, limit)
        for model in self.models.values():
            for table in model.by_name.values():
                table.ensure_capacity(self.series_index.index_limit)
        return series_indices

    def load_snapshot(
        self, pages: Iterable[StatePage], skipped_prefixes: tuple[str, ...] = ()
    ) -> Iterator[tuple[StatePage, Ints | None]]:
        """Load the live pages of some shards, and yield each with the result of `load_page`.

        A deletion is applied, and yields its series indices. The state is consistent only once
        the iterator is exhausted: a patch may outlive the copy that it applied to.
        """
        deleted_indices = [np.zeros(0, np.int64)]
        for page in pages:
            if page.is_deletion and page.model in self.models:
                # An index is not freed yet, since another model may have loaded only its nodes.
                deleted_indices.append(self.find_page_series(page))
                self.models[page.model].delete_series(deleted_indices[-1])
                yield page, deleted_indices[-1]
            else:
                yield page, self.load_page(page, skipped_prefixes)
        self._free_unused_indices(np.unique(np.concatenate(deleted_indices)))
        for model in self.models.values():
            model.evict_stale_nodes(np.arange(self.series_index.index_limit))

    def find_page_series(self, page: StatePage) -> Ints:
        """Return the indices of the series that `page` names, without those that do not exist."""
        return self.series_index.find_indices(decode_page_names(page))

    def load_page(self, page: StatePage, skipped_prefixes: tuple[str, ...] = ()) -> Ints | None:
        """Load `page` and return the rows that it filled, or None if its table is not configured.

        Columns whose names start with one of `skipped_prefixes` are left out.
        `ModelTables.evict_stale_nodes` must follow. Raises UsageError if the page was written with
        other state-defining settings, and CorruptStateError if it does not match the schema.
        """
        if (model := self.models.get(page.model)) is None:
            return None
        _validate_settings(page, model.state_defining_settings)
        if page.table_name not in model.by_name:
            return None
        try:
            names, columns = page.unpack_names(), page.unpack_columns()
            series_indices = self.get_or_insert(names, hash_keys(names), np.ones(names.size, bool))
            arrays = {
                name: array
                for name, array in columns.arrays.items()
                if not name.startswith(skipped_prefixes)
            }
            masks = columns.masks if page.is_patch else None
            stored = StoredRows(arrays, page.component_versions or {}, masks)
            return model.load_rows(page.table_name, series_indices, stored)
        except (KeyError, TypeError, ValueError) as error:
            raise CorruptStateError(f"in the record {page.key!r}, {error}") from None

    def delete_series(
        self, model: str, series_indices: Ints, reserved_indices: Ints | tuple[()] = ()
    ) -> SeriesDeletion:
        """Delete these distinct series from `model`, and free each index that no model then has.

        `reserved_indices`, those of the rows that the caller holds, are not freed. Pass the result
        to the changelog writer.
        """
        names = self.series_index.decode_names(series_indices)
        self.models[model].delete_series(series_indices)
        unreserved_indices = series_indices[~np.isin(series_indices, reserved_indices)]
        freed_indices = self._free_unused_indices(unreserved_indices)
        return SeriesDeletion(model, series_indices, names, freed_indices)

    def _free_unused_indices(self, series_indices: Ints) -> Ints:
        is_used = [each.series.is_present[series_indices] for each in self.models.values()]
        freed_indices: Ints = series_indices[~np.any(is_used, axis=0)]
        if len(freed_indices):
            self.series_index.delete_series(freed_indices)
        return freed_indices


def decode_page_names(page: StatePage) -> list[str]:
    """Return the series name of each row of `page`."""
    return [name.decode() for name in page.unpack_names().to_list()]


def _validate_settings(page: StatePage, settings: Mapping[str, str]) -> None:
    for setting, value in settings.items():
        if (stored_value := page.state_defining_settings.get(setting, "")) != value:
            name, stored_value, new_value = narrow_change(setting, stored_value, value)
            raise UsageError(
                f"the stored state of model {page.model!r} was learned with {name} = "
                f"{stored_value!r}, not {new_value!r}. Put the setting back, run `streamreg reset "
                f"--model {shlex.quote(page.model)}` to start the model from now, or give the "
                "service a new name to learn from history"
            )
