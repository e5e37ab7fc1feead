"""Validated rows as columns, and the slices of them that are merged and processed."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.messages import MessageBatch, TopicPartition
from streamreg.pipeline.counters import ProcessingCounters
from streamreg.reporting.rejections import (
    MAX_PAYLOAD_BYTES,
    QuotedMessage,
    Rejection,
    RejectionReason,
)

# Only the instance that owns a series finds these.
_OWNER_REASONS = (RejectionReason.SERIES_LIMIT, RejectionReason.UNIT_CHANGE)
_UNNAMED_REASONS = (
    RejectionReason.MALFORMED,
    RejectionReason.TOO_LARGE,
    RejectionReason.BAD_SERIES,
)
# As `first_counted_offset`, it leaves a slice's messages for another reader to count.
UNCOUNTED_OFFSET = int(np.iinfo(np.int64).max)


class ModelRows(NamedTuple):
    """What one model accepts of a batch."""

    is_accepted: Mask
    has_missing_value: Mask  # has the model's fields, but one says "no reading"
    is_filtered: Mask | None = None  # by the model's `where`
    is_unlearned: Mask | None = None  # accepted only for a timer or a lag


class ObservationBatch(NamedTuple):
    """A batch of validated rows. `messages` has an entry for each row."""

    messages: MessageBatch
    series_names: BinaryArray
    series_hashes: Ints
    event_times_ns: Ints
    record_timestamps_ns: Ints  # Kafka timestamps in nanoseconds, negative where there are none
    fields: Floats  # (the fields of all formulas, rows); NaN where a value is not valid
    is_accepted: Mask  # by any model
    is_filtered: Mask  # of a message that is not meant for this service
    is_first_row: Mask | None  # of its message; None if all are
    models: Mapping[str, ModelRows]
    row_errors: Mapping[int, tuple[RejectionReason, str]]  # by row, in order
    is_time_ambiguous: Mask | None = None  # a local time that occurs twice; None if none is
    unit_codes: Ints | None = None  # of each value of `fields`; None if no row has a unit
    restart_keys: Floats | None = None  # (the distinct `restart.field`s, rows); NaN where absent
    source_keys: Floats | None = None  # of each row's device, if a model pools several
    is_copy: Mask | None = None  # repeats the previous row, for another `series` setting
    shared_keys: Ints | None = None  # with `input.shared`: a shared reading's key, or else 0
    rejected_series: Mapping[int, str] = frozendict()  # by row; set by `drop_series_names`

    def drop_series_names(self) -> ObservationBatch:
        """Return the batch with only the names of rejected rows, where those are valid."""
        rows = [row for row, error in self.row_errors.items() if error[0] not in _UNNAMED_REASONS]
        names = self.series_names.take(np.array(rows, np.int64)).to_list() if rows else []
        return self._replace(
            series_names=binary_arrays.from_list([]),
            series_hashes=np.zeros(0, np.int64),
            rejected_series={
                row: name.decode(errors="replace")
                for row, name in zip(rows, names, strict=True)
                if name
            },
        )

    def build_rejections(
        self, source: TopicPartition, row_errors: Mapping[int, tuple[RejectionReason, str]]
    ) -> list[Rejection]:
        """Return a rejection for each row of `row_errors`."""
        messages = self.quote_messages(source, np.fromiter(row_errors, np.int64, len(row_errors)))
        return [
            Rejection(reason, detail, *message, self.rejected_series.get(row))
            for (row, (reason, detail)), message in zip(row_errors.items(), messages, strict=True)
        ]

    def quote_messages(self, source: TopicPartition, rows: Ints) -> list[QuotedMessage]:
        """Return what a rejection says of the message of each of `rows`."""
        keys, values = self.messages.keys.take(rows), self.messages.values.take(rows)
        columns = zip(
            self.messages.offsets[rows].tolist(),
            _truncate_copies(keys),
            (keys.lengths >= 0).tolist(),
            _truncate_copies(values),
            self._list_accepting_models(rows),
            strict=True,
        )
        return [
            QuotedMessage(source, offset, key if has_key else None, value, models)
            for offset, key, has_key, value, models in columns
        ]

    def _list_accepting_models(self, rows: Ints) -> list[tuple[str, ...]]:
        """Return the models that accepted any row of each row's message."""
        taken = [
            each.is_accepted if each.is_unlearned is None else each.is_accepted & ~each.is_unlearned
            for each in self.models.values()
        ]
        if self.is_first_row is not None:
            starts = np.flatnonzero(self.is_first_row)
            taken = [np.logical_or.reduceat(mask, starts) for mask in taken]
            rows = starts.searchsorted(rows, side="right") - 1
        by_row = zip(*(mask[rows].tolist() for mask in taken), strict=True)
        return [tuple(itertools.compress(self.models, chosen)) for chosen in by_row]


