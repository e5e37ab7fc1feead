"""Stores the messages of held rows, so that a later rejection can quote them."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.messages import TopicPartition
from streamreg.core.page_release import FreeRowReleaser
from streamreg.pipeline.merged_batch import (
    ALREADY_REJECTED,
    PARTITION_BITS,
    MergedBatch,
    get_partition_id,
    get_topic_id,
)
from streamreg.pipeline.screening.held_rows import HeldRowQueues
from streamreg.reporting.rejections import QuotedMessage, Rejection, RejectionReason
from streamreg.state.linked_lists import LinkedListPool
from streamreg.state.schema import screening as schemas
from streamreg.state.schema.screening import MESSAGE_BYTES_PER_CHUNK
from streamreg.state.tables import ListStateTable

# Beyond this, a rejection has only its message's topic, partition and offset. Warm-ups may fill
# half, since there can be millions of them and few reject a row.
_MAX_STORED_BYTES = 16 * 2**20
_KEYS_PER_MESSAGE = 1024  # more than the chunks of the longest quoted key and value
_LENGTH_BYTES = 4
_TIME_REASONS = (RejectionReason.BAD_TIME, RejectionReason.FUTURE_TIME)
_DECODER = msgspec.msgpack.Decoder(QuotedMessage | None)


class _Chunk(NamedTuple):
    content: Bytes


class HeldMessages:
    """A message is stored in chunks, under the series and the queue position of its row."""

    def __init__(self, queues: HeldRowQueues, topics: Iterable[str], uses_times: bool) -> None:
        self._uses_times = uses_times
        self._queues, self._topics_by_id = queues, {get_topic_id(each): each for each in topics}
        self.linked_lists = LinkedListPool(_Chunk(np.zeros((0, MESSAGE_BYTES_PER_CHUNK), np.uint8)))
        self._row_releaser = FreeRowReleaser()

    def list_tables(self, field_count: int) -> dict[str, ListStateTable]:
        """Return the tables of the held rows, of `field_count` fields, and of their messages."""
        queues, row_schema = self._queues, schemas.declare_held_rows(field_count)
        return {
            schemas.HELD_ROW_TABLE: ListStateTable(
                row_schema, queues.linked_lists, queues.evict_stale_nodes
            ),
            schemas.HELD_MESSAGE_TABLE: ListStateTable(
                schemas.HELD_MESSAGES, self.linked_lists, self.evict_stale_nodes
            ),
        }

    def store_messages(
        self, merged: MergedBatch, rows: Ints, series_indices: Ints, positions: Ints
    ) -> None:
        """Store the messages of those `rows` of `merged` that fit."""
        pool, topics = self.linked_lists, {each.partition.topic for each in merged.slices}
        self._topics_by_id |= {get_topic_id(topic): topic for topic in topics}
        stored_bytes = np.count_nonzero(pool.links.is_live) * MESSAGE_BYTES_PER_CHUNK
        sizes = merged.get_quoted_sizes(rows) + MESSAGE_BYTES_PER_CHUNK
        is_warming_up = self._queues.series_state.is_warming_up[series_indices]
        order = is_warming_up.argsort(kind="stable")
        limits = np.where(is_warming_up[order], _MAX_STORED_BYTES // 2, _MAX_STORED_BYTES)
        selected = order[stored_bytes + sizes[order].cumsum() <= limits]
        if not len(selected):
            return
        records = list(map(_encode_message, merged.quote_messages(rows[selected])))
        counts = np.array(list(map(len, records))) // MESSAGE_BYTES_PER_CHUNK
        first_keys = positions[selected] * _KEYS_PER_MESSAGE
        keys = np.arange(counts.sum()) + np.repeat(first_keys - counts.cumsum() + counts, counts)
        nodes = pool.get_or_insert_nodes(np.repeat(series_indices[selected], counts), keys)
        content = np.frombuffer(b"".join(records), np.uint8)
        pool.content.content[nodes] = content.reshape(len(nodes), MESSAGE_BYTES_PER_CHUNK)
        pool.links.is_dirty[nodes] = True

    def get_message(
        self, series_index: int, position: int, location: list[int]
    ) -> QuotedMessage | None:
        """Return what `MergedBatch.quote_messages` gave for a row, or else its `location`."""
        first_key = np.array([position * _KEYS_PER_MESSAGE])
        nodes, _ = self.linked_lists.find_nodes_in_range(
            np.array([series_index]), first_key, first_key + _KEYS_PER_MESSAGE - 1
        )
        if not (record := self.linked_lists.content.content[nodes].tobytes()):
            topic_id, partition = divmod(location[0], 2**PARTITION_BITS)
            source = TopicPartition(self._topics_by_id.get(topic_id, ""), partition)
            return QuotedMessage(source, location[1], None, None, ())
        length = int.from_bytes(record[:_LENGTH_BYTES])
        message: QuotedMessage | None = _DECODER.decode(record[_LENGTH_BYTES:][:length])
        return message

    def mark_rejected(self, rejections: list[Rejection]) -> list[Rejection]:
        """Mark the held rows of these messages. Return the rejections whose rows it doubts too.

        A row that is held only by a warm-up is doubted if its time was rejected, and is used.
        """
        series_indices, nodes, slots, locations = self._queues.find_rows(
            np.array([each.offset for each in rejections])
        )
        if not len(nodes):
            return []
        by_location = {(get_partition_id(r.topic_partition), r.offset): r for r in rejections}
        pool, doubted = self._queues.linked_lists, []
        is_warming_up = self._queues.series_state.is_warming_up[series_indices].tolist()
        for index, (partition_id, offset) in enumerate(locations.tolist()):
            if rejection := by_location.get((partition_id, offset)):
                pool.content.locations[nodes[index], slots[index], 0] = ALREADY_REJECTED
                pool.links.is_dirty[nodes[index]] = True
                is_time_wrong = self._uses_times and rejection.reason in _TIME_REASONS
                if is_time_wrong or not is_warming_up[index]:
                    doubted.append(rejection)
        return doubted

    def evict_stale_nodes(self, series_indices: Ints) -> None:
        """Free the messages of the rows that have left the queues of these distinct series."""
        first_keys = self._queues.series_state.first[series_indices] * _KEYS_PER_MESSAGE
        self.linked_lists.evict_nodes_before(series_indices, first_keys)
        # Every series holds rows during its warm-up, and few do afterwards.
        rows = self._queues.linked_lists
        self._row_releaser.release_if_sparse(rows.content, rows.links.is_live)


def _encode_message(message: QuotedMessage | None) -> bytes:
    """Return the length and the MessagePack of `message`, padded to whole chunks."""
    body = msgspec.msgpack.encode(message)
    record = len(body).to_bytes(_LENGTH_BYTES) + body
    return record + bytes(-len(record) % MESSAGE_BYTES_PER_CHUNK)
