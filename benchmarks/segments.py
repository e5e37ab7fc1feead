"""Writes a backlog as the files of a broker's log, before its topic is created.

A request may carry only one batch for a partition, so a client would take minutes to send millions
of small batches. The broker checks none of this, but both contenders verify each batch's checksum.
The layouts are those of https://kafka.apache.org/documentation/#messageformat
"""

import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cramjam
import crc32c
import numba
import numpy as np
import polars as pl

from benchmarks.workload import PARTITION_COUNT, ExpectedFits, Workload
from streamreg.core.binary_arrays import BinaryArray, as_byte_array, from_packed
from streamreg.core.hashing import hash_keys

_HEADER_DTYPE = np.dtype(
    [
        *[("base_offset", ">i8"), ("length", ">i4"), ("leader_epoch", ">i4"), ("magic", "i1")],
        *[("crc", ">u4"), ("attributes", ">i2"), ("last_offset_delta", ">i4")],
        *[("base_timestamp", ">i8"), ("max_timestamp", ">i8")],
        *[("no_producer", "14i1"), ("records", ">i4")],
    ]
)
_OFFSET_INDEX_DTYPE = np.dtype([("offset", ">i4"), ("position", ">i4")])
_TIME_INDEX_DTYPE = np.dtype([("timestamp", ">i8"), ("offset", ">i4")])
_LENGTH_END, _CRC_POSITION, _CRC_START = 12, 17, 21
_INDEX_INTERVAL_BYTES = 4096
_MAX_RECORD_OVERHEAD_BYTES = 32
# Each codec's id, and its compression function at the Java client's default level.
_CODECS = {
    "gzip": (1, partial(zlib.compress, wbits=31)),
    "zstd": (4, partial(cramjam.zstd.compress, level=3)),
}


def write_backlog(workload: Workload, log_directory: Path, topic: str) -> ExpectedFits:
    """Write the segments of `topic` under the broker's `log_directory`.

    Each record's timestamp is that of its reading.
    """
    segments = [
        _SegmentWriter(log_directory / f"{topic}-{partition}", workload)
        for partition in range(PARTITION_COUNT)
    ]
    expected = ExpectedFits(workload)
    with ThreadPoolExecutor() as pool:
        for readings in workload.generate_readings():
            expected.add(readings)
            messages = workload.encode(readings).with_columns(readings["ts"])
            partitions = hash_keys(_to_binary_array(messages["key"])) % PARTITION_COUNT
            partition_messages = [
                messages.filter(partitions == partition) for partition in range(PARTITION_COUNT)
            ]
            list(pool.map(_SegmentWriter.append_messages, segments, partition_messages))
    return expected


