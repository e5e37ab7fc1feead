"""Scores rows against a window from which rows expire: sliding, tumbling or of a row count.

The kernel repeats the window's update on a copy of each series' queue, whose items are panes or
rows. It copies only the recent items if the cache has the sums of the others. The size of the
queue's front is stored, so the order of the merges, and with it the rounding, depends neither on
batching nor on the cache.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.scoring.job import ScoringJob, record_score
from streamreg.pipeline.scoring.queue_cache import (
    CacheArrays,
    QueueCache,
    drop_suffixes,
    load_sums,
    replace_suffixes,
    store_back,
)
from streamreg.pipeline.scoring.two_stacks import (
    FIRST_SUFFIX,
    RECENT_ITEM_COUNT,
    TOTAL,
    Queue,
    Stacks,
    has_panes,
    insert_item,
    invalidate_stacks,
    merge_newest_item,
    merge_older_items,
)
from streamreg.stats.moments import NO_SERIES_INDEX, Moments, add_point, allocate_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.scores import compute_score
from streamreg.windows.count import CountWindow
from streamreg.windows.panes import PaneWindow
from streamreg.windows.tumbling import TumblingWindow

_MIN_KEY, _MAX_KEY = np.iinfo(np.int64).min, np.iinfo(np.int64).max
_MAX_GROUP_BYTES = 8 * 2**20  # of the items that are copied at once, and of a batch's suffixes
_CACHE_FRACTION = 1 / 8  # the bytes of a series' cached suffixes over those of its copied items


class _QueueState(NamedTuple):
    front_count: Ints  # While it is 0, as after a restart, the series' cache entry is not used.


class _Rows(NamedTuple):
    """The rows of a job that have a series."""

    order: Ints  # by series
    keys: Ints  # by row
    current_keys: Ints  # by row: the key to which it advances the window


class _Group(NamedTuple):
    """Series that have rows in a job."""

    series_indices: Ints
    row_starts: Ints  # in `_Rows.order`
    row_counts: Ints
    suffix_counts: Ints  # to load from the cache, or 0 to copy the whole window


class _Items(NamedTuple):
    """The copied items of a group, by series and then by key. An item's index is its slot."""

    counts: Ints  # by series of the group
    current_keys: Ints  # likewise: the greatest key in the window
    keys: Ints
    panes: Moments  # with spare slots for new panes
    points: Floats  # the stored rows and then the job's


