"""A store that follows other instances' shards of the state topic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.specs import PipelineSpec
from streamreg.query.store_view import SeriesUpdate, StoreView, build_update
from streamreg.state.codec import StatePage
from streamreg.state.schema.pipeline import REORDER_BUFFER
from streamreg.state.schema.pooling import SOURCE_TABLES
from streamreg.state.schema.restored_rows import TOPIC_PREFIX
from streamreg.state.schema.screening import (
    ELAPSED_TIMES,
    HELD_MESSAGE_TABLE,
    HELD_ROW_QUEUE,
    HELD_ROW_TABLE,
    RECENT_ROWS,
    declare_value_ranges,
)
from streamreg.state.tables import SERIES_TABLE

# The stored columns and tables that only updates read.
_SKIPPED_COLUMN_PREFIXES = (
    RECENT_ROWS.prefix,
    ELAPSED_TIMES.prefix,
    HELD_ROW_QUEUE.prefix,
    declare_value_ranges(0).prefix,
    TOPIC_PREFIX,
)
_SKIPPED_TABLES = (REORDER_BUFFER, HELD_ROW_TABLE, HELD_MESSAGE_TABLE, *SOURCE_TABLES)


class ShardReplica:
    """The part of some shards' committed state that queries read. It is not thread-safe."""

    def __init__(self, spec: PipelineSpec) -> None:
        self.processor = StreamProcessor(spec)
        self.view, self._store = StoreView(self.processor, as_of_ns=None), self.processor.store
        self._loaded_indices: defaultdict[str, list[Ints]] = defaultdict(list)  # by model

    @property
    def has_multi_page_series(self) -> bool:
        """Whether the state that a query reads for one series may be in several pages."""
        models = self._store.models.values()
        return any(model.by_name.keys() - {SERIES_TABLE, *_SKIPPED_TABLES} for model in models)

    def load_snapshot(self, pages: Iterable[StatePage]) -> None:
        """Load the live pages of some shards into the empty store."""
        used_pages = (page for page in pages if page.table_name not in _SKIPPED_TABLES)
        for _ in self._store.load_snapshot(used_pages, _SKIPPED_COLUMN_PREFIXES):
            pass

    def load_page(self, page: StatePage) -> None:
        """Load a later `page`, unless queries do not use it. `finish_load` must follow."""
        if page.table_name in _SKIPPED_TABLES:
            return
        if (rows := self._store.load_page(page, _SKIPPED_COLUMN_PREFIXES)) is not None:
            table = self._store.models[page.model].by_name[page.table_name]
            self._loaded_indices[page.model].append(table.get_series_indices(rows))

    def finish_load(self) -> Iterator[SeriesUpdate]:
        """Evict stale list nodes now, and return the entries of the loaded series lazily."""
        indices_by_model = {}
        for model, parts in self._loaded_indices.items():
            # np.unique hashes, which is far slower for series indices.
            indices = np.sort(np.concatenate(parts))
            indices_by_model[model] = indices.compress(np.diff(indices, prepend=-1) != 0)
            self._store.models[model].evict_stale_nodes(indices_by_model[model])
        self._loaded_indices.clear()
        return (build_update(self.processor, *item) for item in indices_by_model.items())

    def delete_series(self, model: str, names: list[str]) -> None:
        self._store.delete_series(model, np.unique(self._store.series_index.find_indices(names)))
