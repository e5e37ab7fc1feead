"""The messages of one poll, which stay compressed until they are read."""

import itertools
from collections import deque
from collections.abc import Iterator, Mapping, Set
from concurrent.futures import Executor, Future

from streamreg.core.messages import BATCH_BYTES, MessageBatch, TopicPartition, concatenate_batches

# Smaller batches are merged, so that many slow partitions cost no more than one fast one.
_MIN_BATCH_BYTES = BATCH_BYTES // 2


class PolledBatches:
    """Reads the partitions of a poll in turn, since merging needs rows from all of them."""

    def __init__(
        self,
        readers: Mapping[TopicPartition, Iterator[MessageBatch]],
        next_offsets: Mapping[TopicPartition, int],
    ) -> None:
        """`next_offsets` has the offset at which each reader's last batch ends."""
        self._readers, self._next_offsets = dict(readers), next_offsets

    def __iter__(self) -> Iterator[MessageBatch]:
        for reader in self._readers.values():
            yield from reader

    @property
    def partitions(self) -> Set[TopicPartition]:
        """The partitions of which `pop_batch` has not returned every batch."""
        return self._readers.keys()

    def pop_batch(self, skipped_partitions: Set[TopicPartition]) -> MessageBatch | None:
        """Return the next batch of the partitions that are not skipped, if they have one."""
        batches: list[MessageBatch] = []
        total_bytes = 0
        queue = deque(each for each in self._readers if each not in skipped_partitions)
        while queue and total_bytes < _MIN_BATCH_BYTES:
            reader = self._readers.pop(partition := queue.popleft())
            batch = next(reader)
            if batches and batch.buffer_bytes >= _MIN_BATCH_BYTES:
                # A large batch is returned alone by the next call, to avoid copying it.
                self._readers = {partition: itertools.chain([batch], reader), **self._readers}
                break
            if batch.partition_ranges[-1].next_offset != self._next_offsets[partition]:
                self._readers[partition] = reader
                queue.append(partition)
            batches.append(batch)
            total_bytes += batch.buffer_bytes
        return concatenate_batches(batches) if batches else None


class PollQueue:
    """The polls that have unread messages, oldest first. Call its methods from one thread."""

    def __init__(self) -> None:
        self._polls: list[PolledBatches] = []
        self._prefetch: Future[MessageBatch | None] | None = None

    def append_poll(self, batches: PolledBatches) -> None:
        self._wait_for_prefetch()
        self._polls.append(batches)

    @property
    def has_prefetched_batch(self) -> bool:
        return self._wait_for_prefetch() is not None

    def count_readable(self, skipped_partitions: Set[TopicPartition]) -> int:
        """Return the number of polls with unparsed messages of a partition that is not skipped."""
        self._wait_for_prefetch()
        return sum(not batches.partitions <= skipped_partitions for batches in self._polls)

    def prefetch_batch(self, skipped_partitions: Set[TopicPartition], executor: Executor) -> None:
        """Verify, decompress and parse the next batch on `executor`.

        The next call of any method waits for that, and raises its error.
        """
        if not self.has_prefetched_batch:
            self._prefetch = executor.submit(self._read_batch, frozenset(skipped_partitions))

    def pop_batch(self, skipped_partitions: Set[TopicPartition]) -> MessageBatch | None:
        """Return the prefetched batch, or else the oldest of a partition that is not skipped."""
        messages, self._prefetch = self._wait_for_prefetch(), None
        return messages or self._read_batch(skipped_partitions)

    def _wait_for_prefetch(self) -> MessageBatch | None:
        return self._prefetch.result() if self._prefetch else None

    def _read_batch(self, skipped_partitions: Set[TopicPartition]) -> MessageBatch | None:
        self._polls = [batches for batches in self._polls if batches.partitions]
        for batches in self._polls:
            if messages := batches.pop_batch(skipped_partitions):
                return messages
        return None
