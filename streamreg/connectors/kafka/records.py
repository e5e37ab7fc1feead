"""Parses record batches into columnar messages, with no Python code per record."""

import mmap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.connectors.kafka.batches import (
    CODEC_MASK,
    LOG_APPEND_TIME_FLAG,
    BatchHeaders,
    CorruptBatchError,
    select_committed_batches,
    verify_checksums,
)
from streamreg.connectors.kafka.compression import decompress_into
from streamreg.core.arrays import Bytes, Ints
from streamreg.core.binary_arrays import BinaryArray, as_byte_array, read_varint
from streamreg.core.jit import kernel
from streamreg.core.messages import (
    BATCH_BYTES,
    MAX_BATCH_BYTES,
    MessageBatch,
    PartitionRange,
    TopicPartition,
    get_batch_bytes,
)

# Producers make batches of about 1 MB at most before compression.
MAX_DECOMPRESSED_BYTES = 128 * 2**20
_MIN_RECORD_BYTES = 7
# A record's columns take 64 bytes, however well it compresses.
_MAX_PARSED_RECORD_COUNT = 2**17
_MAX_PARSED_BYTES = 16 * 2**20


class PartitionFetch(NamedTuple):
    """The unparsed data that one fetch returned for one partition."""

    partition: TopicPartition
    first_offset: int  # The first batch may begin before it.
    next_offset: int
    data: Bytes
    batches: BatchHeaders  # not yet verified
    aborted_transactions: Sequence[tuple[int, int]] = ()  # (producer id, first offset)

    def get_verified_data_batches(self) -> BatchHeaders:
        """Verify every checksum, and return the batches other than markers and aborted ones."""
        verify_checksums(self.data, self.batches)
        return select_committed_batches(self.batches, self.aborted_transactions)


class RecordBatchReader:
    """Decompresses and parses fetched record batches. Not thread-safe."""

    def __init__(self) -> None:
        # An anonymous mapping uses memory only for the pages that are written.
        self._mapping = mmap.mmap(-1, MAX_BATCH_BYTES + MAX_DECOMPRESSED_BYTES, mmap.MAP_PRIVATE)
        self._scratch = as_byte_array(memoryview(self._mapping))
        self._write_count = 0  # shows a suspended iterator whether another has used the buffer

    def read_messages(self, fetch: PartitionFetch) -> Iterator[MessageBatch]:
        """Yield at least one message batch. The last ends at `fetch.next_offset`."""
        # Verifying here overlaps with the next fetch and with decoding the previous batch.
        batches = fetch.get_verified_data_batches()
        if not (batches.attributes & CODEC_MASK).any():
            yield _parse_records(fetch._replace(batches=batches))
            return
        batch_index = 0
        while batch_index < len(batches.start):
            remaining = batches.take(slice(batch_index, None))
            end_positions, is_unreadable = self._decompress_batches(fetch.data, remaining)
            decompressed = remaining.take(slice(len(end_positions)))._replace(
                start=np.append(0, end_positions[:-1]), end=end_positions
            )
            batch_index += len(end_positions)
            is_last = batch_index == len(batches.start)
            next_offset = fetch.next_offset if is_last else int(decompressed.next_offset[-1])
            data = self._scratch[: end_positions[-1]]
            partial_fetch = fetch._replace(next_offset=next_offset, data=data, batches=decompressed)
            if is_unreadable:
                self._release_scratch_pages()
                yield _build_unreadable_placeholder(partial_fetch)
            elif (
                len(data) > _MAX_PARSED_BYTES
                or decompressed.record_count.sum() > _MAX_PARSED_RECORD_COUNT
            ):
                compressed = fetch._replace(batches=remaining.take(slice(len(end_positions))))
                yield from self._parse_in_parts(partial_fetch, compressed)
            else:
                yield _parse_records(partial_fetch._replace(data=data.copy()))

    def _parse_in_parts(
        self, fetch: PartitionFetch, compressed: PartitionFetch
    ) -> Iterator[MessageBatch]:
        """Yield batches of bounded size from `fetch`, whose data is in the scratch buffer."""
        write_count = self._write_count
        for part in _split_records(fetch):
            if write_count != self._write_count:
                self._decompress_batches(compressed.data, compressed.batches)
                write_count = self._write_count
            start, end = part.batches.start[0], part.batches.end[-1]
            batches = part.batches._replace(
                start=part.batches.start - start, end=part.batches.end - start
            )
            data = fetch.data[start:end].copy()
            if end == len(fetch.data):
                self._release_scratch_pages()
            yield _parse_records(part._replace(data=data, batches=batches))

    def _release_scratch_pages(self) -> None:
        self._write_count += 1
        self._mapping.madvise(mmap.MADV_DONTNEED)

    def _decompress_batches(self, data: Bytes, batches: BatchHeaders) -> tuple[Ints, bool]:
        """Decompress about one message batch's worth of `batches` into the scratch buffer.

        Returns the end position of each decompressed record batch, and whether decompression
        failed. A batch that fails is always returned alone.
        """
        self._write_count += 1
        end_positions, end = [], 0
        codecs = batches.attributes & CODEC_MASK
        cumulative_record_counts = np.maximum(batches.record_count.cumsum(), 1)
        columns = codecs, batches.start, batches.end, cumulative_record_counts
        for codec, start, stop, record_count in zip(*columns, strict=True):
            output_buffer = self._scratch[end : end + MAX_DECOMPRESSED_BYTES]
            decompressed_bytes = decompress_into(int(codec), data[start:stop], output_buffer)
            if decompressed_bytes is None:
                break
            end_positions.append(end := end + decompressed_bytes)
            if record_count > _MAX_PARSED_RECORD_COUNT or (
                end >= BATCH_BYTES and end >= get_batch_bytes(end / record_count)
            ):
                break
        return np.array(end_positions or [0]), not end_positions


