"""The backfills of several shards that are at one position, and so are read together."""

from collections.abc import Mapping

import msgspec
import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.hashing import hash_keys
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.observations import ModelRows, ObservationBatch, PartitionSlice
from streamreg.pipeline.shared.spec import BackfillScope
from streamreg.runtime.commands.positions import InputPositions, compute_maximum, has_reached
from streamreg.runtime.offset_tracker import Offsets
from streamreg.state.command_state import Backfill
from streamreg.state.series_index import SeriesIndex
from streamreg.stats.moments import NO_SERIES_INDEX


class BackfillJob:
    """Its series have exactly the rows before `next_offsets`.

    While it is behind its shards, it is detached: a reader of its own feeds it, and live rows,
    timers and snapshots skip its series. Then it is attached, and gets the live rows that it lacks.
    """

    def __init__(
        self,
        records_by_shard: Mapping[int, Backfill],
        series_index: SeriesIndex,
        shard_count: int,
        positions: InputPositions,
    ) -> None:
        """The records must differ only in their series."""
        self._records_by_shard, self._positions = records_by_shard, positions
        self._series_index, self.shards = series_index, list(records_by_shard)
        self._has_shard = np.isin(np.arange(shard_count), self.shards)
        self.settings = first = records_by_shard[self.shards[0]]
        self.model, self._has_all_series = first.model, first.series is None
        self._listed_names = [
            name
            for record in records_by_shard.values()
            for name in record.series or record.excluded_series
        ]
        self.next_offsets = positions.decode_offsets(first.next_offsets)
        self._command_offsets = positions.decode_offsets(first.command_offsets)
        self.published_offsets: Offsets | None = None  # None once its outputs are new
        if first.published_offsets is not None:
            self.published_offsets = positions.decode_offsets(first.published_offsets)
        self.is_attached = False

    @property
    def scope(self) -> BackfillScope:
        # The parts of a command read at different offsets, so each needs its own shared replicas.
        command_id, part_index = self.settings.command_id, self.settings.part_index
        scope_id = f"{command_id}/{part_index}" if part_index else command_id
        return BackfillScope(self.model, scope_id, self.shards)

    @property
    def target_offsets(self) -> Offsets:
        """Where its reader must stop for now."""
        return self.published_offsets or self._positions.get_live_offsets(self.shards)

    @property
    def remaining_offset_count(self) -> int:
        live_offsets = self._positions.get_live_offsets(self.shards)
        return sum(max(live_offsets[each] - at, 0) for each, at in self.next_offsets.items())

    @property
    def is_finished(self) -> bool:
        """Whether its series no longer differ from the others of their shards."""
        last_offsets = compute_maximum(self.next_offsets, self._command_offsets)
        return self.is_attached and has_reached(
            self._positions.get_processed_offsets(), last_offsets
        )

    def find_covered(self, series_indices: Ints) -> Mask:
        """Return whether each of `series_indices` is one of its series."""
        index = self._series_index
        is_listed = np.isin(series_indices, index.find_indices(self._listed_names))
        if not self._has_all_series:
            return is_listed
        is_covered: Mask = (series_indices != NO_SERIES_INDEX) & ~is_listed
        shards = index.get_shards(series_indices[is_covered], len(self._has_shard))
        is_covered[is_covered] = self._has_shard[shards]
        return is_covered

    def list_series_indices(self) -> Ints:
        """Return its series, and possibly some free indices."""
        return np.flatnonzero(self.find_covered(np.arange(self._series_index.index_limit)))

    def select_candidates(self, batch: ObservationBatch) -> ObservationBatch:
        """Return `batch` with only the rows that it may need accepted, by its model alone."""
        is_accepted = batch.models[self.model].is_accepted & self._find_recent(batch, slice(None))
        if self._has_all_series:
            is_accepted &= self._has_shard[batch.series_hashes % len(self._has_shard)]
        else:
            names = binary_arrays.from_list([name.encode() for name in self._listed_names])
            is_accepted &= np.isin(batch.series_hashes, hash_keys(names))
        no_rows = np.zeros_like(is_accepted)
        models = dict.fromkeys(batch.models, ModelRows(no_rows, no_rows))
        models[self.model] = ModelRows(is_accepted, no_rows)
        return batch._replace(is_accepted=is_accepted, models=models, row_errors={})

    def drop_other_series(self, partition_slice: PartitionSlice) -> None:
        """Unset the candidates in `partition_slice` that are not of its series."""
        series_indices = partition_slice.series_indices[partition_slice.rows]
        series_indices[~self.find_covered(series_indices)] = NO_SERIES_INDEX

    def filter_live_rows(self, merged: MergedBatch) -> None:
        """Make its model not accept those rows of its series that it must not learn from there."""
        for each in merged.slices:
            batch, rows = each.batch, each.rows
            is_skipped = self.find_covered(each.series_indices[rows])
            if self.is_attached:
                is_new = batch.messages.offsets[rows] >= self.next_offsets[each.partition]
                is_skipped &= ~(is_new & self._find_recent(batch, rows))
            batch.models[self.model].is_accepted[rows] &= ~is_skipped

    def export_records(self) -> dict[int, Backfill]:
        """Return its record for each shard's checkpoint."""
        positions, next_offsets = self._positions, self.next_offsets
        if self.is_attached:
            next_offsets = compute_maximum(next_offsets, positions.get_processed_offsets())
        changes = {"next_offsets": positions.encode_offsets(next_offsets)}
        is_published = {"published_offsets": None} if self.published_offsets is None else {}
        return {
            shard: msgspec.structs.replace(record, **changes, **is_published)
            for shard, record in self._records_by_shard.items()
        }

    def _find_recent(self, batch: ObservationBatch, rows: slice) -> Mask | bool:
        min_time_ns = self.settings.min_event_time_ns
        return min_time_ns is None or batch.event_times_ns[rows] >= min_time_ns


def remove_series(record: Backfill, names: list[str] | None) -> Backfill | None:
    """Return `record` without the series `names` (None for all), or None if it has no others."""
    if names is None:
        return None
    if record.series is None:
        excluded_series = sorted({*record.excluded_series, *names})
        return msgspec.structs.replace(record, excluded_series=excluded_series)
    series = [name for name in record.series if name not in names]
    return msgspec.structs.replace(record, series=series) if series else None


def split_record(record: Backfill, other: Backfill) -> tuple[Backfill | None, Backfill | None]:
    """Return `record` with only the series of `other`, and without them. None has no series."""
    if other.series is None:
        names = other.excluded_series
        return remove_series(record, names), _select_series(record, names)
    return _select_series(record, other.series), remove_series(record, other.series)


def _select_series(record: Backfill, names: list[str]) -> Backfill | None:
    if record.series is None:
        series = sorted(set(names).difference(record.excluded_series))
    else:
        series = sorted(set(names).intersection(record.series))
    return msgspec.structs.replace(record, series=series, excluded_series=[]) if series else None


def group_records(records: list[tuple[int, Backfill]]) -> list[dict[int, Backfill]]:
    """Group (shard, record) pairs whose records differ only in their series."""
    groups: dict[bytes, dict[int, Backfill]] = {}
    for shard, record in records:
        settings = msgspec.structs.replace(record, series=record.series and [], excluded_series=[])
        groups.setdefault(msgspec.msgpack.encode(settings), {})[shard] = record
    return list(groups.values())
