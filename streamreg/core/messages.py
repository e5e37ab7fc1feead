"""Batches of undecoded messages, from Kafka or from a file."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Ints
from streamreg.core.binary_arrays import BinaryArray

# Large enough to amortize the fixed cost of a batch, and small enough for the CPU cache.
BATCH_BYTES = 2 * 2**20
# The fixed cost is about 1 ms, so batches of large messages may exceed the default size.
MAX_BATCH_BYTES = 7 * 2**20
_TARGET_MESSAGE_COUNT = 8000
_MAX_PART_FRACTION = 0.95


def get_batch_bytes(bytes_per_message: float) -> int:
    """Return the target size of a batch whose messages average `bytes_per_message`."""
    return int(min(max(_TARGET_MESSAGE_COUNT * bytes_per_message, BATCH_BYTES), MAX_BATCH_BYTES))


class TopicPartition(NamedTuple):
    """A partition of a topic. A file is partition 0 of a topic with the file's name."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}]"


class PartitionRange(NamedTuple):
    """Zero or more consecutive messages of a batch that come from one partition."""

    topic_partition: TopicPartition
    message_count: int
    next_offset: int
    read_error: str = ""  # If set, one placeholder represents messages lost to this error.


class MessageBatch(NamedTuple):
    """A batch of messages, stored by column."""

    values: BinaryArray  # A null is a tombstone.
    keys: BinaryArray
    headers: BinaryArray  # each message's header section, in Kafka's record encoding
    record_timestamps_ms: Ints  # Unix milliseconds, negative where there is none
    offsets: Ints
    partition_ranges: Sequence[PartitionRange]

    @property
    def size(self) -> int:
        return len(self.offsets)

    @property
    def buffer_bytes(self) -> int:
        """The size of the buffers that the batch keeps in memory. Columns often share one."""
        columns = self.values, self.keys, self.headers
        return sum({id(column.data): len(column.data) for column in columns}.values())

    def split(self, message_fractions: Floats) -> list[MessageBatch]:
        """Return copies of consecutive parts, each with one message or fractions of at most 1."""
        totals, start, parts = np.append(0, message_fractions.cumsum()), 0, []
        # Parts of equal size leave no small remainder, and at least two guarantee progress.
        part_total = totals[-1] / max(np.ceil(totals[-1] / _MAX_PART_FRACTION), 2)
        while start < self.size:
            stop = max(int(totals.searchsorted(totals[start] + part_total)), start + 1)
            stop = min(stop, self.size)
            if totals[stop] - totals[start] > 1 or stop - start == self.size:
                stop = max(stop - 1, start + 1)
            parts.append(self._copy_messages(start, stop))
            start = stop
        return parts

    def _copy_messages(self, start: int, stop: int) -> MessageBatch:
        """Return a batch with buffers of its own, so that it keeps no other message in memory."""
        runs, run_stop = [], 0
        for run in self.partition_ranges:
            run_start, run_stop = run_stop, run_stop + run.message_count
            count = min(run_stop, stop) - max(run_start, start)
            if count > 0 and run_stop > stop:
                runs.append(PartitionRange(run.topic_partition, count, int(self.offsets[stop])))
            # An empty range belongs to the part that has the message before it.
            elif count > 0 or start < run_stop <= stop or run_stop == start == 0:
                runs.append(run._replace(message_count=count))
        rows = slice(start, stop)
        values, keys, headers = (
            binary_arrays.concatenate([column.take(rows)])
            for column in (self.values, self.keys, self.headers)
        )
        timestamps_ms, offsets = self.record_timestamps_ms[rows].copy(), self.offsets[rows].copy()
        return MessageBatch(values, keys, headers, timestamps_ms, offsets, runs)

    def get_read_errors(self) -> dict[int, str]:
        """Return the error of each placeholder for unreadable messages, by message index."""
        ends = itertools.accumulate(run.message_count for run in self.partition_ranges)
        pairs = zip(ends, self.partition_ranges, strict=True)
        return {end - 1: run.read_error for end, run in pairs if run.read_error}

    def expand_to_rows(self, message_indices: Ints) -> MessageBatch:
        """Return a batch with one entry for each row, given ascending `message_indices`."""
        stops = np.searchsorted(
            message_indices, np.cumsum([run.message_count for run in self.partition_ranges])
        )
        sizes = zip(self.partition_ranges, np.diff(stops, prepend=0).tolist(), strict=True)

        def expand_column(column: Ints) -> Ints:
            # The largest messages are alone in their batches, where a view saves 8 bytes a row.
            if self.size == 1:
                return np.broadcast_to(column, len(message_indices))
            return column[message_indices]

        values, keys, headers = (
            BinaryArray(array.data, expand_column(array.starts), expand_column(array.lengths))
            for array in (self.values, self.keys, self.headers)
        )
        runs = [run._replace(message_count=size) for run, size in sizes]
        return MessageBatch(
            values,
            keys,
            headers,
            expand_column(self.record_timestamps_ms),
            self.offsets[message_indices],
            runs,
        )


def build_message_batch(
    values: BinaryArray,
    topic_partition: TopicPartition,
    first_offset: int,
    record_timestamp_ms: int,
) -> MessageBatch:
    """Return a batch of messages that have no keys or headers and share one timestamp."""
    next_offset = first_offset + values.size
    return MessageBatch(
        values=values,
        keys=binary_arrays.repeat_string(None, values.size),
        headers=binary_arrays.repeat_string(None, values.size),
        record_timestamps_ms=np.full(values.size, record_timestamp_ms),
        offsets=np.arange(first_offset, next_offset),
        partition_ranges=[PartitionRange(topic_partition, values.size, next_offset)],
    )


def concatenate_batches(batches: Sequence[MessageBatch]) -> MessageBatch:
    """Return one batch with the messages of all `batches`, whose buffers are copied whole."""
    if len(batches) == 1:
        return batches[0]
    columns = [(batch.values, batch.keys, batch.headers) for batch in batches]
    buffers = {id(column.data): column.data for column in itertools.chain(*columns)}
    data = np.concatenate([*buffers.values()])
    buffer_starts = itertools.accumulate(map(len, buffers.values()), initial=0)
    starts_by_id = dict(zip(buffers, buffer_starts, strict=False))
    values, keys, headers = (
        BinaryArray(
            data,
            np.concatenate([part.starts + starts_by_id[id(part.data)] for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )
        for parts in zip(*columns, strict=True)
    )
    return MessageBatch(
        values=values,
        keys=keys,
        headers=headers,
        record_timestamps_ms=np.concatenate([batch.record_timestamps_ms for batch in batches]),
        offsets=np.concatenate([batch.offsets for batch in batches]),
        partition_ranges=[run for batch in batches for run in batch.partition_ranges],
    )
