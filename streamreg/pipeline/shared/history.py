"""The retained readings of one shared field, sorted by time for each replica.

A replica's readings are a linked list of chunks. A chunk has the times from its key up to the next
chunk's key, and is split when it is full.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.jit import helper, kernel
from streamreg.state.linked_lists import (
    NULL_NODE,
    LinkedListPool,
    ListEndpoints,
    NodeLinks,
    find_floor_node,
    get_or_insert_node,
    is_pool_full,
)
from streamreg.state.schema.shared import READINGS_PER_CHUNK
from streamreg.stats.moments import NO_SERIES_INDEX

MIN_TIME_NS, MAX_TIME_NS = -(2**63) + 1, 2**63 - 1


class _Chunks(NamedTuple):
    reading_count: Ints
    event_times_ns: Ints  # (chunks, READINGS_PER_CHUNK)
    values: Floats


class _HistoryState(NamedTuple):
    """By replica."""

    chunk_count: Ints
    has_evicted: Mask
    first_key_ns: Ints  # if it has evicted chunks


class Readings(NamedTuple):
    replicas: Ints
    event_times_ns: Ints
    values: Floats


class Matches(NamedTuple):
    """By row, the last reading at or before its time."""

    event_times_ns: Ints  # MIN_TIME_NS if there is none
    values: Floats
    next_times_ns: Ints  # of the following reading; MAX_TIME_NS if there is none

    @classmethod
    def create_empty(cls, row_count: int) -> Matches:
        return cls(
            np.full(row_count, MIN_TIME_NS),
            np.full(row_count, np.nan),
            np.full(row_count, MAX_TIME_NS),
        )


class ReadingHistory:
    """Of two readings with one time, it keeps the one that is inserted last."""

    def __init__(self) -> None:
        self.series_state = _HistoryState(
            np.zeros(0, np.int64), np.zeros(0, np.bool_), np.zeros(0, np.int64)
        )
        shape = 0, READINGS_PER_CHUNK
        self.linked_lists = LinkedListPool(
            _Chunks(np.zeros(0, np.int64), np.zeros(shape, np.int64), np.zeros(shape))
        )

    def insert_readings(self, readings: Readings) -> None:
        """Insert `readings`, except those that precede a replica's evicted chunks."""
        pool, start = self.linked_lists, 0
        while (remaining_count := len(readings.replicas) - start) > 0:
            pool.ensure_capacity(0, remaining_count // READINGS_PER_CHUNK + 1)
            start = _insert_readings(
                pool.links,
                pool.endpoints,
                pool.node_counts,
                pool.content,
                self.series_state.chunk_count,
                readings,
                start,
            )

    def update_matches(self, replicas: Ints, event_times_ns: Ints, matches: Matches) -> None:
        """Improve each row's match with the readings of its replica, if it has one."""
        pool = self.linked_lists
        _update_matches(pool.links, pool.endpoints, pool.content, replicas, event_times_ns, matches)

    def load_readings(self, replicas: Ints) -> Readings:
        """Return all readings of `replicas`, each with its replica's index in the argument."""
        pool = self.linked_lists
        bounds = (np.full(len(replicas), time_ns) for time_ns in (MIN_TIME_NS, MAX_TIME_NS))
        nodes, owners = pool.find_nodes_in_range(replicas, *bounds)
        counts, event_times_ns, values = tables.take_rows(pool.content, nodes)
        is_used = np.arange(READINGS_PER_CHUNK) < counts[:, None]
        return Readings(owners.repeat(counts), event_times_ns[is_used], values[is_used])

    def trim_replicas(self, max_chunk_count: int, min_times_ns: Ints) -> Ints:
        """Evict the oldest chunks beyond `max_chunk_count`, and return the changed replicas.

        `min_times_ns` is by replica. The readings from that time on are kept.
        """
        state, pool = self.series_state, self.linked_lists
        replicas = np.flatnonzero(state.chunk_count > max_chunk_count)
        _advance_first_keys(
            pool.links, pool.endpoints, state, replicas, max_chunk_count, min_times_ns
        )
        if len(replicas):
            self.evict_stale_nodes(replicas)
        return replicas

    def evict_stale_nodes(self, replicas: Ints) -> None:
        """Free the chunks before the first key of each of these replicas."""
        replicas = replicas[self.series_state.has_evicted[replicas]]
        self.linked_lists.evict_nodes_before(replicas, self.series_state.first_key_ns[replicas])

    @property
    def chunk_bytes(self) -> int:
        """The memory of one chunk with its links."""
        pool = self.linked_lists
        return tables.get_row_bytes(pool.content) + tables.get_row_bytes(pool.links)


@kernel
def _insert_readings(
    links: NodeLinks,
    endpoints: ListEndpoints,
    node_counts: Ints,
    chunks: _Chunks,
    chunk_counts: Ints,
    readings: Readings,
    start: int,
) -> int:
    """Insert from row `start` until the pool is full, and return the next row."""
    capacity = min(len(links.key), len(chunks.reading_count))
    for row in range(start, len(readings.replicas)):
        if is_pool_full(node_counts, capacity):
            return row
        replica, time_ns = readings.replicas[row], readings.event_times_ns[row]
        if endpoints.oldest[replica] == NULL_NODE:
            get_or_insert_node(links, endpoints, node_counts, replica, MIN_TIME_NS)
            chunk_counts[replica] = 1
        node = find_floor_node(links, endpoints, replica, time_ns)
        if node == NULL_NODE:
            continue
        slot = _count_up_to(chunks, node, time_ns)
        if slot and chunks.event_times_ns[node, slot - 1] == time_ns:
            chunks.values[node, slot - 1], links.is_dirty[node] = readings.values[row], True
            continue
        if chunks.reading_count[node] == READINGS_PER_CHUNK:
            # Readings that come in order leave full chunks behind.
            is_appended = slot == READINGS_PER_CHUNK and links.newer[node] == NULL_NODE
            kept_count = READINGS_PER_CHUNK if is_appended else READINGS_PER_CHUNK // 2
            key_ns = time_ns if is_appended else chunks.event_times_ns[node, kept_count]
            new_node = get_or_insert_node(links, endpoints, node_counts, replica, key_ns)
            chunk_counts[replica] += 1
            _move_tail(chunks, node, kept_count, new_node)
            links.is_dirty[node] |= not is_appended
            links.is_dirty[new_node] = True
            if time_ns >= key_ns:
                node, slot = new_node, slot - kept_count
        for index in range(chunks.reading_count[node], slot, -1):
            chunks.event_times_ns[node, index] = chunks.event_times_ns[node, index - 1]
            chunks.values[node, index] = chunks.values[node, index - 1]
        chunks.event_times_ns[node, slot], chunks.values[node, slot] = time_ns, readings.values[row]
        chunks.reading_count[node] += 1
        links.is_dirty[node] = True
    return len(readings.replicas)


@helper
def _move_tail(chunks: _Chunks, node: int, kept_count: int, new_node: int) -> None:
    for slot in range(kept_count, READINGS_PER_CHUNK):
        chunks.event_times_ns[new_node, slot - kept_count] = chunks.event_times_ns[node, slot]
        chunks.values[new_node, slot - kept_count] = chunks.values[node, slot]
    chunks.reading_count[node] = kept_count
    chunks.reading_count[new_node] = READINGS_PER_CHUNK - kept_count


@helper
def _count_up_to(chunks: _Chunks, node: int, time_ns: int) -> int:
    """Return the number of a chunk's readings at or before `time_ns`."""
    count = 0
    for slot in range(chunks.reading_count[node]):
        count += chunks.event_times_ns[node, slot] <= time_ns
    return count


@kernel
def _update_matches(
    links: NodeLinks,
    endpoints: ListEndpoints,
    chunks: _Chunks,
    replicas: Ints,
    event_times_ns: Ints,
    matches: Matches,
) -> None:
    for row, replica in enumerate(replicas):
        if replica == NO_SERIES_INDEX:
            continue
        node = find_floor_node(links, endpoints, replica, event_times_ns[row])
        if node == NULL_NODE:
            continue
        count = _count_up_to(chunks, node, event_times_ns[row])
        if count and chunks.event_times_ns[node, count - 1] > matches.event_times_ns[row]:
            matches.event_times_ns[row] = chunks.event_times_ns[node, count - 1]
            matches.values[row] = chunks.values[node, count - 1]
        if count == chunks.reading_count[node]:
            node, count = links.newer[node], 0
        if node != NULL_NODE:
            next_time_ns = chunks.event_times_ns[node, count]
            matches.next_times_ns[row] = min(matches.next_times_ns[row], next_time_ns)


@kernel
def _advance_first_keys(
    links: NodeLinks,
    endpoints: ListEndpoints,
    state: _HistoryState,
    replicas: Ints,
    max_chunk_count: int,
    min_times_ns: Ints,
) -> None:
    for replica in replicas:
        node = links.newer[endpoints.oldest[replica]]
        while state.chunk_count[replica] > max_chunk_count:
            if links.key[node] > min_times_ns[replica]:
                break
            state.has_evicted[replica], state.first_key_ns[replica] = True, links.key[node]
            state.chunk_count[replica] -= 1
            node = links.newer[node]
