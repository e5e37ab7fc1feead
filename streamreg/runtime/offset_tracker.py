"""The offset of each of an instance's shards in each input partition.

Offsets come from the stored state. Group offsets can expire or be rewound, so they are written
but never read.
"""

import logging
from collections.abc import Mapping

import numpy as np

from streamreg.connectors.kafka.admin import KafkaAdmin, TopicMetadata
from streamreg.connectors.kafka.assignment import ShardAssignment
from streamreg.core.arrays import Ints
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.restored_topics import TopicIds
from streamreg.state.codec import ShardCheckpoint
from streamreg.state.command_state import OffsetsByTopic, TopicOffsets

log = logging.getLogger(__name__)

Offsets = Mapping[TopicPartition, int]


class OffsetTracker:
    """The offsets at which a task resumes, and those that it has committed since."""

    def __init__(
        self,
        admin: KafkaAdmin,
        input_topics: Mapping[str, TopicMetadata],
        shard_assignment: ShardAssignment,
        checkpoints: Mapping[int, ShardCheckpoint],
    ) -> None:
        self.shard_assignment, self._input_topics = shard_assignment, input_topics
        self._log_start_offsets = admin.get_start_offsets(shard_assignment.input_partitions)
        end_offsets = admin.get_end_offsets(
            shard_assignment.input_partitions, include_open_transactions=True
        )
        self.ids_by_topic = {
            name: _find_topic_ids(input_topics[name], checkpoints)
            for name in shard_assignment.partition_counts
        }
        self.lost_offset_count = 0  # deleted before they were read
        # By partition and then by shard, the first offset that the shard's state lacks.
        self.resume_offsets_by_shard: dict[TopicPartition, Ints] = {}
        for partition in shard_assignment.input_partitions:
            offsets, lost_offset_count = self._compute_resume_offsets(
                partition, checkpoints, end_offsets[partition]
            )
            self.resume_offsets_by_shard[partition] = offsets
            self.lost_offset_count += lost_offset_count
        # The first offset that any of this instance's shards lacks.
        self.committed_offsets: Offsets = {
            partition: int(offsets[shard_assignment.assigned_shards].min())
            for partition, offsets in self.resume_offsets_by_shard.items()
        }

    def get_seek_offsets(self, group_offsets: Offsets) -> dict[TopicPartition, int]:
        """Return `group_offsets` for the partitions read here, raised to their log start."""
        return {
            partition: max(group_offsets[partition], self._log_start_offsets[partition])
            for partition in self.shard_assignment.assigned_partitions
        }

    def get_positions(self, offsets: Offsets) -> dict[str, TopicOffsets]:
        """Return `offsets`, which has every input partition, as they are stored."""
        return encode_offsets(offsets, self._input_topics)

    def get_leading_positions(
        self, processed_offsets: Offsets
    ) -> dict[int, dict[str, TopicOffsets]]:
        """Return the resume offsets of each shard that is ahead of `processed_offsets` anywhere."""
        is_ahead = np.zeros(self.shard_assignment.shard_count, np.bool_)
        resume_offsets = self.resume_offsets_by_shard.items()
        for partition, offsets in resume_offsets:
            is_ahead |= offsets > processed_offsets[partition]
        return {
            shard: self.get_positions(
                {each: offsets.item(shard) for each, offsets in resume_offsets}
            )
            for shard in self.shard_assignment.assigned_shards
            if is_ahead[shard]
        }

    def _compute_resume_offsets(
        self, partition: TopicPartition, checkpoints: Mapping[int, ShardCheckpoint], end_offset: int
    ) -> tuple[Ints, int]:
        """Return each shard's resume offset in `partition`, and the count of lost offsets."""
        start_offset = self._log_start_offsets[partition]
        resume_offsets = np.zeros(self.shard_assignment.shard_count, np.int64)
        stored_offsets, topic = [], self._input_topics[partition.topic]
        for shard, checkpoint in checkpoints.items():
            position = checkpoint.offsets_by_topic.get(partition.topic)
            is_current = position and topic.matches_id(position.topic_id)
            if position and is_current and partition.partition < len(position.offsets):
                resume_offsets[shard] = position.offsets[partition.partition]
                stored_offsets.append(position.offsets[partition.partition])
        lost_offset_count = max(start_offset - min(stored_offsets, default=start_offset), 0)
        if lost_offset_count:
            log.error(
                "%s: %d offsets were deleted before they were read", partition, lost_offset_count
            )
        if (max_offset := max(stored_offsets, default=end_offset)) > end_offset:
            log.error("%s was truncated from offset %d to %d", partition, max_offset, end_offset)
        return resume_offsets.clip(start_offset, end_offset), lost_offset_count


def encode_offsets(offsets: Offsets, topics: Mapping[str, TopicMetadata]) -> OffsetsByTopic:
    """Return `offsets`, which has every partition of its topics, with the topics' ids."""
    encoded: OffsetsByTopic = {}
    for (name, _), offset in sorted(offsets.items()):
        encoded.setdefault(name, TopicOffsets(topics[name].id, [])).offsets.append(offset)
    return encoded


def _find_topic_ids(topic: TopicMetadata, checkpoints: Mapping[int, ShardCheckpoint]) -> TopicIds:
    """Return the ids of `topic`, and log it if any checkpoint has another."""
    for checkpoint in checkpoints.values():
        position = checkpoint.offsets_by_topic.get(topic.name)
        if position and not topic.matches_id(position.topic_id):
            log.warning(
                "%s was deleted and created again; reading it from its start. Restored rows that "
                "were already learned are skipped as duplicates, unless input.duplicates is keep",
                topic.name,
            )
            return TopicIds(position.topic_id, topic.id)
    return TopicIds(topic.id, topic.id, topic.id_aliases)
