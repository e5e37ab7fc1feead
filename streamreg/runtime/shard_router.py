"""Routes rows to the instances that own their shards, and skips rows that a shard already has."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.core.arrays import Ints, Mask
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.observations import UNCOUNTED_OFFSET, ObservationBatch, PartitionSlice
from streamreg.pipeline.partition_buffer import compute_buffer_fractions


class ShardRouter:
    """Selects each instance's rows of a batch, and splits this instance's into slices."""

    def __init__(
        self,
        shard_assignment: ShardAssignment,
        resume_offsets_by_shard: Mapping[TopicPartition, Ints],
        split_batch: Callable[[ObservationBatch], list[PartitionSlice]],
    ) -> None:
        """`resume_offsets_by_shard` holds the first offset that each shard's stored state lacks.

        They differ if the shards had different owners, which committed at different times.
        """
        self._shard_assignment = shard_assignment
        self._resume_offsets_by_shard = resume_offsets_by_shard
        self._split_batch = split_batch
        shards = np.arange(shard_assignment.shard_count, dtype=np.int32)
        self._instance_by_shard = shards % shard_assignment.instance_count
        is_own = self._instance_by_shard == shard_assignment.instance_index
        self._first_shard_offsets = {
            partition: np.where(is_own, offsets, np.iinfo(np.int64).max)
            for partition, offsets in resume_offsets_by_shard.items()
        }

    def route_rows(self, batch: ObservationBatch) -> list[Mask]:
        """Return, by instance, the mask of the accepted rows that belong to its shards."""
        instance_count = self._shard_assignment.instance_count
        if instance_count == 1:
            return [batch.is_accepted]
        shards = batch.series_hashes.astype(np.uint32) % self._shard_assignment.shard_count
        instances = self._instance_by_shard.take(shards)
        return [batch.is_accepted & (instances == instance) for instance in range(instance_count)]

    def split_fetched_batch(self, batch: ObservationBatch, row_mask: Mask) -> list[PartitionSlice]:
        """Return the slices of a batch that was fetched here, accepting only `row_mask`."""
        slices = self._split_new_rows(batch._replace(is_accepted=row_mask))
        return [
            partition_slice._replace(
                buffer_fraction=buffer_fraction,
                first_counted_offset=self._get_first_uncounted_offset(partition_slice.partition),
            )
            for partition_slice, buffer_fraction in zip(
                slices, compute_buffer_fractions(batch), strict=True
            )
        ]

    def split_forwarded_batch(
        self, batch: ObservationBatch, buffer_fractions: Sequence[float]
    ) -> list[PartitionSlice]:
        """Return the slices of a batch from a peer, which has counted its messages."""
        return [
            partition_slice._replace(
                buffer_fraction=buffer_fraction, first_counted_offset=UNCOUNTED_OFFSET
            )
            for partition_slice, buffer_fraction in zip(
                self._split_new_rows(batch), buffer_fractions, strict=True
            )
        ]

    def _get_first_uncounted_offset(self, partition: TopicPartition) -> int:
        return int(
            self._resume_offsets_by_shard[partition][
                self._shard_assignment.get_shard_for_partition(partition)
            ]
        )

    def _split_new_rows(self, batch: ObservationBatch) -> list[PartitionSlice]:
        """Split `batch`, after unsetting in its mask the rows that stored state includes."""
        start, offsets = 0, batch.messages.offsets
        for partition_range in batch.messages.partition_ranges:
            rows = slice(start, start := start + partition_range.message_count)
            resume_offsets = self._resume_offsets_by_shard[partition_range.topic_partition]
            if partition_range.message_count and offsets[rows.start] < resume_offsets.max():
                shards = batch.series_hashes[rows] % self._shard_assignment.shard_count
                batch.is_accepted[rows] &= offsets[rows] >= resume_offsets[shards]
        slices = self._split_batch(batch)
        if batch.shared_keys is None:
            return slices
        first_offsets = self._first_shard_offsets
        return [each._replace(first_shard_offsets=first_offsets[each.partition]) for each in slices]
