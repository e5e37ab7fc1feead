"""The stream processor, which `run`, `replay`, `demo` and the tests drive."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from streamreg.core import double_double_arrays
from streamreg.core.arrays import Ints
from streamreg.core.errors import StreamregError
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.model_operator import ModelOperator, OperatorUpdate
from streamreg.pipeline.observations import ObservationBatch, PartitionSlice
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.rejection_collector import merge_rejections
from streamreg.pipeline.restored_topics import TopicIds
from streamreg.pipeline.screening.row_hashes import RowHashCache
from streamreg.pipeline.series_order import order_by_series
from streamreg.pipeline.shared.join import SharedJoin
from streamreg.pipeline.shared.spec import BackfillScope
from streamreg.pipeline.specs import PipelineSpec
from streamreg.pipeline.unit_filter import reject_unit_changes
from streamreg.pipeline.watermarks import END_OF_FILE, WatermarkUpdate
from streamreg.reporting.rejections import Rejection, RejectionReason
from streamreg.reporting.snapshot import Snapshot
from streamreg.state.series_index import SeriesIndex
from streamreg.state.store import SeriesStateStore
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.windows.base import NO_INDICES

type SeriesByModel = Mapping[str, Ints]

NO_SERIES: SeriesByModel = frozendict()
_EXPIRY_MESSAGE = "deleted, with no row for input.expire_after"


class StreamProcessor:
    """Passes validated rows to every model's operator.

    It does no I/O and runs on the calling thread. Each method returns the outputs that it caused.
    """

    def __init__(
        self, spec: PipelineSpec, shard_fraction: float = 1.0, shard_count: int = 1
    ) -> None:
        """`shard_fraction` is the part of all `shard_count` shards that this processor owns."""
        if not double_double_arrays.is_arithmetic_exact():
            raise StreamregError("compiled arithmetic is inexact here; check numba's settings")
        series_index = SeriesIndex()
        self._shared_joins = {
            name: SharedJoin(model, series_index, shard_count)
            for name, model in spec.models.items()
            if model.shared
        }
        self.operators = {
            name: ModelOperator(model, series_index, self._shared_joins.get(name))
            for name, model in spec.models.items()
        }
        tables = {name: operator.tables for name, operator in self.operators.items()}
        side_stores = [
            each.store for join in self._shared_joins.values() for each in join.field_stores
        ]
        self.store = SeriesStateStore(series_index, tables, side_stores)
        self.series_limit = math.ceil(spec.max_series * shard_fraction)
        self.series_limit_detail = "its series is new, and there are input.max_series already"
        self.unit_filters = {
            name: each.unit_filter for name, each in self.operators.items() if each.unit_filter
        }
        self.rejects_valid_rows = bool(self.unit_filters or side_stores) or any(
            each.rejects_rows for each in self.operators.values()
        )
        self._adaptive_logs = [
            log
            for name, model in spec.models.items()
            if (log := self.operators[name].fit_stage.closed_window_log)
            and model.window.is_count_adaptive
        ]

    def limit_closed_windows(self, window_count: int) -> None:
        """Set how many each series keeps, in the tumbling models that have no `history`."""
        for log in self._adaptive_logs:
            log.window_count = window_count

    def split_batch(self, batch: ObservationBatch) -> list[PartitionSlice]:
        """Assign the batch's series indices, and return a slice for each of its partitions."""
        series_indices = self.store.get_or_insert(
            batch.series_names, batch.series_hashes, batch.is_accepted, self.series_limit
        )
        if self.store.series_index.series_count >= self.series_limit:
            excess_rows = np.flatnonzero(batch.is_accepted & (series_indices == NO_SERIES_INDEX))
            batch = _reject_excess_series(batch, excess_rows, self.series_limit_detail)
        # A slice may be buffered, and the names keep everything that was decoded in memory.
        batch = batch.drop_series_names()
        ranges = batch.messages.partition_ranges
        stops = itertools.accumulate(each.message_count for each in ranges)
        return [
            PartitionSlice(
                batch,
                series_indices,
                each.topic_partition,
                stop - each.message_count,
                stop,
                each.next_offset,
            )
            for each, stop in zip(ranges, stops, strict=True)
        ]

    def process_batch(self, batch: ObservationBatch | MergedBatch) -> OutputBuffer:
        """Update every model with a file's batch in its own order, or with merged partitions."""
        merged = batch if isinstance(batch, MergedBatch) else MergedBatch(self.split_batch(batch))
        merged = reject_unit_changes(merged, self.unit_filters)
        merged = order_by_series(merged, self.store.series_index.series_count)
        event_times_ns, fields = merged.gather_event_times(), merged.gather_fields()
        kafka_times = merged.gather_kafka_times()
        hash_rows = RowHashCache(event_times_ns, fields).hash_rows
        is_ambiguous, is_copy = merged.gather_ambiguity_mask(), merged.gather_copy_mask()
        updates = {}
        for name, operator in self.operators.items():
            series_indices = merged.gather_series_indices(name)
            if join := self._shared_joins.get(name):
                readings = join.add_readings(merged, series_indices, self.series_limit)
                updates[name] = OperatorUpdate(operator.release_waiting_rows(), *readings)
            if series_indices.max(initial=NO_SERIES_INDEX) != NO_SERIES_INDEX:
                operator.tables.capture_rows(series_indices)
                restored_rows = operator.restored_topics.find_restored(
                    merged, series_indices, event_times_ns, fields, hash_rows
                )
                operator.tables.series.mark_dirty(series_indices[restored_rows])
                series_indices[restored_rows] = NO_SERIES_INDEX
                times_ns = operator.resolve_local_times(
                    series_indices, event_times_ns, is_ambiguous, fields, kafka_times
                )
                update = operator.process_rows(
                    series_indices, times_ns, fields, kafka_times, merged, hash_rows
                )
                duplicate_rows = np.concatenate([restored_rows, update.duplicate_rows])
                if is_copy is not None:
                    duplicate_rows = duplicate_rows[~is_copy[duplicate_rows]]
                _add_update(updates, name, update._replace(duplicate_rows=duplicate_rows))
            if join:
                join.trim_histories()
        invalid = [each for part in merged.slices for each in part.build_rejections()]
        outputs = self._combine_updates(updates, [] if merged.is_reread else invalid)
        for partition_slice in merged.slices:
            outputs.counters.add_counts(partition_slice.count_messages())
        return outputs

    def advance_watermark(
        self,
        update: WatermarkUpdate,
        detached_series: SeriesByModel = NO_SERIES,
        complete_time_ns: int = 0,
    ) -> OutputBuffer:
        """Fire the timers of idle series. `detached_series` have rows to come, so are not idle.

        The rows that wait for shared readings time out by `complete_time_ns` (`shared.lookup`).
        """
        updates = {}
        for name, operator in self.operators.items():
            if join := self._shared_joins.get(name):
                rejections = join.advance_time(update, complete_time_ns)
                outputs = operator.release_waiting_rows()
                updates[name] = OperatorUpdate(outputs, rejections, NO_INDICES)
            model_update = _add_buffered(update, detached_series.get(name))
            _add_update(updates, name, operator.advance_watermark(model_update))
        return self._combine_updates(updates, [])

    def set_running_backfills(self, backfills: Sequence[BackfillScope]) -> None:
        """Call this once a backfill has ended, so that its series take the live shared readings."""
        for name, join in self._shared_joins.items():
            series_indices = join.merge_backfills(backfills, self.series_limit)
            self.operators[name].tables.series.mark_dirty(series_indices)

    def finish_input(self) -> OutputBuffer:
        """Process the rows that are still held at the end of a file."""
        return self.advance_watermark(END_OF_FILE)

    def finish_restore(self) -> OutputBuffer:
        """Adapt the restored state to the current rules. Call it before the first batch."""
        outputs = OutputBuffer()
        for join in self._shared_joins.values():
            join.finish_restore()
        for operator in self.operators.values():
            outputs.extend(operator.finish_restore())
        return outputs

    def set_topic_ids(self, ids_by_topic: Mapping[str, TopicIds]) -> None:
        """Identify the input topics, so that the old rows of a recreated one are skipped."""
        for operator in self.operators.values():
            operator.tables.series.mark_dirty(operator.restored_topics.set_topic_ids(ids_by_topic))

    def expire_idle_series(
        self, update: WatermarkUpdate, detached_series: SeriesByModel = NO_SERIES
    ) -> OutputBuffer:
        """Delete the series that are past `input.expire_after`, and resolve their alerts."""
        outputs = OutputBuffer()
        for join in self._shared_joins.values():
            join.expire_keys()
        for name, operator in self.operators.items():
            model_update = _add_buffered(update, detached_series.get(name))
            if len(series_indices := operator.find_expired_series(model_update)):
                assert update.watermark_ns is not None
                outputs.extend(
                    self.delete_series(name, series_indices, update.watermark_ns, _EXPIRY_MESSAGE)
                )
        return outputs

    def delete_series(
        self,
        model: str,
        series_indices: Ints,
        time_ns: int,
        reason: str,
        reserved_indices: Ints = NO_INDICES,
    ) -> OutputBuffer:
        """Delete series, and resolve their alerts with `reason`.

        `reserved_indices` are not freed, and must include those that have buffered rows.
        """
        self.operators[model].reader.preserve_series(series_indices)
        # The alerts need the series' names, which the deletion may free.
        alerts = self.operators[model].fit_chain.resolve_alerts(series_indices, time_ns, reason)
        deletion = self.store.delete_series(model, series_indices, reserved_indices)
        return OutputBuffer(alerts=alerts, deletions=[deletion])

    def iter_snapshots(self) -> Iterator[Snapshot]:
        """Yield every current snapshot, by model and then by series index."""
        for operator in self.operators.values():
            reader = operator.reader
            yield from reader.iter_snapshots(np.flatnonzero(reader.has_observations))

    def _combine_updates(
        self, updates: dict[str, OperatorUpdate], invalid: list[Rejection]
    ) -> OutputBuffer:
        """Return all outputs. A row or message that several models drop counts once."""
        by_model = {name: update.rejections for name, update in updates.items()}
        held = {name: operator.held_messages for name, operator in self.operators.items()}
        outputs = OutputBuffer.from_rejections(merge_rejections(invalid, by_model, held))
        for update in updates.values():
            outputs.extend(update.outputs)
        if duplicate_rows := [u.duplicate_rows for u in updates.values() if len(u.duplicate_rows)]:
            outputs.counters.duplicates += int(
                np.count_nonzero(np.bincount(np.hstack(duplicate_rows)))
            )
        return outputs


