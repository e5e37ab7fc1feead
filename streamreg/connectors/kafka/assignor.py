"""The consumer group's assignment protocol.

Members of different releases exchange these messages during a rolling upgrade. A decoder ignores
unknown JSON fields, so a field may be added if it has a default.
"""

import contextlib
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
from kafka.coordinator.assignors.abstract import (
    AbstractPartitionAssignor,
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

from streamreg.config.comparison import list_conflicts, list_differences
from streamreg.config.root import ServiceConfig
from streamreg.config.summary import ConfigSummary
from streamreg.connectors.kafka.admin import KafkaAdmin, TopicMetadata
from streamreg.connectors.kafka.assignment import INITIAL_FORMAT_VERSION, ShardAssignment
from streamreg.connectors.kafka.election import Candidate, ConfigStatus, elect_config
from streamreg.core.errors import StreamregError

_MAX_LISTED_DIFFERENCES = 20  # The broker stores every member's assignment in one record.


class SubscriptionMetadata(msgspec.Struct):
    """What a member sends to the group leader when it joins."""

    shard_count: int = msgspec.field(name="shards")
    partition_counts: dict[str, int] = msgspec.field(name="partitions")  # by input topic
    nonce: str  # The broker does not rebalance for a member that rejoins with the same metadata.
    readable_format_versions: tuple[int, ...] = (INITIAL_FORMAT_VERSION,)
    candidate: bytes = b""  # an encoded `Candidate`
    session_timeout_ms: int = 0


class RunningConfig(NamedTuple):
    """The active configuration of a consumer group."""

    config: ConfigSummary
    session_timeout_seconds: float  # the longest of any member


class ShardAssignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """Assigns shards round-robin by member id, to the members with the elected configuration.

    kafka-python dictates the method names.
    """

    name = "streamreg"
    latest_assignment: ShardAssignment
    session_timeout_ms: int

    def __init__(
        self,
        shard_count: int,
        input_topics: Mapping[str, TopicMetadata],
        readable_format_versions: Iterable[int],
        candidate: Candidate,
    ) -> None:
        self.input_topics = input_topics
        self._shard_count, self._candidate = shard_count, candidate
        self._readable_format_versions = tuple(readable_format_versions)

    def metadata(self, topics: Iterable[str]) -> Any:
        """Return this member's subscription."""
        partition_counts = {
            name: topic.partition_count for name, topic in self.input_topics.items()
        }
        subscription = SubscriptionMetadata(
            self._shard_count,
            partition_counts,
            uuid.uuid4().hex,
            self._readable_format_versions,
            self._candidate.to_bytes(),
            self.session_timeout_ms,
        )
        return ConsumerProtocolSubscription(0, list(topics), msgspec.json.encode(subscription))

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        """Return the assignment of each member id. Runs on the group leader only."""
        subscriptions = {
            member.member_id: _decode_subscription(bytes(member.metadata.user_data))
            for member in members
        }
        candidates = {
            member_id: Candidate.from_bytes(subscriptions[member_id].candidate)
            for member_id in sorted(subscriptions)
        }
        format_version = _find_newest_common_version(subscriptions.values())
        # A member that writes a newer format exits, so its configuration must not be elected.
        eligible = [
            candidate
            for member_id, candidate in candidates.items()
            if max(subscriptions[member_id].readable_format_versions) == format_version
        ]
        elected = elect_config(eligible or candidates.values())
        fingerprints = {
            member_id: candidate.config.compute_fingerprint()
            for member_id, candidate in candidates.items()
        }
        elected_fingerprint = elected.compute_fingerprint()
        active_ids = [each for each in candidates if fingerprints[each] == elected_fingerprint]
        other_ids = [each for each in candidates if each not in active_ids]
        active = [subscriptions[member_id] for member_id in active_ids]
        partition_counts = {
            name: max(subscription.partition_counts.get(name, 0) for subscription in active)
            for name in active[0].partition_counts
        }
        shard_count = min(subscription.shard_count for subscription in active)
        other_configs = [candidates[member_id].config for member_id in other_ids]
        assignments = {}
        for instance_index, member_id in enumerate(active_ids + other_ids):
            if member_id in active_ids:
                status, differences = (
                    ConfigStatus.ACTIVE,
                    _merge_differences(elected, other_configs),
                )
            else:
                status, differences = _compare_with_elected(candidates[member_id].config, elected)
            assignment = ShardAssignment(
                shard_count,
                min(len(active), shard_count),
                instance_index,
                partition_counts,
                format_version,
                config_fingerprint=fingerprints[member_id],
                config_status=status,
                config_differences=tuple(differences[:_MAX_LISTED_DIFFERENCES]),
            )
            assignments[member_id] = _encode_assignment(assignment)
        return assignments

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self.latest_assignment = msgspec.json.decode(
            bytes(assignment.user_data), type=ShardAssignment
        )


def fetch_running_config(admin: KafkaAdmin, config: ServiceConfig) -> RunningConfig | None:
    """Return the active configuration of the service's group, without joining it.

    Returns None if the group is empty, is rebalancing or cannot be described. A static member
    that an instance with `config` would replace is ignored.
    """
    own_instance_id = config.kafka.client.get("group_instance_id")
    subscriptions = []
    with contextlib.suppress(StreamregError, msgspec.DecodeError):
        subscriptions = [
            _decode_subscription(user_data)
            for instance_id, user_data in admin.get_group_subscriptions(config.name)
            if instance_id is None or instance_id != own_instance_id
        ]
    if not (
        candidates := [Candidate.from_bytes(s.candidate) for s in subscriptions if s.candidate]
    ):
        return None
    timeout_ms = max(subscription.session_timeout_ms for subscription in subscriptions)
    return RunningConfig(elect_config(candidates), timeout_ms / 1000)


def _decode_subscription(user_data: bytes) -> SubscriptionMetadata:
    return msgspec.json.decode(user_data, type=SubscriptionMetadata)


def _compare_with_elected(
    config: ConfigSummary, elected: ConfigSummary
) -> tuple[ConfigStatus, list[str]]:
    if conflicts := list_conflicts(config, elected):
        return ConfigStatus.CONFLICTING, conflicts
    return ConfigStatus.INACTIVE, list_differences(config, elected)


def _merge_differences(config: ConfigSummary, others: Iterable[ConfigSummary]) -> list[str]:
    """Return the distinct differences from those of `others` that stay in the group."""
    standby_configs = (other for other in others if not list_conflicts(config, other))
    return sorted({each for other in standby_configs for each in list_differences(config, other)})


def _find_newest_common_version(subscriptions: Iterable[SubscriptionMetadata]) -> int:
    """Return the newest state format version that all `subscriptions` read, or 0 if none."""
    version_sets = (set(subscription.readable_format_versions) for subscription in subscriptions)
    return max(set.intersection(*version_sets), default=0)


def _encode_assignment(assignment: ShardAssignment) -> Any:
    partitions_by_topic: dict[str, list[int]] = {name: [] for name in assignment.partition_counts}
    for topic, partition in assignment.assigned_partitions:
        partitions_by_topic[topic].append(partition)
    user_data = msgspec.json.encode(assignment)
    return ConsumerProtocolAssignment(0, list(partitions_by_topic.items()), user_data)