class QueueScorer:
    """Reads `window`, which has `length` panes or rows."""

    def __init__(
        self, window: PaneWindow | CountWindow, length: int, lateness_ns: int, variable_count: int
    ) -> None:
        self._window, self._length, self._variable_count = window, length, variable_count
        self._lateness_ns = lateness_ns
        self.series_state = _QueueState(np.zeros(0, np.int64))
        self._accumulator_bytes = tables.get_row_bytes(allocate_moments(0, variable_count))
        is_pane = isinstance(window, PaneWindow)
        self._item_bytes = self._accumulator_bytes if is_pane else 16 * variable_count
        cache_bytes = int(_CACHE_FRACTION * length * self._item_bytes)
        self.cache = QueueCache(variable_count, cache_bytes // self._accumulator_bytes)

    def score_rows(self, job: ScoringJob, series_indices: Ints) -> None:
        """Run `job`, whose series are all among the distinct `series_indices`."""
        window, batch, variable_count = self._window, job.rows, self._variable_count
        series_count = int(series_indices.max()) + 1
        self.cache.ensure_capacity(series_count)
        rows = self._sort_rows(batch, series_count)
        for group in self._iter_groups(batch, rows):
            max_row_count = int(group.row_counts.max())
            if isinstance(window, PaneWindow):
                items = self._copy_panes(window, group, max_row_count)
            else:
                items = self._copy_rows(window, group, batch.values)
            item_counts, new_suffix_count = items.counts + group.row_counts, 0
            if suffix_count := int(group.suffix_counts.max()):
                item_counts += self.cache.entries.checkpoint_end[group.series_indices]
            else:
                new_suffix_counts = item_counts.clip(max=self.cache.max_suffix_count)
                new_suffix_count = int(new_suffix_counts.sum())
                suffix_count = min(max_row_count, _MAX_GROUP_BYTES // self._accumulator_bytes) + 1
                suffix_count += int(new_suffix_counts.max())
            keys, slots = np.empty((2, item_counts.max()), np.int64)
            sums = allocate_moments(FIRST_SUFFIX + suffix_count, variable_count)
            point, deviation = np.empty((2, variable_count, 2))
            _score_rows(
                job,
                rows,
                group,
                items,
                self._length,
                self.series_state.front_count,
                self.cache.open_arrays(new_suffix_count),
                Queue(keys, slots, items.panes, items.points, sums, point, deviation),
            )

    def _sort_rows(self, batch: RowBatch, series_count: int) -> _Rows:
        window, order = self._window, np.flatnonzero(batch.series_indices != NO_SERIES_INDEX)
        # NumPy sorts narrow integers in linear time.
        narrow_indices = batch.series_indices[order].astype(np.min_scalar_type(series_count))
        keys = current_keys = np.minimum(batch.event_times_ns, batch.stream_times_ns)
        if isinstance(window, PaneWindow):
            keys, current_keys = window.get_panes(batch.event_times_ns), window.get_panes(keys)
        if isinstance(window, TumblingWindow):
            # A row that bypassed a reorder buffer may be late even for the newest pane.
            keys[keys < window.get_panes(batch.stream_times_ns - self._lateness_ns)] = _MIN_KEY
        return _Rows(order[narrow_indices.argsort(kind="stable")], keys, current_keys)

    def _iter_groups(self, batch: RowBatch, rows: _Rows) -> Iterator[_Group]:
        """Yield groups whose items fit in `_MAX_GROUP_BYTES`. All or none of one use the cache."""
        sorted_indices = batch.series_indices[rows.order]
        starts = np.flatnonzero(np.diff(sorted_indices, prepend=NO_SERIES_INDEX))
        series_indices, counts = sorted_indices[starts], np.diff(starts, append=len(rows.order))
        suffix_counts = self._count_needed_suffixes(rows, series_indices, starts, counts)
        series = _Group(series_indices, starts, counts, suffix_counts)
        for members, item_count in (
            (np.flatnonzero(suffix_counts), RECENT_ITEM_COUNT),
            (np.flatnonzero(suffix_counts == 0), self._length),
        ):
            group_size = max(_MAX_GROUP_BYTES // (item_count * self._item_bytes), 1)
            for start in range(0, len(members), group_size):
                yield tables.take_rows(series, members[start : start + group_size])

    def _count_needed_suffixes(
        self, rows: _Rows, series_indices: Ints, row_starts: Ints, row_counts: Ints
    ) -> Ints:
        """Return how many cached suffixes each series may need, or 0 if the cache is not enough."""
        window, entries = self._window, self.cache.entries
        if isinstance(window, PaneWindow):
            last_panes = np.maximum.reduceat(rows.current_keys[rows.order], row_starts)
            expired = self.cache.count_expired_panes(series_indices, last_panes - self._length)
        else:
            item_counts = window.count_window_rows(series_indices) + row_counts
            expired = (item_counts - self._length).clip(min=0)
        min_keys = np.minimum.reduceat(rows.keys[rows.order], row_starts)
        is_cached = (
            (self.series_state.front_count[series_indices] > 0)
            & (expired < entries.suffix_count[series_indices])
            & (min_keys >= entries.recent_keys[series_indices, 0])
        )
        return np.where(is_cached, expired + 1, 0)

    def _copy_panes(self, window: PaneWindow, group: _Group, spare_count: int) -> _Items:
        state, pool, series_indices = window.series_state, window.linked_lists, group.series_indices
        current_keys = state.current_pane[series_indices]
        first_keys = current_keys - self._length + 1
        if group.suffix_counts.any():
            first_keys = self.cache.entries.recent_keys[series_indices, 0]
        nodes, owners = pool.find_nodes_in_range(
            series_indices, first_keys, np.full(len(current_keys), _MAX_KEY)
        )
        slots = np.concatenate([nodes, np.zeros(spare_count, np.int64)])
        return _Items(
            np.bincount(owners, minlength=len(series_indices)),
            np.where(state.is_started[series_indices], current_keys, _MIN_KEY),
            pool.links.key[nodes],
            tables.take_rows(pool.content.accumulators.rows.moments, slots),
            np.zeros((self._variable_count, 0, 2)),
        )

    def _copy_rows(self, window: CountWindow, group: _Group, values: Floats) -> _Items:
        series_indices, entries = group.series_indices, self.cache.entries
        if group.suffix_counts.any():  # The window may not have its recent rows in order.
            counts = entries.recent_count[series_indices]
            is_used = np.arange(RECENT_ITEM_COUNT) < counts[:, None]
            keys = [entries.recent_keys[series_indices][is_used]]
            points = [entries.recent_points[series_indices][is_used].swapaxes(0, 1)]
        else:
            counts = window.count_window_rows(series_indices)
            parts = list(window.iter_window_rows(series_indices))
            keys, points = [part.event_times_ns for part in parts], [part.values for part in parts]
        return _Items(
            counts,
            np.full(len(series_indices), _MAX_KEY),
            np.concatenate([series_indices[:0], *keys]),
            allocate_moments(0, self._variable_count),
            np.ascontiguousarray(np.concatenate([*points, values], axis=1)),
        )


@kernel
def _score_rows(
    job: ScoringJob,
    rows: _Rows,
    group: _Group,
    items: _Items,
    length: int,
    front_counts: Ints,
    cache: CacheArrays,
    queue: Queue,
) -> None:
    """Score and enqueue the rows of each series of `group`."""
    keys, sums, scratch = queue.keys, queue.sums, job.scratch
    variable_count, first_slot = len(scratch.point), 0
    for member, series_index in enumerate(group.series_indices):
        suffix_count, current_key = group.suffix_counts[member], items.current_keys[member]
        start = cache.entries.checkpoint_end[series_index] if suffix_count else 0
        tail = loaded_end = start + items.counts[member]
        for position in range(start, tail):
            slot = first_slot + position - start
            keys[position], queue.slots[position] = items.keys[slot], slot
        first_slot += items.counts[member]
        # The window is from `head` to `stop`. Later items are ahead of the stream time.
        head, stop = 0, _advance_past(keys, start, tail, current_key)
        split = min(front_counts[series_index], max(stop - 1, 0))
        stacks = Stacks(split, split, split, 0, 0)
        if suffix_count:
            stacks = load_sums(cache, series_index, suffix_count, split, queue)

        has_older_changed = True
        for row in rows.order[group.row_starts[member] :][: group.row_counts[member]]:
            if has_older_changed:
                stacks, has_older_changed = merge_older_items(queue, stacks, head, stop), False
            merge_newest_item(queue, head, stop)
            dd.load_row(scratch.point, job.rows.values, row, variable_count)
            score = compute_score(sums, TOTAL, job.has_intercept, scratch, variable_count)
            if not record_score(job, row, score, sums, TOTAL):
                continue

            key, position = rows.keys[row], tail
            while position > head and keys[position - 1] > key:
                position -= 1
            is_new = not (has_panes(queue) and position > head and keys[position - 1] == key)
            if is_new:
                slot = len(items.keys) + (tail - loaded_end if has_panes(queue) else row)
                insert_item(queue, position, tail, key, slot)
                tail += 1
            else:
                position -= 1
            if has_panes(queue):
                slot = queue.slots[position]
                add_point(queue.panes, slot, scratch.point, 1.0, scratch.vector, variable_count)
            stacks = invalidate_stacks(stacks, position, is_new)

            previous_bounds, current_key = (head, stop), max(current_key, rows.current_keys[row])
            stop = _advance_past(keys, stop, tail, current_key)
            if has_panes(queue):
                head = _advance_past(keys, head, tail, current_key - length)
            else:
                head = max(head, tail - length)
            has_older_changed = is_new or position < stop - 1 or (head, stop) != previous_bounds

        front_counts[series_index] = max(stacks.split - head, 0)
        if suffix_count:
            drop_suffixes(cache, series_index, head)
        else:
            replace_suffixes(cache, series_index, queue, stacks, head)
        if cache.entries.suffix_count[series_index]:
            store_back(cache, series_index, queue, stacks, head, stop)


@helper
def _advance_past(keys: Ints, position: int, tail: int, key: int) -> int:
    """Return the first position from `position` on whose key is greater than `key`, or `tail`."""
    while position < tail and keys[position] <= key:
        position += 1
    return position
