"""The assignment of shards and input partitions in one generation of the consumer group."""

import msgspec

from streamreg.connectors.kafka.election import ConfigStatus
from streamreg.core.messages import TopicPartition

# Implied by a group message that has no version field: releases that predate the field use only
# this state format.
INITIAL_FORMAT_VERSION = 1


class ShardAssignment(msgspec.Struct, frozen=True):
    """One instance's share of the work. The group leader sends it as JSON.

    A series belongs to the shard that Kafka's default partitioner would give its name. An input
    partition is read by the owner of its shard, so a topic keyed by series needs no repartitioning.
    """

    shard_count: int = msgspec.field(name="shards")
    instance_count: int = msgspec.field(name="instances")  # active; further members are standbys
    instance_index: int = msgspec.field(name="index")
    partition_counts: dict[str, int] = msgspec.field(name="partitions")  # by input topic
    # The newest state format that every member reads, or 0 if they have none in common.
    state_format_version: int = INITIAL_FORMAT_VERSION
    config_fingerprint: str = ""  # of the configuration that this member announced
    config_status: ConfigStatus = ConfigStatus.ACTIVE
    # From the active configuration, or for an active member from the others.
    config_differences: tuple[str, ...] = ()

    @property
    def assigned_shards(self) -> range:
        """The shards of this instance; empty for a standby."""
        return range(
            self.instance_index,
            self.shard_count if self.instance_index < self.instance_count else 0,
            self.instance_count,
        )

    @property
    def peer_indices(self) -> list[int]:
        """The indices of the other active instances."""
        return [
            peer_index
            for peer_index in range(self.instance_count)
            if peer_index != self.instance_index
        ]

    @property
    def input_partitions(self) -> list[TopicPartition]:
        """Every input partition, in the same order on every instance."""
        return [
            TopicPartition(topic, partition)
            for topic, partition_count in sorted(self.partition_counts.items())
            for partition in range(partition_count)
        ]

    @property
    def assigned_partitions(self) -> list[TopicPartition]:
        """The input partitions that this instance reads."""
        return [
            partition
            for partition in self.input_partitions
            if self.get_shard_for_partition(partition) % self.instance_count == self.instance_index
        ]

    def get_shard_for_partition(self, topic_partition: TopicPartition) -> int:
        """Return the shard that counts the partition's messages and rejects its invalid ones."""
        return topic_partition.partition % self.shard_count
