"""Membership of the consumer group, which assigns the shards and input partitions."""

import contextlib
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import kafka

from streamreg.config.kafka import KafkaConfig
from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.connectors.kafka.assignment import INITIAL_FORMAT_VERSION, ShardAssignment
from streamreg.connectors.kafka.assignor import ShardAssignor
from streamreg.connectors.kafka.batch_consumer import BatchConsumer, limit_partition_fetches
from streamreg.connectors.kafka.election import Candidate, ConfigConflictError, ConfigStatus
from streamreg.connectors.kafka.internals.coordinator import GroupCoordinator
from streamreg.connectors.kafka.polled_batches import PolledBatches
from streamreg.core.errors import StreamregError, TransientError
from streamreg.core.messages import TopicPartition
from streamreg.state.codec import FORMAT_VERSION

# Heartbeats resume only when a poll sees the join complete, so a poll that joins waits for it.
_JOIN_POLL_TIMEOUT_SECONDS = 0.5


class RebalanceRequiredError(TransientError):
    """Kafka is healthy, but the group must rebalance and restart from its last commit."""


class StateFormatError(StreamregError):
    """Another member of the group cannot read the state format that this instance writes."""


class GroupAssignment(NamedTuple):
    """The result of one rebalance."""

    shard_assignment: ShardAssignment
    # Captured at assignment, to fence commits. After an eviction kafka-python's own group metadata
    # has generation -1, and the broker accepts that generation from any client.
    group_metadata: Any


class GroupMember:
    """A consumer in the service's group. Partitions stay paused until `start_fetching`.

    The member writes state in `format_version`, and announces that it reads that version and
    every older one. It is given no assignment while another member cannot read that version.
    It also announces `candidate`, in which it records each generation that elects it.
    """

    def __init__(
        self,
        config: KafkaConfig,
        group_id: str,
        input_topics: Mapping[str, TopicMetadata],
        shard_count: int,
        format_version: int = FORMAT_VERSION,
        candidate: Candidate | None = None,
    ) -> None:
        candidate = candidate or Candidate()
        readable_versions = range(INITIAL_FORMAT_VERSION, format_version + 1)
        self._assignor = ShardAssignor(shard_count, input_topics, readable_versions, candidate)
        settings: dict[str, Any] = {"partition_assignment_strategy": [self._assignor]}
        partition_count = sum(topic.partition_count for topic in input_topics.values())
        settings |= limit_partition_fetches(config, partition_count)
        self._consumer = BatchConsumer(config, group_id=group_id, **settings)
        self._client = self._consumer.client
        self._coordinator = GroupCoordinator(self._client)
        self._assignor.session_timeout_ms = self._client.config["session_timeout_ms"]
        self._listener = _RebalanceListener(self._client, self._assignor, format_version, candidate)
        self._client.subscribe(list(input_topics), listener=self._listener)

    @property
    def assignment(self) -> GroupAssignment | None:
        """A new object after each rebalance, and None during one."""
        return self._listener.assignment

    def raise_if_rebalancing(self) -> None:
        """Raise `RebalanceRequiredError` if a rebalance has started.

        Call it during long work between polls, which would otherwise block the rebalance.
        """
        if self._coordinator.is_rejoin_requested:
            raise RebalanceRequiredError("the group has changed")

    def suspend_poll_timeout(self) -> contextlib.AbstractContextManager[None]:
        """Stay in the group during a block that may outlast `max_poll_interval_ms`."""
        return self._coordinator.suspend_poll_timeout()

    def request_rejoin(self, input_topics: Mapping[str, TopicMetadata]) -> None:
        """Drop the assignment, so that the next poll starts a new generation."""
        self._assignor.input_topics = input_topics
        self._listener.assignment = None

    def start_fetching(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Seek each partition to its offset, and resume it."""
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)
            self._client.resume(kafka.TopicPartition(*partition))

    def set_paused_partitions(self, partitions: Set[TopicPartition]) -> None:
        """Pause `partitions`, and resume all others."""
        self._consumer.set_paused_partitions(partitions)

    def poll(self, timeout_seconds: float) -> PolledBatches:
        """Join the group if necessary, fetch, and return the fetched batches.

        Raises `StateFormatError` or `ConfigConflictError` if an earlier poll joined a group that
        cannot have this member.
        """
        if self._listener.join_error:
            raise self._listener.join_error
        if self.assignment is None:
            # kafka-python clears its rejoin flag midway through a join that a topic change
            # triggered. If the poll times out at that point, it never rejoins by itself.
            self._coordinator.request_rejoin()
        if self._coordinator.will_join_on_poll():
            timeout_seconds = _JOIN_POLL_TIMEOUT_SECONDS
        return self._consumer.poll(timeout_seconds)

    def close(self) -> None:
        self._consumer.close()


class _RebalanceListener(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    """Records the assignment and pauses its partitions.

    kafka-python calls listeners on its network thread, where a blocking call would deadlock. So
    the restore runs, and `join_error` is raised, on the polling thread.
    """

    def __init__(
        self, client: Any, assignor: ShardAssignor, format_version: int, candidate: Candidate
    ) -> None:
        self._client, self._assignor, self._format_version = client, assignor, format_version
        self._candidate = candidate
        self._may_be_cached = client.config["group_instance_id"] is not None
        self.assignment: GroupAssignment | None = None
        self.join_error: StreamregError | None = None

    def on_partitions_assigned(self, assigned: Iterable[kafka.TopicPartition]) -> None:
        for partition in assigned:
            self._client.pause(partition)
            self._client.seek(partition, 0)  # With no position, even a paused partition raises.
        shard_assignment = self._assignor.latest_assignment
        group_metadata = self._client.group_metadata()
        # A static member's first join returns its predecessor's assignment, with no rebalance.
        may_be_cached, self._may_be_cached = self._may_be_cached, False
        fingerprint = self._candidate.config.compute_fingerprint()
        if may_be_cached and shard_assignment.config_fingerprint != fingerprint:
            return  # Without an assignment, the next poll rejoins.
        # A commit needs the assignment's group metadata, so withholding it prevents writes.
        if self._format_version > shard_assignment.state_format_version:
            self.join_error = StateFormatError(
                f"this instance writes state format {self._format_version}, but the newest format "
                f"that every instance of {group_metadata.group_id} reads is "
                f"{shard_assignment.state_format_version}; stop all instances of the older "
                "release, then start this one"
            )
        elif shard_assignment.config_status == ConfigStatus.CONFLICTING:
            self.join_error = ConfigConflictError(
                group_metadata.group_id, shard_assignment.config_differences
            )
        else:
            if shard_assignment.config_status == ConfigStatus.ACTIVE:
                self._candidate.last_active_generation = group_metadata.generation_id
            self.assignment = GroupAssignment(shard_assignment, group_metadata)

    def on_partitions_revoked(self, revoked: Iterable[kafka.TopicPartition]) -> None:
        self.assignment = None

    def on_partitions_lost(self, lost: Iterable[kafka.TopicPartition]) -> None:
        self.assignment = None
