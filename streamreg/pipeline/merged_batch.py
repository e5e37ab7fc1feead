"""Gathers the columns of several partition slices in the order that they are processed."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.messages import TopicPartition
from streamreg.pipeline.observations import PartitionSlice
from streamreg.pipeline.shared.spec import BackfillScope
from streamreg.pipeline.watermarks import KafkaTimes, assign_ingestion_times
from streamreg.reporting.rejections import MAX_PAYLOAD_BYTES, QuotedMessage
from streamreg.stats.moments import NO_SERIES_INDEX

PARTITION_BITS = 31  # A partition's id is its topic's id, followed by its number.
ALREADY_REJECTED = -1  # in place of the partition id of a row whose message must not be rejected


def get_topic_id(topic: str) -> int:
    """Return a 32-bit number for `topic` that is the same in every process."""
    return zlib.crc32(topic.encode(errors="replace"))


def get_partition_id(source: TopicPartition) -> int:
    """Return a non-negative 63-bit number for `source`."""
    return get_topic_id(source.topic) << PARTITION_BITS | source.partition


class MergedBatch(NamedTuple):
    """Slices of one or more partitions, and the order in which to process their rows."""

    slices: Sequence[PartitionSlice]
    order: Ints | None = None  # indices into the concatenated rows; None keeps them as they are
    watermark_ns: int | None = None  # None if the rows are from a file
    # Other models have had these messages, and rejecting them is left to those models.
    is_reread: bool = False
    backfill: BackfillScope | None = None  # None for the live input

    def gather_event_times(self) -> Ints:
        """Return each row's event time."""
        return self._gather_column([each.batch.event_times_ns[each.rows] for each in self.slices])

    def gather_ambiguity_mask(self) -> Mask | None:
        """Return the mask of the local times that occur twice, or None if no batch has one."""
        return self._gather_optional([each.batch.is_time_ambiguous for each in self.slices])

    def gather_copy_mask(self) -> Mask | None:
        """Return the mask of the copies for other `series` settings, or None if there are none."""
        return self._gather_optional([each.batch.is_copy for each in self.slices])

    def gather_shared_keys(self) -> Ints | None:
        """Return the key of each shared reading and 0 for other rows, or None if there are none."""
        return self._gather_optional([each.batch.shared_keys for each in self.slices])

    def gather_source_keys(self) -> Floats:
        """Return the key of each row's device. Only for configurations that pool devices."""
        keys = self._gather_optional([each.batch.source_keys for each in self.slices])
        return np.zeros(len(self.gather_event_times())) if keys is None else keys

    def gather_kafka_times(self) -> KafkaTimes | None:
        """Return None for a file."""
        if self.watermark_ns is None:
            return None
        parts = [each.batch.record_timestamps_ns[each.rows] for each in self.slices]
        ingestion_parts = [assign_ingestion_times(part, self.watermark_ns) for part in parts]
        return KafkaTimes(self._gather_column(parts), self._gather_column(ingestion_parts))

    def gather_series_indices(self, model: str) -> Ints:
        """Return each row's series index, or NO_SERIES_INDEX if `model` does not accept it."""
        parts = [
            np.where(
                each.batch.models[model].is_accepted[each.rows],
                each.series_indices[each.rows],
                NO_SERIES_INDEX,
            )
            for each in self.slices
        ]
        return self._gather_column(parts)

    def gather_topic_mask(self, topic: str) -> Mask:
        """Return whether each row is from `topic`."""
        parts = [np.full(each.row_count, each.partition.topic == topic) for each in self.slices]
        return self._gather_column(parts)

    def gather_fields(self) -> Floats:
        """Return the values of every field, of shape (fields, rows)."""
        parts = [each.batch.fields[:, each.rows] for each in self.slices]
        fields = np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.concatenate(parts, 1)
        return fields if self.order is None else fields.take(self.order, axis=1)

    def gather_restart_keys(self, key_index: int) -> Floats:
        """Return each row's key of one `restart.field`, or NaN if it has none."""
        parts = [
            np.full(each.row_count, np.nan)
            if each.batch.restart_keys is None
            else each.batch.restart_keys[key_index, each.rows]
            for each in self.slices
        ]
        return self._gather_column(parts)

    def gather_unit_codes(self) -> Ints | None:
        """Return the unit of every value of `gather_fields`, or None if no batch has a unit."""
        if all(each.batch.unit_codes is None for each in self.slices):
            return None
        parts = [
            np.zeros((len(each.batch.fields), each.row_count), np.int64)
            if each.batch.unit_codes is None
            else each.batch.unit_codes[:, each.rows]
            for each in self.slices
        ]
        unit_codes = np.concatenate(parts, 1)
        return unit_codes if self.order is None else unit_codes.take(self.order, axis=1)

    def locate_rows(self, rows: Ints) -> Ints:
        """Return, for each of the gathered `rows`, its partition's id and its offset."""
        locations = np.empty((len(rows), 2), np.int64)
        for partition_slice, indices, batch_rows in self.group_by_slice(rows):
            locations[indices, 0] = get_partition_id(partition_slice.partition)
            locations[indices, 1] = partition_slice.batch.messages.offsets[batch_rows]
        if self.is_reread:
            locations[:, 0] = ALREADY_REJECTED
        return locations

    def quote_messages(self, rows: Ints) -> list[QuotedMessage | None]:
        """Return each row's message, or None if the instance that forwarded it has rejected it."""
        messages: list[QuotedMessage | None] = [None] * len(rows)
        for each, indices, batch_rows in self.group_by_slice(rows):
            has_value = each.batch.messages.values.lengths[batch_rows] >= 0
            quoted = each.batch.quote_messages(each.partition, batch_rows[has_value])
            for index, message in zip(indices[has_value].tolist(), quoted, strict=True):
                messages[index] = message
        return messages

    def get_quoted_sizes(self, rows: Ints) -> Ints:
        """Return the number of bytes of the key and value that `quote_messages` would copy."""
        sizes = np.zeros(len(rows), np.int64)
        for each, indices, batch_rows in self.group_by_slice(rows):
            for strings in (each.batch.messages.keys, each.batch.messages.values):
                sizes[indices] += strings.lengths[batch_rows].clip(0, MAX_PAYLOAD_BYTES + 1)
        return sizes

    def group_by_slice(self, rows: Ints) -> Iterator[tuple[PartitionSlice, Ints, Ints]]:
        """Yield each slice with the indices of its `rows`, and their rows in its batch."""
        rows = rows if self.order is None else self.order[rows]
        indices = rows.argsort()
        starts = np.cumsum([0, *(each.row_count for each in self.slices)])
        bounds = rows[indices].searchsorted(starts).tolist()
        for number, each in enumerate(self.slices):
            if len(own := indices[bounds[number] : bounds[number + 1]]):
                yield each, own, rows[own] - starts[number] + each.start

    def _gather_optional[T: np.generic](
        self, columns: list[NDArray[T] | None]
    ) -> NDArray[T] | None:
        """Gather a column of each slice's batch, with zeros for None. Return None if all are."""
        dtypes = [column.dtype for column in columns if column is not None]
        if not dtypes:
            return None
        parts = [
            np.zeros(each.row_count, dtypes[0]) if column is None else column[each.rows]
            for each, column in zip(self.slices, columns, strict=True)
        ]
        return self._gather_column(parts)

    def _gather_column[T: np.generic](self, parts: list[NDArray[T]]) -> NDArray[T]:
        column = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return column if self.order is None else column.take(self.order)