def _split_records(fetch: PartitionFetch) -> list[PartitionFetch]:
    """Return consecutive parts of `fetch`, dividing record batches that are large."""
    parts = []
    # The record batches before the last are together within the limits of one part.
    last = fetch.batches.take(slice(-1, None))
    if len(fetch.batches.start) > 1:
        head = fetch.batches.take(slice(-1))
        parts.append(fetch._replace(next_offset=int(head.next_offset[-1]), batches=head))
    position, remaining_count = int(last.start[0]), int(last.record_count[0])
    while True:
        max_count = min(remaining_count, _MAX_PARSED_RECORD_COUNT)
        count, end, offset_delta = _skip_records(fetch.data, position, max_count, MAX_BATCH_BYTES)
        remaining_count -= count
        if not (count and remaining_count):  # `_parse_records` reports a corrupt record.
            rest = last._replace(
                start=np.array([position]), record_count=np.array([count + remaining_count])
            )
            return [*parts, fetch._replace(batches=rest)]
        batches = last._replace(
            start=np.array([position]), end=np.array([end]), record_count=np.array([count])
        )
        next_offset = int(last.base_offset[0]) + offset_delta + 1
        if next_offset > fetch.first_offset:
            parts.append(fetch._replace(next_offset=next_offset, batches=batches))
        position = end


def _build_unreadable_placeholder(fetch: PartitionFetch) -> MessageBatch:
    """Return one placeholder message for an unreadable batch, so that only it is rejected."""
    empty = BinaryArray(fetch.data.copy(), np.zeros(1, np.int64), np.zeros(1, np.int64))
    detail = (
        f"the batch of {fetch.batches.record_count[0]:,} messages from this offset cannot be "
        f"decompressed within the limit of {MAX_DECOMPRESSED_BYTES // 2**20} MiB"
    )
    return MessageBatch(
        values=empty,
        keys=empty._replace(lengths=np.full(1, -1)),
        headers=empty,
        record_timestamps_ms=fetch.batches.max_timestamp_ms,
        offsets=np.maximum(fetch.batches.base_offset, fetch.first_offset),
        partition_ranges=[PartitionRange(fetch.partition, 1, fetch.next_offset, detail)],
    )


def _parse_records(fetch: PartitionFetch) -> MessageBatch:
    data, batches = fetch.data, fetch.batches
    capacity = min(int(batches.record_count.sum()), len(data) // _MIN_RECORD_BYTES)
    # Separate arrays, since some are freed once the messages are decoded.
    columns = [np.empty(capacity, np.int64) for _ in range(8)]
    values, keys, headers = (BinaryArray(data, *columns[row : row + 2]) for row in (0, 2, 4))
    binary_columns = values, keys, headers
    record_count = _fill_record_columns(
        data, batches, fetch.first_offset, *binary_columns, *columns[6:]
    )
    if record_count < 0:
        raise CorruptBatchError(f"a record after offset {fetch.first_offset} is corrupt")
    values, keys, headers = (column.take(slice(record_count)) for column in binary_columns)
    runs = [PartitionRange(fetch.partition, record_count, fetch.next_offset)]
    return MessageBatch(
        values, keys, headers, columns[6][:record_count], columns[7][:record_count], runs
    )


@kernel
def _skip_records(
    data: Bytes, start: int, max_count: int, target_bytes: int
) -> tuple[int, int, int]:
    """Return the count of records skipped, the position after them, and the last offset delta."""
    count, end, offset_delta = 0, start, 0
    while count < max_count and end - start < target_bytes:
        length, position = read_varint(data, end, len(data))
        if not 0 < length <= len(data) - position:
            break
        count, end = count + 1, position + length
        position = read_varint(data, position + 1, end)[1]
        offset_delta = read_varint(data, position, end)[0]
    return count, end, offset_delta


@kernel
def _fill_record_columns(
    data: Bytes,
    batches: BatchHeaders,
    first_offset: int,
    values: BinaryArray,
    keys: BinaryArray,
    headers: BinaryArray,
    timestamps_ms: Ints,
    offsets: Ints,
) -> int:
    """Fill the output columns with the records from `first_offset` on.

    Returns the record count, or -1 if a record overruns its bounds.
    """
    row = 0
    for batch_index in range(len(batches.start)):
        position, batch_end = batches.start[batch_index], batches.end[batch_index]
        for _ in range(batches.record_count[batch_index]):
            length, position = read_varint(data, position, batch_end)
            if not 0 < length <= batch_end - position:
                return -1
            end = position + length
            position += 1  # The attributes byte is unused.
            timestamp_delta_ms, position = read_varint(data, position, end)
            offset_delta, position = read_varint(data, position, end)
            key_length, key_start = read_varint(data, position, end)
            if key_length > end - key_start:
                return -1
            value_length, value_start = read_varint(data, key_start + max(key_length, 0), end)
            if max(value_length, 0) > end - value_start:
                return -1
            position = end
            if batches.base_offset[batch_index] + offset_delta < first_offset:
                continue
            if row == len(offsets):
                return -1
            offsets[row] = batches.base_offset[batch_index] + offset_delta
            timestamps_ms[row] = batches.base_timestamp_ms[batch_index] + timestamp_delta_ms
            if batches.attributes[batch_index] & LOG_APPEND_TIME_FLAG:
                timestamps_ms[row] = batches.max_timestamp_ms[batch_index]
            keys.starts[row], keys.lengths[row] = key_start, max(key_length, -1)
            values.starts[row], values.lengths[row] = value_start, max(value_length, -1)
            headers.starts[row] = value_start + max(value_length, 0)
            headers.lengths[row] = end - headers.starts[row]
            row += 1
    return row
