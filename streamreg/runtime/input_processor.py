"""One assignment's input: fetched, decoded, repartitioned and merged into ordered batches."""

import time
from concurrent.futures import Executor

import numpy as np

from streamreg.connectors.kafka.group import GroupMember
from streamreg.connectors.kafka.polled_batches import PollQueue
from streamreg.core.messages import MessageBatch
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.pipeline.observations import ObservationBatch
from streamreg.pipeline.partition_merger import PartitionMerger
from streamreg.runtime.barrier_debouncer import BarrierDebouncer
from streamreg.runtime.end_offsets import EndOffsetTracker, compute_lag
from streamreg.runtime.offset_tracker import Offsets, OffsetTracker
from streamreg.runtime.repartition import RepartitionCoordinator
from streamreg.runtime.shard_router import ShardRouter

_BACKLOG_LAG = 100_000  # offsets, over all partitions
# One call cannot wait for both fetches and peers, so with peers each poll is short.
_BUSY_POLL_TIMEOUT_SECONDS, _IDLE_POLL_TIMEOUT_SECONDS = 0.01, 0.1


class InputProcessor:
    """Fills `merger` from Kafka and from peers, with backpressure. The task empties it."""

    def __init__(
        self,
        end_offsets: EndOffsetTracker,
        member: GroupMember,
        decode_pool: DecodePool,
        repartition: RepartitionCoordinator,
        router: ShardRouter,
        offset_tracker: OffsetTracker,
        read_executor: Executor,
    ) -> None:
        """In a backlog, fetched records are decompressed and parsed on `read_executor`."""
        self._read_executor = read_executor
        self.end_offsets, self._member, self._decode_pool = end_offsets, member, decode_pool
        self._repartition, self._router, self._offset_tracker = repartition, router, offset_tracker
        self._own_partitions = set(offset_tracker.shard_assignment.assigned_partitions)
        self._polls, self._debouncer = PollQueue(), BarrierDebouncer()
        self.merger = PartitionMerger(offset_tracker.committed_offsets, bool(repartition.peers))
        self.is_fetching = False  # False until every peer has restored its state
        self.refresh_end_offsets()

    @property
    def processed_offsets(self) -> Offsets:
        return self.merger.processed_offsets

    @property
    def fetchable_lag(self) -> int:
        """The total lag, without the offsets that an open transaction blocks."""
        return sum(compute_lag(self.end_offsets.stable_offsets, self.processed_offsets).values())

    @property
    def has_backlog(self) -> bool:
        return self.fetchable_lag > _BACKLOG_LAG

    def get_lag_by_partition(self, offsets: Offsets) -> Offsets:
        """Return how far each of `offsets` is behind its partition's high watermark."""
        return compute_lag(self.end_offsets.high_watermarks, offsets)

    def get_group_offsets(self, offsets: Offsets) -> Offsets:
        """Return `offsets` for the partitions read here, capped at each peer's committed offset."""
        own_offsets = {partition: offsets[partition] for partition in self._own_partitions}
        return self._repartition.get_group_offsets(own_offsets)

    def has_reached(self, stop_offsets: Offsets) -> bool:
        """Return whether all before `stop_offsets` is processed here and committed by the peers."""
        offsets = self._repartition.get_group_offsets(self.processed_offsets)
        return self.is_fetching and all(
            offsets.get(partition, stop_offset) >= stop_offset
            for partition, stop_offset in stop_offsets.items()
        )

    def refresh_end_offsets(self) -> None:
        """Fetch the end offsets, and make them the barrier if the previous one has been reached.

        Raises BrokerError if the broker is down.
        """
        self.end_offsets.refresh_offsets()
        merger, stable_offsets = self.merger, self.end_offsets.stable_offsets
        is_live = not (merger.lagging_partitions or merger.full_partitions or self.has_backlog)
        may_wait = is_live and merger.shared_partitions.may_split_keys
        if not (may_wait and self._debouncer.should_wait(stable_offsets, time.monotonic())):
            self.end_offsets.advance_barrier(merger)

    def poll(self, timeout_seconds: float) -> None:
        """Poll the consumer. It blocks only if no fetched input is waiting to be buffered."""
        self._skip_full_partitions()
        unread_count = self._polls.count_readable(self._decode_pool.skipped_partitions)
        if unread_count or self._polls.has_prefetched_batch or self._decode_pool.has_pending:
            timeout_seconds = 0
        elif self._repartition.peers:
            is_busy = self.merger.lagging_partitions or not self.is_fetching
            max_seconds = _BUSY_POLL_TIMEOUT_SECONDS if is_busy else _IDLE_POLL_TIMEOUT_SECONDS
            timeout_seconds = min(timeout_seconds, max_seconds)
        if not unread_count:
            self._polls.append_poll(self._member.poll(timeout_seconds))

    def buffer_polled_input(self) -> int:
        """Decode polled messages into the merger, and return the count of rows forwarded to peers.

        In a backlog it advances by one batch, so that fetching, decoding and processing overlap.
        Otherwise a poll has few batches, and they are cheaper to process together. The input of a
        full partition stays undecoded, since a poll can expand to any number of rows.
        """
        pool = self._decode_pool
        if self.has_backlog:
            if messages := None if pool.is_full else self._pop_polled_messages():
                pool.submit_batch(messages)
                self._polls.prefetch_batch(pool.skipped_partitions, self._read_executor)
            should_pop = pool.is_full if messages else pool.has_pending
            return self._buffer_batch(pool.pop_batch()) if should_pop else 0
        forwarded_row_count = 0
        while messages := self._pop_polled_messages():
            pool.submit_batch(messages)
            while pool.is_full:
                forwarded_row_count += self._buffer_batch(pool.pop_batch())
        return forwarded_row_count + self.drain_decode_pool()

    def drain_decode_pool(self) -> int:
        """Buffer the pending batches that fit, and return the count of rows forwarded to peers."""
        forwarded_row_count = 0
        while self._decode_pool.has_pending:
            forwarded_row_count += self._buffer_batch(self._decode_pool.pop_batch())
        return forwarded_row_count

    def buffer_peer_input(self) -> None:
        """Add the batches that peers have forwarded to the merger. It does not block."""
        for batch, buffer_fractions in self._repartition.receive_batches():
            self.merger.add_slices(self._router.split_forwarded_batch(batch, buffer_fractions))

    def apply_backpressure(self, needs_raw_messages: bool) -> None:
        """Send buffer status to peers, and pause each full partition that no merge is waiting for.

        Fetching starts here, once the handshake with the peers is complete.
        """
        repartition, committed_offsets = self._repartition, self._offset_tracker.committed_offsets
        full, required = self.merger.full_partitions, self.merger.required_partitions
        repartition.send_status(committed_offsets, full, required, needs_raw_messages)
        if not self.is_fetching and repartition.is_handshake_complete:
            group_offsets = self.get_group_offsets(committed_offsets)
            self._member.start_fetching(self._offset_tracker.get_seek_offsets(group_offsets))
            self.is_fetching = True
        if self.is_fetching:
            partitions_to_pause = repartition.get_partitions_to_pause(full, required)
            self._member.set_paused_partitions(partitions_to_pause & self._own_partitions)

    def _pop_polled_messages(self) -> MessageBatch | None:
        return self._polls.pop_batch(self._decode_pool.skipped_partitions)

    def _skip_full_partitions(self) -> None:
        self._decode_pool.skipped_partitions = self._repartition.get_partitions_to_pause(
            self.merger.full_partitions, self.merger.required_partitions
        )

    def _buffer_batch(self, batch: ObservationBatch) -> int:
        """Forward the peers' rows and buffer the rest. Return the count of forwarded rows."""
        row_masks = self._router.route_rows(batch)
        self._repartition.forward_rows(batch, row_masks)
        own_row_mask = row_masks[self._offset_tracker.shard_assignment.instance_index]
        self.merger.add_slices(self._router.split_fetched_batch(batch, own_row_mask))
        self._skip_full_partitions()
        return sum(int(np.count_nonzero(row_masks[peer])) for peer in self._repartition.peers)
