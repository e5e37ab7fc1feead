"""Serializes outputs to Kafka records, and assigns their partitions.

The functions are lazy and pure, so the transaction's thread can do the serialization.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.connectors.kafka.transactions import ProducerRecord, RecordColumns
from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.hashing import hash_keys
from streamreg.reporting.alert import Alert
from streamreg.reporting.column_json import encode_json_rows
from streamreg.reporting.rejections import Rejection
from streamreg.reporting.score_table import iter_score_tables
from streamreg.reporting.scores import ScoreBatch
from streamreg.reporting.snapshot import Snapshot, encode_json
from streamreg.reporting.snapshot_sequence import SnapshotBatch, SnapshotSequence
from streamreg.state import codec
from streamreg.state.codec import StateRecord

_OUTPUTS_PER_CHUNK = 250
# With fewer snapshots, encoding by column costs more to set up than it saves.
_MIN_COLUMNAR_SNAPSHOT_COUNT = 50
# Snapshots are partitioned this many bytes at a time, so that Kafka's batches are not small.
_SNAPSHOT_GROUP_BYTES = 8 * 2**20


def serialize_snapshots(
    topic: TopicMetadata,
    snapshots: SnapshotSequence,
    encode: Callable[[Snapshot], bytes] = encode_json,
) -> Iterator[RecordColumns]:
    """Yield a record for each snapshot, keyed and partitioned by `model/series`."""
    keys: list[bytes] = []
    chunks: list[BinaryArray] = []
    size_bytes = 0
    for batch in snapshots.iter_batches():
        keys += [_format_key(batch.model, name) for name in batch.series_names]
        for chunk in _encode_snapshots(batch, encode):
            chunks.append(chunk)
            size_bytes += len(chunk.data)
        if size_bytes >= _SNAPSHOT_GROUP_BYTES:
            yield from _partition_snapshots(topic, keys, chunks)
            keys, chunks, size_bytes = [], [], 0
    if keys:
        yield from _partition_snapshots(topic, keys, chunks)


def serialize_alerts(topic: TopicMetadata, alerts: Iterable[Alert]) -> Iterator[ProducerRecord]:
    """Yield a record for each alert, keyed and partitioned like its series' snapshots."""
    for chunk in itertools.batched(alerts, _OUTPUTS_PER_CHUNK, strict=False):
        keys = [_format_key(alert.model, alert.series) for alert in chunk]
        partitions = _assign_partitions(topic, binary_arrays.from_list(keys)).tolist()
        for partition, key, alert in zip(partitions, keys, chunk, strict=True):
            yield ProducerRecord(topic.name, partition, key, encode_json(alert))


def serialize_scores(
    topic: TopicMetadata, batches: Iterable[ScoreBatch], max_batch_bytes: int | None = None
) -> Iterator[RecordColumns]:
    """Yield a record for each row, keyed and partitioned like its series' snapshots."""
    for table in iter_score_tables(batches):
        keys, values = table.build_keys(), table.encode_json()
        for partition, rows in _group_rows(_assign_partitions(topic, keys)[table.name_indices]):
            columns = keys.take(table.name_indices[rows]), values.take(rows)
            yield RecordColumns(topic.name, partition, *columns, max_batch_bytes)


def serialize_rejections(
    topic: TopicMetadata, rejections: Iterable[Rejection]
) -> Iterator[ProducerRecord]:
    """Yield a record for each rejection, keyed by its message's `topic/partition/offset`."""
    for rejection in rejections:
        input_topic, input_partition = rejection.topic_partition
        partition = input_partition % topic.partition_count
        key = f"{input_topic}/{input_partition}/{rejection.offset}"
        yield ProducerRecord(topic.name, partition, key.encode(), rejection.to_json())


def serialize_state_records(
    topic: TopicMetadata, records: Iterable[StateRecord]
) -> Iterator[ProducerRecord]:
    """Yield a record in its shard's partition for each entry, which is compressed, or tombstone."""
    for shard, key, entry in records:
        value = None if entry is None else codec.encode(entry)
        yield ProducerRecord(topic.name, shard, key.encode(), value, is_compressible=False)


def _format_key(model: str, series_name: str) -> bytes:
    return f"{model}/{series_name}".encode()


def _encode_snapshots(
    batch: SnapshotBatch, encode: Callable[[Snapshot], bytes]
) -> Iterable[BinaryArray]:
    snapshot_count = len(batch.series_names)
    if encode is encode_json and snapshot_count >= _MIN_COLUMNAR_SNAPSHOT_COUNT:
        return [encode_json_rows(batch.snapshots, snapshot_count)]
    # Each snapshot is encoded before the next is built, which keeps its objects in the CPU cache.
    chunks = itertools.batched(map(encode, batch.snapshots), _OUTPUTS_PER_CHUNK, strict=False)
    return map(binary_arrays.from_list, chunks)


def _partition_snapshots(
    topic: TopicMetadata, key_list: list[bytes], chunks: list[BinaryArray]
) -> Iterator[RecordColumns]:
    """Each of `chunks` must have no gaps between its records."""
    keys = binary_arrays.from_list(key_list)
    values = binary_arrays.from_packed(
        np.concatenate([chunk.data for chunk in chunks]),
        np.concatenate([chunk.lengths for chunk in chunks]),
    )
    for partition, rows in _group_rows(_assign_partitions(topic, keys)):
        yield RecordColumns(topic.name, partition, keys.take(rows), values.take(rows), None)


def _assign_partitions(topic: TopicMetadata, keys: BinaryArray) -> NDArray[Any]:
    """The result has the narrowest dtype, since NumPy sorts narrow integers in linear time."""
    partitions = hash_keys(keys) % topic.partition_count
    return partitions.astype(np.min_scalar_type(topic.partition_count))


def _group_rows(partitions: NDArray[Any]) -> Iterator[tuple[int, Ints]]:
    """Yield each partition that has rows, and their indices in order."""
    order, ends = partitions.argsort(kind="stable"), np.bincount(partitions).cumsum()
    for partition, rows in enumerate(np.split(order, ends[:-1])):
        if len(rows):
            yield partition, rows
