"""Positions in the input: where each shard is, and how commands and backfills store theirs."""

from collections.abc import Callable, Iterable, Mapping

from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.core.arrays import Ints
from streamreg.core.messages import TopicPartition
from streamreg.runtime.offset_tracker import Offsets, encode_offsets
from streamreg.state.command_state import OffsetsByTopic


def has_reached(offsets: Offsets, target_offsets: Offsets) -> bool:
    return all(offsets[partition] >= target for partition, target in target_offsets.items())


def compute_maximum(first: Offsets, second: Offsets) -> Offsets:
    return {partition: max(offset, second[partition]) for partition, offset in first.items()}


class InputPositions:
    """The positions of a task's shards."""

    def __init__(
        self,
        topics: Mapping[str, TopicMetadata],
        resume_offsets_by_shard: Mapping[TopicPartition, Ints],
        get_processed_offsets: Callable[[], Offsets],
    ) -> None:
        self._topics, self._resume_offsets_by_shard = topics, resume_offsets_by_shard
        self.get_processed_offsets = get_processed_offsets

    def get_live_offsets(self, shards: Iterable[int]) -> Offsets:
        """Return the first offset from which the task will yet process rows of all `shards`."""
        shard_list, processed_offsets = list(shards), self.get_processed_offsets()
        return {
            partition: max(processed_offsets[partition], int(offsets[shard_list].max()))
            for partition, offsets in self._resume_offsets_by_shard.items()
        }

    def encode_offsets(self, offsets: Offsets) -> OffsetsByTopic:
        return encode_offsets(offsets, self._topics)

    def decode_offsets(self, encoded: OffsetsByTopic) -> Offsets:
        """Return an offset for every input partition, which is 0 where `encoded` has none."""
        offsets = dict.fromkeys(self._resume_offsets_by_shard, 0)
        for name, stored in encoded.items():
            if name in self._topics and self._topics[name].matches_id(stored.topic_id):
                for number, offset in enumerate(stored.offsets):
                    if (partition := TopicPartition(name, number)) in offsets:
                        offsets[partition] = offset
        return offsets
