"""Executes commands while no instance runs. It learns no row that the service has yet to read."""

import contextlib
import time

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.connectors.kafka.changelog_reader import fetch_shard_count
from streamreg.connectors.kafka.group import GroupAssignment
from streamreg.connectors.kafka.topics import prepare_topics
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.reporting.snapshot_sequence import SnapshotSequence
from streamreg.runtime.checkpoint import CheckpointOffsets
from streamreg.runtime.commands.coordinator import CommandCoordinator
from streamreg.runtime.commands.positions import InputPositions
from streamreg.runtime.commit_scheduler import exceeds_buffer_limits
from streamreg.runtime.context import ServiceContext
from streamreg.runtime.shard_takeover import take_over_shards
from streamreg.windows.base import NO_INDICES

_COMMIT_INTERVAL_SECONDS = 2.0


class OfflineTask(contextlib.ExitStack):
    """Owns every shard, outside the consumer group. An instance that starts fences it."""

    def __init__(self, config: ServiceConfig, admin: KafkaAdmin) -> None:
        super().__init__()
        with contextlib.ExitStack() as exit_stack:
            without_replica = config.model_copy(update={"http": None, "notify": ()})
            self._take_over(without_replica, admin, exit_stack)
            self.enter_context(exit_stack.pop_all())

    def _take_over(
        self, config: ServiceConfig, admin: KafkaAdmin, exit_stack: contextlib.ExitStack
    ) -> None:
        topics = prepare_topics(admin, config)
        partition_counts = {name: topic.partition_count for name, topic in topics.inputs.items()}
        shard_count = fetch_shard_count(config, admin, topics.state)
        assignment = GroupAssignment(
            ShardAssignment(shard_count, 1, 0, partition_counts), config.name
        )
        restored, offset_tracker, self._coordinator = take_over_shards(
            config, admin, topics, assignment, ServiceContext(config), exit_stack, lambda _: None
        )
        self._changelog, self._outputs = restored.changelog, restored.outputs
        offsets = offset_tracker.committed_offsets
        total_lag = sum(checkpoint.lag for checkpoint in restored.checkpoints.values())
        self._offsets = CheckpointOffsets(offsets, offsets, total_lag)
        positions = InputPositions(
            topics.inputs, offset_tracker.resume_offsets_by_shard, lambda: offsets
        )
        self._commands = CommandCoordinator(
            config, admin, restored.processor, restored.checkpoints, positions
        )
        exit_stack.callback(self._commands.backfills.close_reader)

    def run_once(self) -> None:
        """Advance a backfill, execute the new requests, and commit."""
        backfills, coordinator = self._commands.backfills, self._coordinator
        if backfills.detached_jobs:
            for outputs in backfills.run_turn(time.monotonic() + _COMMIT_INTERVAL_SECONDS):
                self._outputs.extend(outputs)
                dirty_bytes = self._changelog.dirty_bytes
                if exceeds_buffer_limits(self._outputs, dirty_bytes, coordinator.dirty_byte_limit):
                    self._commit()
        self._outputs.extend(self._commands.execute_requests(0, lambda: NO_INDICES))
        self._commit()

    def _commit(self) -> None:
        outputs, self._outputs = self._outputs, OutputBuffer()
        kafka_time_ns = self._commands.restored_kafka_time_ns
        self._commands.commit(
            self._coordinator, outputs, SnapshotSequence(), self._offsets, kafka_time_ns
        )
        self._coordinator.wait_for_commit()
