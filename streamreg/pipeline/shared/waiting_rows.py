"""The rows that wait for shared readings, in a queue for each series."""

from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.core.jit import kernel
from streamreg.pipeline.scoring.row_tags import SCORED, add_tags, read_tags
from streamreg.state.linked_lists import (
    LinkedListPool,
    ListEndpoints,
    NodeLinks,
    find_floor_node,
    get_or_insert_node,
    is_pool_full,
)
from streamreg.state.schema import shared as schemas
from streamreg.state.schema.shared import WAITING_ROWS_PER_CHUNK
from streamreg.state.tables import ListStateTable, StateGroup
from streamreg.stats.row_batch import RowBatch

_TRIMMED_FRACTION = 0.75  # of the limit, so that full queues are not read for every batch
_MAX_RETAINED_FRACTION = 0.1  # of the limit
_COUNTED_BIT = np.uint8(0x80)  # of a stored row's tags


class _QueueState(NamedTuple):
    """By series index. A row's position is its number among all that have waited."""

    first_retained: Ints  # The rows from here to `first` have been released, but may be again.
    first: Ints
    end: Ints


class _Chunks(NamedTuple):
    """Each has a row for each of WAITING_ROWS_PER_CHUNK positions."""

    times_ns: Ints  # the event time, the stream time and the start time
    values: Floats  # the model's columns, the restart key, and the id of that key's field
    tags: Bytes


class WaitingRows(NamedTuple):
    """Rows with the model's columns as values."""

    rows: RowBatch
    restart_keys: Floats
    start_times_ns: Ints  # the wall time at which each began to wait
    was_counted: Mask  # as unpaired, before it was requeued