def _truncate_copies(strings: BinaryArray) -> list[bytes]:
    """Keep one byte more than a rejection quotes, which shows that a string was truncated."""
    return strings._replace(lengths=np.minimum(strings.lengths, MAX_PAYLOAD_BYTES + 1)).to_list()


class PartitionSlice(NamedTuple):
    """Consecutive rows of a batch that come from one partition."""

    batch: ObservationBatch
    series_indices: Ints  # of the whole batch
    partition: TopicPartition
    start: int
    stop: int
    next_offset: int
    buffer_fraction: float = 0.0  # its share of the merger's buffer budget
    first_counted_offset: int = 0  # Messages before this offset are not this instance's to count.
    first_shard_offsets: Ints | None = None  # by shard, from which it takes shared readings

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def row_count(self) -> int:
        return self.stop - self.start

    def count_rows_before(self, offset: int) -> int:
        """Return the number of rows whose offset is below `offset`."""
        return int(self.batch.messages.offsets[self.rows].searchsorted(offset))

    def split_at(self, size: int) -> tuple[PartitionSlice, PartitionSlice]:
        """Return the first `size` rows, and the rest."""
        split_row, load = self.start + size, self.buffer_fraction * size / self.row_count
        offset = int(self.batch.messages.offsets[split_row])
        head = self._replace(stop=split_row, next_offset=offset, buffer_fraction=load)
        return head, self._replace(start=split_row, buffer_fraction=self.buffer_fraction - load)

    def build_rejections(self) -> list[Rejection]:
        """Return the rejections that this instance must publish."""
        if not self.batch.row_errors:
            return []
        start, stop, first = (
            self.start,
            self.stop,
            self.start + self.count_rows_before(self.first_counted_offset),
        )
        row_errors = {
            row: error
            for row, error in self.batch.row_errors.items()
            if first <= row < stop or (start <= row < stop and error[0] in _OWNER_REASONS)
        }
        return self.batch.build_rejections(self.partition, row_errors) if row_errors else []

    def count_messages(self) -> ProcessingCounters:
        """Return the counts of the messages that this instance must count."""
        batch = self.batch
        rows = slice(self.start + self.count_rows_before(self.first_counted_offset), self.stop)
        is_filtered = batch.is_filtered[rows]
        is_first = (
            np.ones(len(is_filtered), np.bool_)
            if batch.is_first_row is None
            else batch.is_first_row[rows]
        )
        counters = ProcessingCounters(
            messages=int(np.count_nonzero(is_first)),
            tombstones=int(np.count_nonzero(batch.messages.values.lengths[rows] < 0)),
            filtered=int(np.count_nonzero(is_filtered & is_first)),
        )
        for name, model_rows in batch.models.items():
            counters.missing[name] = int(np.count_nonzero(model_rows.has_missing_value[rows]))
            if model_rows.is_filtered is not None:
                counters.filtered_rows[name] = int(np.count_nonzero(model_rows.is_filtered[rows]))
        return counters
