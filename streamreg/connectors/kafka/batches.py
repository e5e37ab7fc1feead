"""Parses the record batch headers of a fetched partition, and selects the committed batches.

The layout is message format v2: https://kafka.apache.org/documentation/#recordbatch
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamreg.connectors.kafka.checksums import find_first_crc_mismatch
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, read_big_endian, to_signed
from streamreg.core.jit import helper, kernel

CODEC_MASK, LOG_APPEND_TIME_FLAG, TRANSACTIONAL_FLAG, _CONTROL_FLAG = 0x07, 0x08, 0x10, 0x20
_MAGIC = 2
# Byte positions within a batch. The batch length counts from the end of the length field.
_LENGTH_END, _MAGIC_POSITION, _CRC_START, _HEADER_BYTES = 12, 16, 21, 61


class CorruptBatchError(Exception):
    """A record batch is malformed or fails its checksum."""

    pass


class BatchHeaders(NamedTuple):
    """Record batch headers, as one column per field."""

    start: Ints  # of the records, in the fetched bytes
    end: Ints
    base_offset: Ints
    next_offset: Ints  # Compaction may have removed the records just before it.
    leader_epoch: Ints
    crc: Ints
    attributes: Ints
    base_timestamp_ms: Ints
    max_timestamp_ms: Ints
    producer_id: Ints
    record_count: Ints

    def take(self, rows: Mask | slice) -> BatchHeaders:
        return BatchHeaders._make(column[rows] for column in self)


def scan_batch_headers(data: Bytes) -> BatchHeaders:
    """Return the headers of the complete batches in `data`, without verifying checksums.

    The fetch size limit may truncate the last batch, which is omitted.
    """
    batch_count = _count_batches(data)
    if batch_count < 0:
        raise CorruptBatchError("a record batch is corrupt, or in a format older than Kafka 0.11")
    batches = BatchHeaders._make(np.empty((len(BatchHeaders._fields), batch_count), np.int64))
    _parse_headers(data, batches)
    return batches


def verify_checksums(data: Bytes, batches: BatchHeaders) -> None:
    """Raise `CorruptBatchError` if any batch fails its CRC-32C."""
    starts = batches.start - (_HEADER_BYTES - _CRC_START)
    mismatch_index = find_first_crc_mismatch(
        BinaryArray(data, starts, batches.end - starts), batches.crc
    )
    if mismatch_index is not None:
        offset = batches.base_offset[mismatch_index]
        raise CorruptBatchError(f"the record batch at offset {offset} fails its checksum")


def select_committed_batches(
    batches: BatchHeaders, aborted_transactions: Iterable[tuple[int, int]]
) -> BatchHeaders:
    """Drop control batches and the transactions given as (producer id, first offset)."""
    keep_mask = (batches.attributes & _CONTROL_FLAG) == 0
    for producer_id, first_offset in aborted_transactions:
        first_index = int(np.searchsorted(batches.next_offset, first_offset, side="right"))
        _drop_transaction(batches, first_index, producer_id, keep_mask)
    return batches if keep_mask.all() else batches.take(keep_mask)


@kernel
def _count_batches(data: Bytes) -> int:
    """Return the number of complete batches, or -1 if a header is invalid."""
    batch_count = position = 0
    while position + _MAGIC_POSITION < len(data):
        end = _read_batch_end(data, position)
        if data[position + _MAGIC_POSITION] != _MAGIC or end < position + _HEADER_BYTES:
            return -1
        if end > len(data):
            break
        batch_count, position = batch_count + 1, end
    return batch_count


@kernel
def _parse_headers(data: Bytes, batches: BatchHeaders) -> None:
    """Fill `batches`, which has a row for each batch that `_count_batches` has validated."""
    position = 0
    for index in range(len(batches.start)):
        batches.start[index] = position + _HEADER_BYTES
        batches.base_offset[index] = read_big_endian(data, position, 8)
        batches.leader_epoch[index] = to_signed(read_big_endian(data, position + 12, 4), 4)
        batches.crc[index] = read_big_endian(data, position + 17, 4)
        batches.attributes[index] = read_big_endian(data, position + 21, 2)
        last_offset_delta = read_big_endian(data, position + 23, 4)
        batches.next_offset[index] = batches.base_offset[index] + last_offset_delta + 1
        batches.base_timestamp_ms[index] = read_big_endian(data, position + 27, 8)
        batches.max_timestamp_ms[index] = read_big_endian(data, position + 35, 8)
        batches.producer_id[index] = read_big_endian(data, position + 43, 8)
        batches.record_count[index] = read_big_endian(data, position + 57, 4)
        position = batches.end[index] = _read_batch_end(data, position)


@helper
def _read_batch_end(data: Bytes, start: int) -> int:
    return start + _LENGTH_END + to_signed(read_big_endian(data, start + 8, 4), 4)


@kernel
def _drop_transaction(
    batches: BatchHeaders, first_index: int, producer_id: int, keep_mask: Mask
) -> None:
    """Clear `keep_mask` for the producer's transactional batches up to its next marker.

    A producer has one open transaction at a time, so that marker is the abort.
    """
    for index in range(first_index, len(keep_mask)):
        if (
            batches.producer_id[index] == producer_id
            and batches.attributes[index] & TRANSACTIONAL_FLAG
        ):
            if batches.attributes[index] & _CONTROL_FLAG:
                return
            keep_mask[index] = False
