"""Commits a task's outputs, state and input offsets in one Kafka transaction."""

import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.group import GroupAssignment
from streamreg.connectors.kafka.topics import ServiceTopics, check_topics_unchanged
from streamreg.connectors.kafka.transactions import ProducerRecord, TransactionalProducer
from streamreg.core.allocator import release_freed_memory
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.reporting.snapshot import Snapshot
from streamreg.reporting.snapshot_sequence import SnapshotSequence
from streamreg.runtime.checkpoint_builder import CheckpointBuilder, InstanceStatus
from streamreg.runtime.commit_scheduler import (
    INITIAL_DIRTY_BYTE_LIMIT,
    compute_dirty_byte_limit,
    get_gzip_level,
)
from streamreg.runtime.context import PreparedCommit, ServiceContext
from streamreg.runtime.offset_tracker import Offsets, OffsetTracker
from streamreg.runtime.output_records import (
    serialize_alerts,
    serialize_rejections,
    serialize_scores,
    serialize_snapshots,
    serialize_state_records,
)
from streamreg.runtime.restore import RestoredState
from streamreg.runtime.transaction import Transaction
from streamreg.state.codec import StateRecord
from streamreg.state.command_state import CommandState

# More dirty state than this is not copied at once. It is streamed, and processing waits.
_MAX_COPIED_BYTES = 32 * 2**20
_MAX_QUEUED_CHUNKS_WHEN_STREAMING = 16


class CheckpointOffsets(NamedTuple):
    """The input offsets of one commit. Each is the next offset to process."""

    processed: Offsets  # by this instance, in every partition
    group: Offsets  # for the partitions read here, what every instance will have committed
    total_lag: int  # of `group`
    command_states: Mapping[int, CommandState] = {}  # by shard; one that is absent is unchanged


class _PendingCommit(NamedTuple):
    transaction: Transaction
    offsets: CheckpointOffsets
    outputs: OutputBuffer
    prepared: PreparedCommit
    start_seconds: float