def _add_update(updates: dict[str, OperatorUpdate], model: str, update: OperatorUpdate) -> None:
    """Put `update` after any that `model` has."""
    if earlier := updates.get(model):
        earlier.outputs.extend(update.outputs)
        duplicate_rows = np.concatenate([earlier.duplicate_rows, update.duplicate_rows])
        update = OperatorUpdate(
            earlier.outputs, earlier.rejections + update.rejections, duplicate_rows
        )
    updates[model] = update


def _add_buffered(update: WatermarkUpdate, series_indices: Ints | None) -> WatermarkUpdate:
    if series_indices is None:
        return update
    buffered_series_indices = np.concatenate([update.buffered_series_indices, series_indices])
    return update._replace(buffered_series_indices=buffered_series_indices)


def _reject_excess_series(batch: ObservationBatch, rows: Ints, detail: str) -> ObservationBatch:
    """Return `batch` with `rows` rejected, whose series would exceed the limit."""
    for model_rows in batch.models.values():
        model_rows.is_accepted[rows] = False
    error = RejectionReason.SERIES_LIMIT, detail
    rows = rows[batch.messages.values.lengths[rows] >= 0]
    if batch.is_first_row is not None:
        rows = rows[np.diff(batch.is_first_row.cumsum()[rows], prepend=-1) != 0]
    return batch._replace(row_errors=dict.fromkeys(rows.tolist(), error) | dict(batch.row_errors))
