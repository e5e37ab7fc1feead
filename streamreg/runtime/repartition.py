"""Forwards rows to the instances that own their shards, with flow control between instances."""

import contextlib
import time
from collections.abc import Mapping, Sequence, Set

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.group import GroupAssignment
from streamreg.connectors.kafka.repartition_transport import RepartitionTransport
from streamreg.connectors.kafka.topics import ServiceTopics
from streamreg.core.arrays import Mask
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.observations import ObservationBatch
from streamreg.runtime.peer_messages import (
    PeerStatus,
    RepartitionBatch,
    decode_peer_message,
    encode_peer_message,
)
from streamreg.runtime.repartition_batches import decode_batch, encode_batch

# Both are fractions of the merge buffer's budget.
_MAX_IN_FLIGHT_FRACTION = 1.0  # sent to one peer and not yet acknowledged
_ACKNOWLEDGEMENT_INTERVAL_FRACTION = 0.15
# A peer's restore has no time limit, so a lost handshake must be repeated.
_HANDSHAKE_INTERVAL_SECONDS = 10.0


class RepartitionCoordinator:
    """The protocol between the instances of one generation. Without peers it opens no client."""

    def __init__(
        self,
        config: ServiceConfig,
        admin: KafkaAdmin,
        topics: ServiceTopics,
        assignment: GroupAssignment,
        exit_stack: contextlib.ExitStack,
    ) -> None:
        shard_assignment = assignment.shard_assignment
        self._config = config
        self._partitions, self.peers = (
            shard_assignment.input_partitions,
            shard_assignment.peer_indices,
        )
        self._partition_indices = {
            partition: index for index, partition in enumerate(self._partitions)
        }
        self._received_statuses: dict[int, PeerStatus] = {}
        self._sent_statuses: dict[int, PeerStatus] = {}
        self._next_handshake_seconds = dict.fromkeys(self.peers, 0.0)
        self._sent_fractions = dict.fromkeys(self.peers, 0.0)
        self._received_fractions = dict.fromkeys(self.peers, 0.0)
        if self.peers:
            inbox = TopicPartition(topics.shards.name, shard_assignment.instance_index)
            start_offset = admin.get_end_offsets([inbox], include_open_transactions=True)[inbox]
            topic_ids = (
                topics.inputs[name].id for name in sorted(shard_assignment.partition_counts)
            )
            generation = " ".join([str(assignment.group_metadata.generation_id), *topic_ids])
            transport = RepartitionTransport(config.kafka, inbox, start_offset, generation)
            self._transport = exit_stack.enter_context(contextlib.closing(transport))

    @property
    def is_handshake_complete(self) -> bool:
        """Whether every peer's status has been received and answered."""
        return len(self._sent_statuses) == len(self.peers)

    def get_group_offsets(
        self, own_offsets: Mapping[TopicPartition, int]
    ) -> dict[TopicPartition, int]:
        """Return, by partition, the minimum of `own_offsets` and every peer's committed offset."""
        peer_offsets = [status.committed_offsets for status in self._received_statuses.values()]
        return {
            partition: min(
                [offset, *(offsets[self._partition_indices[partition]] for offsets in peer_offsets)]
            )
            for partition, offset in own_offsets.items()
        }

    def get_partitions_to_pause(
        self, full_partitions: Set[TopicPartition], required_partitions: Set[TopicPartition]
    ) -> set[TopicPartition]:
        """Return the partitions that are full on some instance and block no instance's merge."""
        partitions = self._partitions
        full, required = set(full_partitions), set(required_partitions)
        for peer, status in self._received_statuses.items():
            in_flight_fraction = self._sent_fractions[peer] - status.received_buffer_fraction
            if in_flight_fraction > _MAX_IN_FLIGHT_FRACTION:
                return set(partitions)
            full.update(partitions[index] for index in status.full_partition_indices)
            required.update(partitions[index] for index in status.required_partition_indices)
        return full - required

    def forward_rows(self, batch: ObservationBatch, row_masks: Sequence[Mask]) -> None:
        """Send each peer the rows of `batch` that `row_masks[peer]` selects."""
        for peer, status in self._received_statuses.items():
            message = encode_batch(self._config, batch, row_masks[peer], status.needs_raw_messages)
            self._sent_fractions[peer] += sum(message.buffer_fractions)
            self._transport.send_message(peer, encode_peer_message(message))

    def receive_batches(self) -> list[tuple[ObservationBatch, list[float]]]:
        """Consume the peers' messages without blocking, and record their statuses.

        Returns each forwarded batch with the buffer fractions of its partition ranges.
        """
        batches = []
        for peer, payload in self._transport.receive_messages(0) if self.peers else ():
            message = decode_peer_message(payload)
            if isinstance(message, RepartitionBatch):
                self._received_fractions[peer] += sum(message.buffer_fractions)
                batches.append((decode_batch(self._config, message), message.buffer_fractions))
            else:
                self._received_statuses[peer] = message
        return batches

    def send_status(
        self,
        committed_offsets: Mapping[TopicPartition, int],
        full_partitions: Set[TopicPartition],
        required_partitions: Set[TopicPartition],
        needs_raw_messages: bool,
    ) -> None:
        """Send this instance's status to each peer for which it has changed."""
        for peer in self.peers:
            sent_status = self._sent_statuses.get(peer)
            received_fraction = self._received_fractions[peer]
            if sent_status:
                acknowledged_fraction = sent_status.received_buffer_fraction
                if received_fraction < acknowledged_fraction + _ACKNOWLEDGEMENT_INTERVAL_FRACTION:
                    received_fraction = acknowledged_fraction
            status = PeerStatus(
                [committed_offsets[partition] for partition in self._partitions],
                self._get_partition_indices(full_partitions),
                self._get_partition_indices(required_partitions),
                received_fraction,
                needs_raw_messages,
            )
            if peer in self._received_statuses and status != sent_status:
                self._transport.send_message(peer, encode_peer_message(status))
                self._sent_statuses[peer] = status
            elif not sent_status and time.monotonic() >= self._next_handshake_seconds[peer]:
                self._transport.send_handshake(peer, encode_peer_message(status))
                self._next_handshake_seconds[peer] = time.monotonic() + _HANDSHAKE_INTERVAL_SECONDS

    def _get_partition_indices(self, partitions: Set[TopicPartition]) -> list[int]:
        return sorted(self._partition_indices[partition] for partition in partitions)