class CheckpointCoordinator:
    """Runs one commit at a time. Call every method on the task's thread.

    The transaction's thread receives only copies, so processing continues while it commits.
    """

    def __init__(
        self,
        admin: KafkaAdmin,
        topics: ServiceTopics,
        producer: TransactionalProducer,
        assignment: GroupAssignment,
        restored: RestoredState,
        offset_tracker: OffsetTracker,
        context: ServiceContext,
        encode_snapshot: Callable[[Snapshot], bytes],
    ) -> None:
        self._serialize_snapshots = functools.partial(
            serialize_snapshots, topics.output, encode=encode_snapshot
        )
        self._admin, self._topics, self._producer = admin, topics, producer
        self._shard_assignment, self._group_metadata = assignment
        self._changelog = restored.changelog
        for shard, checkpoint in restored.checkpoints.items():
            self._changelog.skip_page_numbers(shard, checkpoint.next_page_number)
        self._checkpoint_builder = CheckpointBuilder(restored.checkpoints, offset_tracker)
        self._offset_tracker, self._context = offset_tracker, context
        self._pending: _PendingCommit | None = None
        self._last_offsets: CheckpointOffsets | None = None
        self.last_commit_duration_seconds, self.dirty_byte_limit = 0.0, INITIAL_DIRTY_BYTE_LIMIT

    @property
    def has_finished_commit(self) -> bool:
        """Whether a pending commit has ended, so that `wait_for_commit` will not block."""
        return self._pending is not None and self._pending.transaction.is_done

    def commit(
        self,
        outputs: OutputBuffer,
        snapshots: SnapshotSequence,
        offsets: CheckpointOffsets,
        kafka_time_ns: int,
        replies: Sequence[ProducerRecord] = (),
    ) -> None:
        """Commit the outputs, `replies` to commands and changed state atomically with `offsets`.

        It may return before the commit has succeeded; `wait_for_commit` raises any error.
        """
        # 1. Serialize the snapshots, before their state changes. Await the previous commit.
        snapshot_records = list(self._serialize_snapshots(snapshots))
        self.wait_for_commit()
        start_seconds, topics, changelog = time.monotonic(), self._topics, self._changelog

        # 2. Assign the changed rows to pages, and stop if there is nothing to commit.
        changes = changelog.collect_changes(outputs.deletions)
        has_outputs = bool(snapshot_records or replies) or outputs != OutputBuffer()
        if not (changes.page_writes or has_outputs or offsets != self._last_offsets):
            self._context.record_empty_commit()
            return

        # 3. Begin the transaction, unless a topic has been recreated or has gained partitions.
        check_topics_unchanged(self._admin, topics, self._shard_assignment)
        is_streamed = changes.estimated_bytes > _MAX_COPIED_BYTES
        max_queued_chunks = _MAX_QUEUED_CHUNKS_WHEN_STREAMING if is_streamed else 0
        record_count = outputs.record_count + len(snapshots)
        record_count += sum(batch.row_count for batch in outputs.scores)
        transaction = Transaction(
            self._producer,
            self._select_group_offsets(offsets.group),
            self._group_metadata,
            max_queued_chunks,
            get_gzip_level(record_count, offsets.total_lag),
        )
        with transaction:
            # 4. Copy and send the pages. If they are streamed, a full queue blocks this loop.
            transaction.send_records(
                serialize_state_records(topics.state, changes.appended_records)
            )
            for page_write in changes.page_writes:
                page = changelog.build_record(page_write)
                transaction.send_records(serialize_state_records(topics.state, [page]))

            # 5. Send the offsets, and end the records of each changed shard with its checkpoint.
            status = InstanceStatus(
                outputs.counters, offsets.total_lag, kafka_time_ns, outputs.rejections
            )
            instance_offsets, checkpoints = self._checkpoint_builder.build_entries(
                changes, offsets.processed, offsets.command_states, status
            )
            records = [StateRecord(instance_offsets.shard, instance_offsets.key, instance_offsets)]
            records += (StateRecord(each.shard, each.key, each) for each in checkpoints)
            transaction.send_records(serialize_state_records(topics.state, records))

            # 6. Send the outputs.
            transaction.send_records(self._serialize_snapshots(outputs.closed_windows))
            transaction.send_records(snapshot_records)
            transaction.send_records(serialize_alerts(topics.alerts, outputs.alerts))
            transaction.send_records(serialize_rejections(topics.rejected, outputs.rejections))
            if topics.scores:
                transaction.send_records(
                    serialize_scores(topics.scores, outputs.scores, topics.max_score_batch_bytes)
                )
            transaction.send_records(replies)

            # 7. Commit the group offsets and the transaction, in the background.
            transaction.start_commit()

        # 8. Keep only what `wait_for_commit` reports once the commit has succeeded.
        reported = OutputBuffer(
            rejections=outputs.rejections, restarts=outputs.restarts, counters=outputs.counters
        )
        prepared = self._context.prepare_commit(outputs.deletions, checkpoints)
        self._pending = _PendingCommit(transaction, offsets, reported, prepared, start_seconds)
        if is_streamed:
            self.wait_for_commit()
            self.dirty_byte_limit = compute_dirty_byte_limit(
                changes.estimated_bytes, self.last_commit_duration_seconds
            )
            release_freed_memory()

    def wait_for_commit(self) -> None:
        """Block until the pending commit, if any, has succeeded, and then report it."""
        if (pending := self._pending) is None:
            return
        self._pending = None
        pending.transaction.wait_for_commit()
        if pending.offsets.processed != self._offset_tracker.committed_offsets:
            self._context.health.reset_stall_timer()
        self._offset_tracker.committed_offsets = pending.offsets.processed
        self._last_offsets = pending.offsets
        self.last_commit_duration_seconds = time.monotonic() - pending.start_seconds
        self._context.record_commit(pending.outputs, self.last_commit_duration_seconds)
        self._context.publish_commit(pending.prepared)

    def _select_group_offsets(self, offsets: Offsets) -> Offsets:
        """Return those that have changed, but at least one, so that membership is checked."""
        committed = self._last_offsets.group if self._last_offsets else {}
        changed = {
            each: offset for each, offset in offsets.items() if committed.get(each) != offset
        }
        own_partition = TopicPartition(
            self._topics.shards.name, self._shard_assignment.instance_index
        )
        return changed or dict(itertools.islice(offsets.items(), 1)) or {own_partition: 0}
