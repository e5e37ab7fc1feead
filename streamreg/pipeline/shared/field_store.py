"""Screens and retains one shared field's readings for one model."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.pipeline.held_messages import HeldMessages
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.rejection_collector import build_model_rejections
from streamreg.pipeline.repeated_hours import RepeatedHourResolver
from streamreg.pipeline.screening.decisions import NO_TIMEOUT
from streamreg.pipeline.screening.input_rows import InputRows
from streamreg.pipeline.screening.results import RejectedRows, ScreenResult
from streamreg.pipeline.screening.screen import RowScreen
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.screening.timers import find_expired_timeouts
from streamreg.pipeline.shared.history import MAX_TIME_NS, MIN_TIME_NS, ReadingHistory, Readings
from streamreg.pipeline.shared.lookup import ReplicaStatuses
from streamreg.pipeline.shared.replicas import ReplicaIds, ReplicaIndex
from streamreg.pipeline.shared.settled_times import SettledTimeTracker
from streamreg.pipeline.shared.spec import LIVE_NAMESPACE
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.watermarks import SeriesIngestionTime, WatermarkUpdate, get_wall_time
from streamreg.reporting.rejections import Rejection, RejectionReason
from streamreg.state.schema import shared as schemas
from streamreg.state.schema.pipeline import INGESTION_TIME, REPEATED_HOUR
from streamreg.state.series_index import SeriesIndex
from streamreg.state.store import SeriesStateStore
from streamreg.state.tables import ListStateTable, ModelTables, StateGroup
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.windows.base import NO_INDICES

_MAX_READING_COUNT = 200_000  # of one replica
_KEY_LIMIT_DETAIL = "its input.shared.key is new, and there are as many keys as series are allowed"


class ReadingUpdate(NamedTuple):
    """The readings that were set aside. Only one replica of each key reports them."""

    rejections: list[Rejection]
    duplicate_rows: Ints


class SharedFieldStore:
    """The replicas of every key. Their state is `store`, in which each replica is a series."""

    def __init__(self, model: ModelSpec, screen: ScreenSpec, shard_count: int) -> None:
        assert model.shared
        self._shard_count, self._field_index = shard_count, screen.field_indices[0]
        self._screen, self._processing_time = RowScreen(screen), SeriesIngestionTime()
        self._held_messages = HeldMessages(self._screen.queues, model.topics, uses_times=True)
        self._hour_resolver = RepeatedHourResolver(model.time_zone) if model.time_zone else None
        self.index, self.history = ReplicaIndex(shard_count), ReadingHistory()
        self._reach_ns = model.shared.within_ns + model.lateness_ns
        self._max_chunk_count = model.shared.max_history_bytes // self.history.chunk_bytes
        self._idle_ttl_ns = model.idle_ttl_ns and max(model.idle_ttl_ns, self._reach_ns)
        self._name = schemas.format_store_name(model.name, screen.field_names[0])
        self._restarted_replicas, self._settled_times = NO_INDICES, SettledTimeTracker()
        self.tables = ModelTables({}, self._list_input_state(), self._list_history_state())
        self.store = SeriesStateStore(SeriesIndex(), {self._name: self.tables})

    def add_readings(self, merged: MergedBatch, ids: ReplicaIds, limit: int) -> ReadingUpdate:
        """Screen the rows of `merged` that have the field, each for the replica with its id."""
        fields, times_ns = merged.gather_fields(), merged.gather_event_times()
        rows = np.flatnonzero(~np.isnan(fields[self._field_index]))
        replicas = np.full(len(times_ns), NO_SERIES_INDEX)
        replicas[rows] = self.index.get_or_insert(ids.select_rows(rows), self.store, limit)
        is_reported = self._find_reporting(ids)
        excess_rows = rows[(replicas[rows] == NO_SERIES_INDEX) & is_reported[rows]]
        rejections = [
            Rejection(RejectionReason.SERIES_LIMIT, _KEY_LIMIT_DETAIL, *message)
            for message in merged.quote_messages(excess_rows)
            if message
        ]
        updated = np.unique(replicas[replicas != NO_SERIES_INDEX])
        if not len(updated):
            return ReadingUpdate(rejections, NO_INDICES)
        self.tables.capture_rows(updated)
        kafka_times = merged.gather_kafka_times()
        timestamps_ns = kafka_times.record_timestamps_ns if kafka_times else None
        if self._hour_resolver:
            readings, is_ambiguous = fields[[self._field_index]], merged.gather_ambiguity_mask()
            times_ns = self._hour_resolver.resolve_times(
                replicas, times_ns, is_ambiguous, readings, timestamps_ns
            )
        result = self._screen.screen_rows(
            InputRows(replicas, times_ns, timestamps_ns, fields, merged.locate_rows), updated
        )
        self._processing_time.series_state.last_ingestion_time_ns[updated] = get_wall_time()
        rejections += self._apply_decisions(result, updated, merged, is_reported)
        if (is_stored := is_reported[result.newly_held_rows]).any():
            held_rows, positions = result.newly_held_rows, result.newly_held_positions
            self._held_messages.store_messages(
                merged, held_rows[is_stored], replicas[held_rows[is_stored]], positions[is_stored]
            )
        return ReadingUpdate(rejections, result.duplicate_rows[is_reported[result.duplicate_rows]])

    def fire_timers(self, update: WatermarkUpdate) -> list[Rejection]:
        """Decide the held readings of idle replicas. The watermark of `update` is a wall time."""
        self._settled_times.advance_time(
            self._get_stream_times(), get_wall_time(), update.watermark_ns or 0
        )
        is_backfill = self.index.series_state.namespaces != LIVE_NAMESPACE
        update = update._replace(buffered_series_indices=np.flatnonzero(is_backfill))
        return self._decide_held_readings(
            *find_expired_timeouts(
                self._screen.queues, self._processing_time, update, self._idle_ttl_ns, False
            )
        )

    def get_statuses(self) -> ReplicaStatuses:
        stream_times_ns = self._get_stream_times()
        return ReplicaStatuses(
            stream_times_ns,
            self._settled_times.get_settled_times(len(stream_times_ns), get_wall_time()),
            self._processing_time.series_state.last_ingestion_time_ns,
            self._screen.has_pending_rows(),
            self._screen.queues.series_state.is_warming_up,
            self.history.series_state.has_evicted,
        )

    def list_warming_up(self) -> Ints:
        """Return the replicas whose readings so far are provisional."""
        return np.flatnonzero(self._screen.queues.series_state.is_warming_up)

    def take_restarted(self) -> Ints:
        """Return the replicas whose provisional readings have proved wrong since the last call."""
        replicas, self._restarted_replicas = self._restarted_replicas, NO_INDICES
        return replicas

    def trim_history(self) -> None:
        """Evict the oldest readings of each replica that exceeds its share of the budget."""
        max_count = _MAX_READING_COUNT // schemas.READINGS_PER_CHUNK
        share = self._max_chunk_count // max(self.store.series_index.series_count, 1)
        stream_times_ns = self._screen.stream_time.series_state.stream_time_ns
        for chunk_count, min_times_ns in (
            (max(share, 1), stream_times_ns - self._reach_ns),
            (max_count, np.full_like(stream_times_ns, MAX_TIME_NS)),
        ):
            self.tables.series.mark_dirty(self.history.trim_replicas(chunk_count, min_times_ns))

    def expire_replicas(self, wall_time_ns: int) -> None:
        """Delete the replicas that have had no reading for `input.expire_after`."""
        if self._idle_ttl_ns:
            ids, state = self.index.series_state, self._processing_time.series_state
            is_expired = state.last_ingestion_time_ns < wall_time_ns - self._idle_ttl_ns
            is_expired &= (ids.keys != 0) & (ids.namespaces == LIVE_NAMESPACE)
            is_expired &= self._screen.queues.series_state.timeout_ns == 0
            self._delete_replicas(np.flatnonzero(is_expired))

    def merge_backfills(self, active: Collection[tuple[int, int]], limit: int) -> None:
        """Move each backfill's readings to the live replicas, unless it is still `active`.

        `active` has pairs of a namespace and a shard.
        """
        ids = self.index.series_state
        candidates = np.flatnonzero(ids.namespaces != LIVE_NAMESPACE)
        pairs = zip(
            ids.namespaces[candidates].tolist(), ids.shards[candidates].tolist(), strict=True
        )
        sources = candidates[np.array([pair not in active for pair in pairs], np.bool_)]
        if not len(sources):
            return
        self._decide_held_readings(sources, np.full(len(sources), NO_TIMEOUT))
        live_ids = ids.select_rows(sources)._replace(
            namespaces=np.full(len(sources), LIVE_NAMESPACE)
        )
        readings = self.history.load_readings(sources)
        self._delete_replicas(sources)
        targets = self.index.get_or_insert(live_ids, self.store, limit)
        readings = readings._replace(replicas=targets[readings.replicas])
        is_kept = readings.replicas != NO_SERIES_INDEX
        self.history.insert_readings(Readings._make(column[is_kept] for column in readings))
        targets = targets[targets != NO_SERIES_INDEX]
        self._processing_time.series_state.last_ingestion_time_ns[targets] = get_wall_time()
        self.tables.series.mark_dirty(targets)

    def _get_stream_times(self) -> Ints:
        clock, queues = self._screen.stream_time.series_state, self._screen.queues.series_state
        return np.where(clock.is_started & ~queues.is_warming_up, clock.stream_time_ns, MIN_TIME_NS)

    def _decide_held_readings(self, replicas: Ints, idle_times_ns: Ints) -> list[Rejection]:
        if not len(replicas):
            return []
        result = self._screen.fire_timers(replicas, idle_times_ns)
        return self._apply_decisions(result, replicas, MergedBatch([]), np.zeros(0, np.bool_))

    def _apply_decisions(
        self, result: ScreenResult, replicas: Ints, merged: MergedBatch, is_reported: Mask
    ) -> list[Rejection]:
        """Retain the accepted readings, and return the rejections that this instance reports."""
        self.tables.series.mark_dirty(replicas)
        for rows, restarted_replicas in result.split_at_restarts():
            if len(restarted_replicas):
                self.tables.restart_series(restarted_replicas)
                self._restarted_replicas = np.union1d(self._restarted_replicas, restarted_replicas)
            columns = rows.series_indices, rows.event_times_ns, rows.fields[0]
            self.history.insert_readings(Readings._make(map(np.ascontiguousarray, columns)))
        held_ids = self.index.series_state.select_rows(result.released.series_indices)
        is_reported = np.concatenate([is_reported, self._find_reporting(held_ids)])  # by row id
        rejections = [
            rejection._replace(series=None)
            for rows in (result.rejected, result.clock_settings)
            for rejection in build_model_rejections(
                _select_rejected_rows(rows, np.flatnonzero(is_reported[rows.row_ids])),
                result,
                merged,
                self._held_messages,
                self.store.series_index,
            )
        ]
        if len(result.released.positions):
            self._held_messages.evict_stale_nodes(replicas)
        return rejections

    def _find_reporting(self, ids: ReplicaIds) -> Mask:
        is_reporting: Mask = ids.keys % self._shard_count == ids.shards
        is_reporting &= ids.namespaces == LIVE_NAMESPACE
        return is_reporting

    def _delete_replicas(self, replicas: Ints) -> None:
        if len(replicas):
            self.store.unwritten_deletions.append(self.store.delete_series(self._name, replicas))
            self.index.rebuild_lookup()

    def _list_input_state(self) -> StateGroup:
        components = self._screen.list_components()
        components |= {schemas.REPLICA_IDS: self.index, INGESTION_TIME: self._processing_time}
        if self._hour_resolver:
            components[REPEATED_HOUR] = self._hour_resolver
        return StateGroup(components, self._held_messages.list_tables(field_count=1))

    def _list_history_state(self) -> StateGroup:
        history = self.history
        table = ListStateTable(
            schemas.READING_CHUNKS, history.linked_lists, history.evict_stale_nodes
        )
        return StateGroup({schemas.READING_HISTORY: history}, {schemas.READING_TABLE: table})


def _select_rejected_rows(rows: RejectedRows, indices: Ints) -> RejectedRows:
    return RejectedRows(rows.row_ids[indices], lambda index: rows.describe_row(indices.item(index)))
