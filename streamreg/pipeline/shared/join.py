"""The as-of join of a model's rows with the shared readings of their keys."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.pipeline.buffered_rejections import BufferedRowRejector
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.reorder_buffer import WAS_BUFFERED, ReleasedRows
from streamreg.pipeline.scoring.row_tags import find_outliers
from streamreg.pipeline.shared.fan_out import iter_copies
from streamreg.pipeline.shared.field_store import ReadingUpdate, SharedFieldStore
from streamreg.pipeline.shared.history import Matches
from streamreg.pipeline.shared.keys import decode_references
from streamreg.pipeline.shared.lookup import (
    Candidates,
    Lookup,
    WaitRule,
    restrict_to_prefixes,
    update_lookup,
)
from streamreg.pipeline.shared.replicas import ReplicaIds
from streamreg.pipeline.shared.spec import LIVE_NAMESPACE, BackfillScope
from streamreg.pipeline.shared.waiting_rows import WaitingRowQueues, WaitingRows
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.term_stage import NO_RESPONSE
from streamreg.pipeline.watermarks import WatermarkUpdate, get_wall_time
from streamreg.reporting.rejections import Rejection, RejectionReason
from streamreg.state.schema.shared import SERIES_NAMESPACE
from streamreg.state.series_index import SeriesIndex
from streamreg.state.tables import StateGroup
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES

_MIN_REPLICA_LIMIT = 10_000
_EVICTED_CAUSE = "the shared readings of its time are no longer retained (input.shared)"


class SharedRows(NamedTuple):
    """Rows that leave the join. One with no reading in reach has NaN for it."""

    released: ReleasedRows
    restart_keys: Floats | None
    outputs: OutputBuffer


class _SeriesState(NamedTuple):
    namespace: Ints  # of the readings that its rows take


class SharedJoin:
    """The stage of a model with shared fields, after its reorder buffer."""

    def __init__(self, spec: ModelSpec, series_index: SeriesIndex, shard_count: int) -> None:
        assert spec.shared
        self._model, self._series_index, self._shard_count = spec.name, series_index, shard_count
        self._rule = WaitRule(spec.shared.within_ns, spec.lateness_ns, get_wall_time())
        self.field_stores = [
            SharedFieldStore(spec, screen, shard_count) for screen in spec.shared.screens
        ]
        self._inputs = spec.inputs
        field = spec.restart.field if spec.restart else None
        self._has_restart_keys = field is not None
        self._queues = WaitingRowQueues(
            len(spec.inputs.fields), field.field_id if field else 0, spec.shared.max_waiting_bytes
        )
        self.series_state = _SeriesState(np.zeros(0, np.int64))

    def list_state(self) -> StateGroup:
        """Return its state for each series. That for each key is in `field_stores`."""
        components, list_tables = self._queues.list_state()
        return StateGroup({**components, SERIES_NAMESPACE: self}, list_tables)

    def get_waiting_series(self) -> Ints:
        return np.flatnonzero(self._queues.count_rows())

    def add_readings(self, merged: MergedBatch, series_indices: Ints, limit: int) -> ReadingUpdate:
        """Take the shared readings of `merged`, before its rows, which have `series_indices`."""
        self._rule = self._rule._replace(is_end_of_input=False)
        if backfill := merged.backfill:
            if backfill.model != self._model:
                return ReadingUpdate([], NO_INDICES)
            accepted_indices = series_indices[series_indices != NO_SERIES_INDEX]
            self.series_state.namespace[accepted_indices] = backfill.namespace
        rejections, duplicate_rows = [], [NO_INDICES]
        for copies, ids, rows in iter_copies(merged, self._shard_count):
            for store in self.field_stores:
                update = store.add_readings(copies, ids, max(limit, _MIN_REPLICA_LIMIT))
                rejections += update.rejections
                duplicate_rows.append(rows[update.duplicate_rows])
        return ReadingUpdate(rejections, np.concatenate(duplicate_rows))

    def advance_time(self, update: WatermarkUpdate, complete_time_ns: int) -> list[Rejection]:
        """Set the time for the timeouts of waiting rows, and fire the timers of held readings."""
        self._rule = self._rule._replace(
            complete_time_ns=complete_time_ns, is_end_of_input=update.is_end_of_input
        )
        wall_update = WatermarkUpdate(
            None if update.watermark_ns is None else complete_time_ns,
            NO_INDICES,
            update.is_caught_up,
            update.is_end_of_input,
        )
        stores = self.field_stores
        return [rejection for store in stores for rejection in store.fire_timers(wall_update)]

    def trim_histories(self) -> None:
        """Evict old readings. Call it after the rows of a batch have been joined."""
        for store in self.field_stores:
            store.trim_history()

    def finish_restore(self) -> None:
        for store in self.field_stores:
            store.index.rebuild_lookup()

    def expire_keys(self) -> None:
        for store in self.field_stores:
            store.expire_replicas(self._rule.complete_time_ns)

    def merge_backfills(self, running: Iterable[BackfillScope], limit: int) -> Ints:
        """Return to the live readings the series of every other backfill, and return those."""
        active = {
            (each.namespace, shard)
            for each in running
            if each.model == self._model
            for shard in each.shards
        }
        for store in self.field_stores:
            store.merge_backfills(active, max(limit, _MIN_REPLICA_LIMIT))
        namespaces = self.series_state.namespace
        candidates = np.flatnonzero(namespaces != LIVE_NAMESPACE)
        shards = self._series_index.get_shards(candidates, self._shard_count)
        pairs = zip(namespaces[candidates].tolist(), shards.tolist(), strict=True)
        series_indices = candidates[np.array([pair not in active for pair in pairs], np.bool_)]
        namespaces[series_indices] = LIVE_NAMESPACE
        return series_indices

    def join_rows(self, released: ReleasedRows, restart_keys: Floats | None) -> SharedRows:
        """Return the rows whose readings are final, and queue the others.

        The values of `released` are the model's columns, with the response last.
        """
        rows, row_count = released.rows, len(released.input_rows)
        waiting = WaitingRows(
            RowBatch._make(map(np.ascontiguousarray, rows)),
            np.zeros(row_count) if restart_keys is None else np.ascontiguousarray(restart_keys),
            np.full(row_count, get_wall_time()),
            np.zeros(row_count, np.bool_),
        )
        lookup = self._look_up(waiting, has_fit=None)  # No timeout of a new row has expired.
        is_blocked = self._queues.count_rows() + self._queues.count_retained_rows() > 0
        restrict_to_prefixes(waiting.rows.series_indices, is_blocked, lookup.is_final)
        self._queues.append_rows(waiting, ~lookup.is_final)
        return self._complete_rows(released, restart_keys, lookup)

    def find_ready_series(self, has_fit: Mask) -> Ints:
        """Return the series for which `pop_rows` has rows."""
        series_indices = self.get_waiting_series()
        if not len(series_indices):
            return series_indices
        first_rows = self._queues.load_rows(series_indices, np.ones_like(series_indices))
        has_excess = self._queues.count_excess_rows()[series_indices] > 0
        return series_indices[self._look_up(first_rows, has_fit).is_final | has_excess]

    def pop_rows(self, series_indices: Ints, has_fit: Mask, is_forced: bool) -> SharedRows:
        """Remove and return the ready rows of these distinct series, or if forced all of them.

        The first rows of a fit are retained for `review_retained_rows`. `has_fit` is by series.
        """
        queues, all_counts = self._queues, self._queues.count_rows()
        waiting = queues.load_rows(series_indices, counts := all_counts[series_indices])
        lookup, row_series = self._look_up(waiting, has_fit), waiting.rows.series_indices
        forced_counts = counts if is_forced else queues.count_excess_rows()[series_indices]
        ranks = np.arange(len(row_series)) - (counts.cumsum() - counts).repeat(counts)
        lookup.is_final[ranks < forced_counts.repeat(counts)] = True
        restrict_to_prefixes(row_series, np.zeros(len(all_counts), np.bool_), lookup.is_final)
        ready_counts = np.bincount(row_series[lookup.is_final], minlength=len(all_counts))
        lookup.is_unpaired[waiting.was_counted] = False
        is_counted = lookup.is_unpaired & lookup.is_final
        queues.mark_counted(row_series[is_counted], ranks[is_counted])
        is_dropped = ~self._find_refittable(series_indices, has_fit)
        queues.release_rows(series_indices, ready_counts[series_indices])
        queues.drop_retained_rows(series_indices[is_dropped])
        released = ReleasedRows(waiting.rows, np.full(len(row_series), WAS_BUFFERED))
        keys = waiting.restart_keys if self._has_restart_keys else None
        return self._complete_rows(released, keys, lookup)

    def mark_scored(self, series_indices: Ints) -> None:
        """Tag as SCORED the waiting rows of these distinct series that have readings in reach."""
        counts = self._queues.count_rows()[series_indices]
        waiting = self._queues.load_rows(series_indices, counts)
        rows = np.flatnonzero(~self._look_up(waiting, has_fit=None).is_unpaired)
        ranks = rows - (counts.cumsum() - counts).repeat(counts)[rows]
        self._queues.mark_scored(waiting.rows.series_indices[rows], ranks)

    def discard_rows(self, series_indices: Ints) -> None:
        """Empty the queues of these distinct series."""
        self._queues.release_rows(series_indices, self._queues.count_rows()[series_indices])
        self._queues.drop_retained_rows(series_indices)

    def review_retained_rows(self) -> tuple[Ints, Ints]:
        """Requeue the retained rows whose key's first readings have proved wrong.

        Those whose key has ended its warm-up are dropped. Returns the series of each kind. The
        caller must empty the fits of the first.
        """
        queues, restarted = self._queues, [store.take_restarted() for store in self.field_stores]
        series_indices = np.flatnonzero(queues.count_retained_rows())
        if not len(series_indices):
            return series_indices, series_indices
        rows = queues.load_rows(series_indices, np.ones_like(series_indices), is_retained=True).rows
        is_void, is_provisional = np.zeros((2, len(series_indices)), np.bool_)
        for column, store in enumerate(self.field_stores):
            replicas = store.index.find_replicas(self._get_replica_ids(rows, column))
            is_void |= np.isin(replicas, restarted[column])
            is_provisional |= np.isin(replicas, store.list_warming_up())
        is_dropped = ~is_void & (~is_provisional | queues.retains_too_many)
        queues.requeue_retained_rows(series_indices[is_void])
        queues.drop_retained_rows(series_indices[is_dropped])
        return series_indices[is_void], series_indices[is_dropped]

    def _get_replica_ids(self, rows: RowBatch, column: int) -> ReplicaIds:
        return ReplicaIds(
            decode_references(rows.values[column, :, 0]),
            self._series_index.get_shards(rows.series_indices, self._shard_count),
            self.series_state.namespace[rows.series_indices],
        )

    def _find_refittable(self, series_indices: Ints, has_fit: Mask | None) -> Mask:
        """Return whether all rows of each series' fit are retained, if it has a fit."""
        if has_fit is None:
            return np.ones(len(series_indices), np.bool_)
        has_retained_rows = self._queues.count_retained_rows()[series_indices] > 0
        return has_retained_rows | ~has_fit[series_indices]

    def _look_up(self, waiting: WaitingRows, has_fit: Mask | None) -> Lookup:
        rows, row_count = waiting.rows, len(waiting.start_times_ns)
        can_be_refitted = self._find_refittable(rows.series_indices, has_fit)
        values = np.empty((len(self.field_stores), row_count))
        lookup = Lookup(values, np.ones(row_count, np.bool_), *np.zeros((2, row_count), np.bool_))
        for column, store in enumerate(self.field_stores):
            ids = self._get_replica_ids(rows, column)
            is_live = ids.namespaces == LIVE_NAMESPACE
            replicas, matches = store.index.find_replicas(ids), Matches.create_empty(row_count)
            store.history.update_matches(replicas, rows.event_times_ns, matches)
            if not is_live.all():  # A backfill may start after readings that the live input had.
                live_ids = ids._replace(namespaces=np.full(row_count, LIVE_NAMESPACE))
                live_replicas = store.index.find_replicas(live_ids)
                store.history.update_matches(live_replicas, rows.event_times_ns, matches)
            candidates = Candidates(column, ids.keys, replicas, is_live, can_be_refitted, matches)
            update_lookup(self._rule, waiting, candidates, store.get_statuses(), lookup)
        return lookup

    def _complete_rows(
        self, released: ReleasedRows, restart_keys: Floats | None, lookup: Lookup
    ) -> SharedRows:
        """Return the final rows with their shared values, and account for the unpaired ones."""
        rows, values, outputs = released.rows, released.rows.values, OutputBuffer()
        values[: len(lookup.values), :, 0] = lookup.values
        if (is_unpaired := lookup.is_unpaired & lookup.is_final).any():
            is_placeholder = (values[-1, :, 0] == NO_RESPONSE) & bool(self._inputs.lags)
            if self._inputs.is_paired:  # That join would fill the gap from the series' last row.
                values[-1, is_unpaired, 0] = np.nan
            is_unpaired &= ~(is_placeholder | find_outliers(values))  # Those are counted already.
            late_rows = np.flatnonzero(is_unpaired & lookup.is_evicted)
            outputs = BufferedRowRejector(self._model, self._series_index).reject_rows(
                RejectionReason.LATE, rows, late_rows, [_EVICTED_CAUSE] * len(late_rows)
            )
            outputs.counters.unpaired[self._model] = int(is_unpaired.sum()) - len(late_rows)
        if not lookup.is_final.all():
            released = released.select_rows(final_rows := np.flatnonzero(lookup.is_final))
            restart_keys = None if restart_keys is None else restart_keys[final_rows]
        return SharedRows(released, restart_keys, outputs)
