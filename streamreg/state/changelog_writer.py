"""Turns the changes of a state store into records for its compacted changelog topic."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.errors import UsageError
from streamreg.core.hashing import hash_keys
from streamreg.state import codec
from streamreg.state.change_tracker import ChangeTracker
from streamreg.state.codec import FIRST_PAGE_NUMBER, ShardCheckpoint, StatePage, StateRecord
from streamreg.state.page_allocator import PageAllocator, PageAssignment
from streamreg.state.store import SeriesDeletion, SeriesStateStore

MAX_ROW_BYTES = 2_050_000  # The state topic's max.message.bytes is 2 MiB.


class PageWrite(NamedTuple):
    """A page that `ChangelogWriter.build_record` has yet to copy from the store."""

    model: str
    assignment: PageAssignment
    deleted_names: BinaryArray | None = None


class ChangelogChanges(NamedTuple):
    """What one commit must write, in this order: `appended_records`, then `page_writes`."""

    page_writes: list[PageWrite]
    estimated_bytes: int  # of the whole rows in `page_writes`, before compression
    page_counts: list[int]  # by shard, once it is committed
    next_page_numbers: list[int]  # likewise
    appended_records: list[StateRecord]  # from `append_unused_page`

    def update_checkpoint(self, checkpoint: ShardCheckpoint) -> ShardCheckpoint:
        """Return a shard's last `checkpoint` with the pages of this commit."""
        return msgspec.structs.replace(
            checkpoint,
            page_count=self.page_counts[checkpoint.shard],
            next_page_number=self.next_page_numbers[checkpoint.shard],
        )