class WaitingRowQueues:
    """The queues of all series, as linked lists of chunks."""

    def __init__(self, column_count: int, restart_field_id: int, max_bytes: int) -> None:
        self._column_count, self._restart_field_id = column_count, restart_field_id
        self.series_state, shape = (
            _QueueState(*np.zeros((3, 0), np.int64)),
            (0, WAITING_ROWS_PER_CHUNK),
        )
        self._pool = pool = LinkedListPool(
            _Chunks(
                np.zeros((*shape, 3), np.int64),
                np.zeros((*shape, column_count + 2)),
                np.zeros(shape, np.uint8),
            )
        )
        chunk_bytes = tables.get_row_bytes(pool.content) + tables.get_row_bytes(pool.links)
        self._max_row_count = max_bytes // chunk_bytes * WAITING_ROWS_PER_CHUNK

    def list_state(self) -> StateGroup:
        schema = schemas.declare_waiting_rows(self._column_count)
        table = ListStateTable(schema, self._pool, self._evict_stale_nodes)
        return StateGroup({schemas.WAITING_ROW_QUEUE: self}, {schemas.WAITING_ROW_TABLE: table})

    def count_rows(self) -> Ints:
        """Return the length of each queue, by series index."""
        return self.series_state.end - self.series_state.first

    def count_retained_rows(self) -> Ints:
        return self.series_state.first - self.series_state.first_retained

    @property
    def retains_too_many(self) -> bool:
        return bool(self.count_retained_rows().sum() > _MAX_RETAINED_FRACTION * self._max_row_count)

    def count_excess_rows(self) -> Ints:
        """Return, by series index, how many rows must leave the longest queues."""
        counts = self.count_rows()
        if counts.sum() <= self._max_row_count:
            return np.zeros_like(counts)
        lengths = np.sort(counts)
        # The length that the queues from each one on may keep, if the shorter ones stay whole.
        free_counts = int(_TRIMMED_FRACTION * self._max_row_count) - lengths.cumsum() + lengths
        limits = free_counts // np.arange(len(lengths), 0, -1)
        excess_counts: Ints = np.maximum(counts - limits[np.argmax(limits < lengths)], 0)
        return excess_counts

    def append_rows(self, waiting: WaitingRows, is_selected: Mask) -> None:
        pool, rows, tags = self._pool, np.flatnonzero(is_selected), read_tags(waiting.rows.values)
        while len(rows):
            pool.ensure_capacity(0, len(rows) // WAITING_ROWS_PER_CHUNK + 1)
            lists = pool.links, pool.endpoints, pool.node_counts, pool.content, self.series_state
            rows = rows[_append_rows(*lists, waiting, tags, self._restart_field_id, rows) :]

    def load_rows(
        self, series_indices: Ints, row_counts: Ints, is_retained: bool = False
    ) -> WaitingRows:
        """Return the first waiting or retained rows of these distinct series, series by series."""
        starts = self.series_state.first_retained if is_retained else self.series_state.first
        pool, row_count = self._pool, int(row_counts.sum())
        event_times_ns, stream_times_ns, start_times_ns = np.empty((3, row_count), np.int64)
        values, tags = np.zeros((self._column_count, row_count, 2)), np.empty(row_count, np.uint8)
        rows = RowBatch(series_indices.repeat(row_counts), event_times_ns, stream_times_ns, values)
        waiting = WaitingRows(
            rows, np.empty(row_count), start_times_ns, np.empty(row_count, np.bool_)
        )
        lists = pool.links, pool.endpoints, pool.content, starts
        _load_rows(*lists, self._restart_field_id, waiting, tags)
        waiting.was_counted[:] = tags & _COUNTED_BIT
        add_tags(values, tags & ~_COUNTED_BIT)
        return waiting

    def mark_counted(self, series_indices: Ints, ranks: Ints) -> None:
        """Set `was_counted` of rows, each given by its series and its rank in that queue."""
        self._add_tag(series_indices, ranks, _COUNTED_BIT)

    def mark_scored(self, series_indices: Ints, ranks: Ints) -> None:
        """Tag rows as SCORED. The arguments are those of `mark_counted`."""
        self._add_tag(series_indices, ranks, np.uint8(SCORED))

    def _add_tag(self, series_indices: Ints, ranks: Ints, tag: np.uint8) -> None:
        positions = self.series_state.first[series_indices] + ranks
        keys, slots = np.divmod(positions, WAITING_ROWS_PER_CHUNK)
        nodes, rows = self._pool.find_nodes_in_range(series_indices, keys, keys)
        self._pool.content.tags[nodes, slots[rows]] |= tag
        self._pool.links.is_dirty[nodes] = True

    def release_rows(self, series_indices: Ints, row_counts: Ints) -> None:
        """Advance the queues of these distinct series. The released rows become retained ones."""
        self.series_state.first[series_indices] += row_counts

    def drop_retained_rows(self, series_indices: Ints) -> None:
        first_retained, first, end = self.series_state
        emptied = series_indices[first[series_indices] == end[series_indices]]
        # An empty queue keeps no chunk.
        first[emptied] = end[emptied] = end[emptied] + -end[emptied] % WAITING_ROWS_PER_CHUNK
        first_retained[series_indices] = first[series_indices]
        self._evict_stale_nodes(series_indices)

    def requeue_retained_rows(self, series_indices: Ints) -> None:
        """Make them wait again. They have been scored."""
        (first_retained, first, _), pool = self.series_state, self._pool
        keys = (each[series_indices] // WAITING_ROWS_PER_CHUNK for each in (first_retained, first))
        nodes, owners = pool.find_nodes_in_range(series_indices, *keys)
        slots = np.arange(WAITING_ROWS_PER_CHUNK)
        positions = pool.links.key[nodes, None] * WAITING_ROWS_PER_CHUNK + slots
        pool.content.tags[nodes] |= np.uint8(SCORED) * (
            positions < first[series_indices[owners], None]
        )
        pool.links.is_dirty[nodes] = True
        first[series_indices] = first_retained[series_indices]

    def _evict_stale_nodes(self, series_indices: Ints) -> None:
        first_keys = self.series_state.first_retained[series_indices] // WAITING_ROWS_PER_CHUNK
        self._pool.evict_nodes_before(series_indices, first_keys)


@kernel
def _append_rows(
    links: NodeLinks,
    endpoints: ListEndpoints,
    node_counts: Ints,
    chunks: _Chunks,
    state: _QueueState,
    waiting: WaitingRows,
    tags: Bytes,
    restart_field_id: int,
    selected_rows: Ints,
) -> int:
    """Append `selected_rows` until the pool is full, and return how many were appended."""
    rows, capacity = waiting.rows, min(len(links.key), len(chunks.tags))
    for index, row in enumerate(selected_rows):
        series_index = rows.series_indices[row]
        key, slot = divmod(state.end[series_index], WAITING_ROWS_PER_CHUNK)
        node = endpoints.newest[series_index]
        if slot == 0:
            if is_pool_full(node_counts, capacity):
                return index
            node = get_or_insert_node(links, endpoints, node_counts, series_index, key)
        chunks.times_ns[node, slot, 0] = rows.event_times_ns[row]
        chunks.times_ns[node, slot, 1] = rows.stream_times_ns[row]
        chunks.times_ns[node, slot, 2] = waiting.start_times_ns[row]
        for column in range(len(rows.values)):
            chunks.values[node, slot, column] = rows.values[column, row, 0]
        chunks.values[node, slot, -2] = waiting.restart_keys[row]
        chunks.values[node, slot, -1] = restart_field_id
        chunks.tags[node, slot], links.is_dirty[node] = tags[row], True
        state.end[series_index] += 1
    return len(selected_rows)


@kernel
def _load_rows(
    links: NodeLinks,
    endpoints: ListEndpoints,
    chunks: _Chunks,
    start_positions: Ints,
    restart_field_id: int,
    output: WaitingRows,
    tags: Bytes,
) -> None:
    """Fill `output`, whose series indices are set. A key of another field becomes NaN."""
    rows, node, slot = output.rows, 0, 0
    for row, series_index in enumerate(rows.series_indices):
        if row == 0 or series_index != rows.series_indices[row - 1]:
            key, slot = divmod(start_positions[series_index], WAITING_ROWS_PER_CHUNK)
            node = find_floor_node(links, endpoints, series_index, key)
        elif slot == WAITING_ROWS_PER_CHUNK:
            node, slot = links.newer[node], 0
        rows.event_times_ns[row] = chunks.times_ns[node, slot, 0]
        rows.stream_times_ns[row] = chunks.times_ns[node, slot, 1]
        output.start_times_ns[row] = chunks.times_ns[node, slot, 2]
        for column in range(len(rows.values)):
            rows.values[column, row, 0] = chunks.values[node, slot, column]
        is_current = chunks.values[node, slot, -1] == restart_field_id
        output.restart_keys[row] = chunks.values[node, slot, -2] if is_current else np.nan
        tags[row] = chunks.tags[node, slot]
        slot += 1