class _SegmentWriter:
    def __init__(self, directory: Path, workload: Workload) -> None:
        directory.mkdir()
        self._path, self._workload = directory / f"{0:020}", workload
        self._offset = self._position = 0

    def append_messages(self, messages: pl.DataFrame) -> None:
        timestamps_ms, max_batch_records = (
            messages["ts"].to_numpy(),
            self._workload.max_batch_records,
        )
        first_rows = np.arange(0, len(timestamps_ms), max_batch_records)
        last_rows = np.minimum(first_rows + max_batch_records, len(timestamps_ms)) - 1
        codec, bodies = self._encode_bodies(
            _to_binary_array(messages["key"]), _to_binary_array(messages["body"]), timestamps_ms
        )
        headers = np.zeros(len(first_rows), _HEADER_DTYPE)
        headers["base_offset"], headers["records"] = (
            self._offset + first_rows,
            last_rows - first_rows + 1,
        )
        headers["length"] = _HEADER_DTYPE.itemsize - _LENGTH_END + bodies.lengths
        headers["magic"], headers["attributes"], headers["no_producer"] = 2, codec, -1
        headers["base_timestamp"], headers["max_timestamp"] = (
            timestamps_ms[first_rows],
            timestamps_ms[last_rows],
        )
        headers["last_offset_delta"] = last_rows - first_rows
        content, starts = _assemble_batches(headers, bodies)

        positions = self._position + starts
        assert positions[-1] < 2**31, "a partition must fit in one segment"
        indexed = np.flatnonzero(np.diff(positions // _INDEX_INTERVAL_BYTES)) + 1
        offsets = self._offset + last_rows[indexed]
        self._append_to_file(".log", content)
        self._append_to_file(
            ".index", np.rec.fromarrays([offsets, positions[indexed]], _OFFSET_INDEX_DTYPE)
        )
        self._append_to_file(
            ".timeindex",
            np.rec.fromarrays([timestamps_ms[last_rows[indexed]], offsets], _TIME_INDEX_DTYPE),
        )
        self._offset, self._position = (
            self._offset + len(timestamps_ms),
            self._position + len(content),
        )

    def _encode_bodies(
        self, keys: BinaryArray, values: BinaryArray, timestamps_ms: np.ndarray
    ) -> tuple[int, BinaryArray]:
        """Return the codec id, and the encoded records of each batch."""
        max_batch_records = self._workload.max_batch_records
        output = np.empty(
            len(keys.data) + len(values.data) + _MAX_RECORD_OVERHEAD_BYTES * len(timestamps_ms),
            "u1",
        )
        sizes = np.zeros(-(-len(timestamps_ms) // max_batch_records), np.int64)
        _write_records(keys, values, timestamps_ms, max_batch_records, output, sizes)
        if self._workload.compression == "none":
            return 0, from_packed(output, sizes)
        codec, compress = _CODECS[self._workload.compression]
        compressed = [bytes(compress(body)) for body in from_packed(output, sizes).to_list()]
        return codec, from_packed(
            as_byte_array(b"".join(compressed)), np.array(list(map(len, compressed)))
        )

    def _append_to_file(self, suffix: str, content: np.ndarray) -> None:
        with self._path.with_suffix(suffix).open("ab") as file:
            file.write(content.view(np.uint8))


def _to_binary_array(texts: pl.Series) -> BinaryArray:
    data = as_byte_array(texts.str.join().cast(pl.Binary).item())
    return from_packed(data, texts.str.len_bytes().to_numpy().astype(np.int64))


def _assemble_batches(headers: np.ndarray, bodies: BinaryArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the complete batches with their checksums, and the position of each."""
    batch_count, header_bytes = len(headers), _HEADER_DTYPE.itemsize
    starts = np.column_stack(
        [np.arange(batch_count) * header_bytes, batch_count * header_bytes + bodies.starts]
    ).ravel()
    lengths = np.column_stack([np.full(batch_count, header_bytes), bodies.lengths]).ravel()
    content = BinaryArray(
        np.concatenate([headers.view(np.uint8), bodies.data]), starts, lengths
    ).pack_bytes()
    batches = from_packed(content, header_bytes + bodies.lengths)
    checksummed = BinaryArray(content, batches.starts + _CRC_START, batches.lengths - _CRC_START)
    crcs = np.fromiter(map(crc32c.crc32c, checksummed.to_list()), ">u4", batch_count)
    content[batches.starts[:, None] + _CRC_POSITION + np.arange(4)] = crcs.view(np.uint8).reshape(
        -1, 4
    )
    return content, batches.starts


@numba.njit(nogil=True)
def _write_records(keys, values, timestamps_ms, batch_records, output, batch_sizes):
    position, record = 0, np.zeros(keys.lengths.max() + values.lengths.max() + 32, np.uint8)
    for row in range(len(timestamps_ms)):
        delta = row % batch_records
        size = _write_varint(
            record, 1, timestamps_ms[row] - timestamps_ms[row - delta]
        )  # after the attributes
        size = _write_varint(record, size, delta)
        for column in (keys, values):
            size = _write_varint(record, size, column.lengths[row])
            size = _write_bytes(
                record, size, column.data[column.starts[row] :][: column.lengths[row]]
            )
        size = _write_varint(record, size, 0)  # headers
        end = _write_bytes(output, _write_varint(output, position, size), record[:size])
        batch_sizes[row // batch_records] += end - position
        position = end


@numba.njit
def _write_bytes(output, position, content):
    target = output[position:]
    for i in range(len(content)):
        target[i] = content[i]
    return position + len(content)


@numba.njit
def _write_varint(output, position, value):
    zigzag = value << 1
    while zigzag >= 0x80:
        output[position] = zigzag & 0x7F | 0x80
        position, zigzag = position + 1, zigzag >> 7
    output[position] = zigzag
    return position + 1