class ChangelogWriter:
    """Keeps the inventory of stored pages, and writes only what has changed."""

    def __init__(self, store: SeriesStateStore, shard_count: int) -> None:
        self._store, self._shard_count = store, shard_count
        self._next_numbers = np.full(shard_count, FIRST_PAGE_NUMBER)
        self._trackers: dict[str, dict[str, ChangeTracker]] = {}  # by model and table
        self._allocators: dict[str, PageAllocator] = {}
        self._stores = {name: each for each in (store, *store.side_stores) for name in each.models}
        self._tables = {name: each.models[name] for name, each in self._stores.items()}
        for model, model_tables in self._tables.items():
            row_bytes = max(table.row_bytes for table in model_tables.by_name.values())
            if row_bytes > MAX_ROW_BYTES:
                raise UsageError(
                    f"model {model!r} would store {row_bytes:,} bytes for each series, and "
                    f"the limit is {MAX_ROW_BYTES:,}; give it fewer terms or alerts"
                )
            trackers = {name: ChangeTracker(model_tables, name) for name in model_tables.by_name}
            model_tables.capture_listeners += [each.capture_rows for each in trackers.values()]
            self._trackers[model] = trackers
            self._allocators[model] = PageAllocator(
                model_tables.by_name, self._stores[model].series_index, self._next_numbers
            )
        # Pages of a model or table that is no longer configured stay in the topic as they are.
        self._unused_page_counts = np.zeros(shard_count, np.int64)
        self._appended_records: list[StateRecord] = []

    @property
    def dirty_bytes(self) -> int:
        return sum(
            int(np.count_nonzero(table.is_dirty)) * table.row_bytes
            for model in self._tables.values()
            for table in model.by_name.values()
        )

    def restore_pages(self, pages: Iterable[StatePage]) -> None:
        """Load into the store the live pages of some shards, each shard's in the order written."""
        for page, rows in self._load_pages(pages):
            self.skip_page_numbers(page.shard, page.number + 1)
            if rows is None:
                self._unused_page_counts[page.shard] += 1
                continue
            self._allocators[page.model].record_restored(page, rows)
            if not page.is_deletion:
                tracker = self._trackers[page.model][page.table_name]
                tracker.record_restored(rows, page.layout_hash, page.is_patch)
        for trackers in self._trackers.values():
            for tracker in trackers.values():
                tracker.finish_restore()

    def skip_page_numbers(self, shard: int, min_number: int) -> None:
        """Give the later pages of `shard` numbers of at least `min_number`."""
        self._next_numbers[shard] = max(self._next_numbers[shard], min_number)

    def append_unused_page(self, page: StatePage) -> None:
        """Add to the next commit a patch of a model that is not configured, and number it."""
        page = msgspec.structs.replace(page, number=self._next_numbers.item(page.shard))
        self._next_numbers[page.shard] += 1
        self._unused_page_counts[page.shard] += 1
        self._appended_records.append(StateRecord(page.shard, page.key, page))

    def collect_changes(self, deletions: Sequence[SeriesDeletion] = ()) -> ChangelogChanges:
        """Return what has changed since the last call, and from now on treat it as committed.

        `deletions` are all that the store has made since then. They are written first, so the
        same commit may create a deleted series again.
        """
        page_writes, row_writes, estimated_bytes = [], [], 0
        for store in self._store.side_stores:
            deletions, store.unwritten_deletions = [*deletions, *store.unwritten_deletions], []
        deletions_by_model = {
            model: [each for each in deletions if each.model == model] for model in self._trackers
        }
        for model, model_deletions in deletions_by_model.items():
            page_writes += self._assign_deletions(model, model_deletions)
        for model, model_deletions in deletions_by_model.items():
            deleted_indices = np.concatenate(
                [np.zeros(0, np.int64), *(each.series_indices for each in model_deletions)]
            )
            patchable = {
                name: tracker.take_patchable_rows(deleted_indices)
                for name, tracker in self._trackers[model].items()
            }
            for assignment in self._allocators[model].assign_dirty_rows(patchable):
                row_writes.append(PageWrite(model, assignment))
                if assignment.rows is not None and assignment.image_slots is None:
                    table = self._tables[model].by_name[assignment.table_name]
                    estimated_bytes += len(assignment.rows) * table.row_bytes
        page_counts = self._unused_page_counts.copy()
        for allocator in self._allocators.values():
            page_counts += allocator.count_pages()
        appended_records, self._appended_records = self._appended_records, []
        return ChangelogChanges(
            page_writes + row_writes,
            estimated_bytes,
            page_counts.tolist(),
            self._next_numbers.tolist(),
            appended_records,
        )

    def build_record(self, page_write: PageWrite) -> StateRecord:
        """Copy one page. The store must not have changed since `collect_changes`."""
        model, (table_name, shard, number, page_id, rows, image_slots), names = page_write
        if rows is None:
            return StateRecord(shard, codec.format_page_key(model, table_name, shard, number), None)
        model_tables = self._tables[model]
        position = shard, self._shard_count, number
        page = StatePage(model, table_name, *position, model_tables.state_defining_settings, {})
        if names is None:
            tracker = self._trackers[model][table_name]
            page.component_versions = tracker.component_versions or msgspec.UNSET
            page.layout_hash, page.is_patch = tracker.layout_hash, image_slots is not None
            rows, page.cells = tracker.pack_rows(rows, image_slots)
            series_indices = model_tables.by_name[table_name].get_series_indices(rows)
            names = self._stores[model].series_index.get_names(series_indices)
        page.arrays = codec.pack_names(names)
        self._allocators[model].record_size(page_id, page.size_bytes)
        return StateRecord(shard, page.key, page)

    def _load_pages(self, pages: Iterable[StatePage]) -> Iterator[tuple[StatePage, Ints | None]]:
        """Load the main store's pages as they come, and then those of each side store."""
        side_pages: dict[SeriesStateStore, list[StatePage]] = {
            store: [] for store in self._store.side_stores
        }

        def iter_main_pages() -> Iterator[StatePage]:
            for page in pages:
                if (store := self._stores.get(page.model)) in side_pages:
                    side_pages[store].append(page)
                else:
                    yield page

        yield from self._store.load_snapshot(iter_main_pages())
        for store, store_pages in side_pages.items():
            yield from store.load_snapshot(store_pages)

    def _assign_deletions(self, model: str, deletions: Sequence[SeriesDeletion]) -> list[PageWrite]:
        if not deletions:
            return []
        unique_names = dict.fromkeys(name.encode() for each in deletions for name in each.names)
        names = binary_arrays.from_list(list(unique_names))
        shards = hash_keys(names) % self._shard_count
        return [
            PageWrite(model, assignment, names.take(assignment.rows))
            for assignment in self._allocators[model].assign_deletions(shards, names.lengths)
            if assignment.rows is not None
        ]
