"""One model's operator, which screens rows and passes the accepted ones to its fit chain."""

import dataclasses
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.timestamps import format_timestamps
from streamreg.pipeline.buffered_rejections import RowErrors
from streamreg.pipeline.expiry_timer import ExpiryTimer
from streamreg.pipeline.fit_chain import FitChain
from streamreg.pipeline.held_messages import HeldMessages
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.pooling.pooled_screen import PooledRowScreen
from streamreg.pipeline.rejection_collector import build_model_rejections
from streamreg.pipeline.repeated_hours import RepeatedHourResolver
from streamreg.pipeline.restarts.markers import MarkerFilter
from streamreg.pipeline.restored_topics import RestoredTopicFilters
from streamreg.pipeline.scoring.scored_buffers import mark_held_rows
from streamreg.pipeline.screening.decisions import NO_TIMEOUT
from streamreg.pipeline.screening.first_rows import FirstRowRule
from streamreg.pipeline.screening.input_rows import InputRows, exclude_rows
from streamreg.pipeline.screening.results import AcceptedRows, RejectedRows, ScreenResult
from streamreg.pipeline.screening.row_hashes import RowHasher
from streamreg.pipeline.screening.screen import RowScreen
from streamreg.pipeline.screening.timers import find_expired_timeouts
from streamreg.pipeline.shared.join import SharedJoin
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.unit_filter import UnitFilter
from streamreg.pipeline.watermarks import (
    KafkaTimes,
    SeriesIngestionTime,
    WatermarkUpdate,
    get_wall_time,
)
from streamreg.reporting.alert import Alert
from streamreg.reporting.rejections import Rejection, RejectionReason
from streamreg.state.schema import pipeline as schemas
from streamreg.state.schema import restart_rules as restart_schemas
from streamreg.state.series_index import SeriesIndex
from streamreg.state.tables import ModelTables, StateGroup
from streamreg.stats.moments import NO_SERIES_INDEX
from streamreg.windows.base import NO_INDICES

_MAX_CHUNK_VALUE_COUNT = 2**20  # of the terms that are evaluated at once
_RESTART_MESSAGE = "restarted without its first rows, which were rejected"
_LATE_DETAIL = "the window of model {model!r} that holds {time} has closed (input.lateness)"
_SUPERSEDED_DETAIL = "{time} precedes the latest restart of its series in model {model!r}"


class OperatorUpdate(NamedTuple):
    """What one model produced. The processor merges the rows that models set aside."""

    outputs: OutputBuffer
    rejections: list[Rejection]
    duplicate_rows: Ints


class ModelOperator:
    """Updates one model for all series. `tables` is its stored state, and `reader` its results."""

    def __init__(
        self, spec: ModelSpec, series_index: SeriesIndex, shared_join: SharedJoin | None = None
    ) -> None:
        self._spec, inputs, self._shared_join = spec, spec.inputs, shared_join
        self._series_index, self._ingestion_time = series_index, SeriesIngestionTime()
        # With a restart, a join or a lag, a row's own score depends on whether it is accepted.
        scores_suspects = spec.needs_scores and not (spec.restart or inputs.is_deferred)
        screen_spec = dataclasses.replace(
            spec.screen,
            scores_rows=spec.needs_scores or bool(inputs.lags),
            scores_suspects=scores_suspects,
            keeps_positions=bool(inputs.lags),
        )
        first_row_rule = None
        if spec.outlier_sigma and not inputs.is_deferred:
            first_row_rule = FirstRowRule(spec.formula, spec.outlier_sigma)
        self._screen = (
            PooledRowScreen(screen_spec, first_row_rule, spec.window.kind == "half_life")
            if spec.is_pooled
            else RowScreen(screen_spec, first_row_rule)
        )
        self.held_messages = HeldMessages(self._screen.queues, spec.topics, spec.screen.uses_times)
        self.restored_topics = RestoredTopicFilters(spec, self._screen.stream_time)
        self._expiry_timer = None if spec.idle_ttl_ns is None else ExpiryTimer(spec.idle_ttl_ns)
        self._hour_resolver = RepeatedHourResolver(spec.time_zone) if spec.time_zone else None
        self.unit_filter = (
            UnitFilter(inputs.fields, spec.screen.field_indices) if spec.has_units else None
        )
        self._restart_field = field = spec.restart.field if spec.restart else None
        self._marker_filter = MarkerFilter(field.field_id) if field else None
        self.fit_chain = FitChain(
            spec,
            series_index,
            self._screen.emitted_stream_time,
            self._ingestion_time,
            self._empty_fits,
            shared_join,
        )
        self.fit_stage, self.reader = self.fit_chain.fit_stage, self.fit_chain.reader
        self.tables = ModelTables(
            spec.state_defining_settings, self._list_input_state(), self.fit_chain.list_state()
        )
        self._uncounted_row_count, self.publishes_scores = 0, spec.publishes_scores
        self.rejects_rows = self._screen.rejects_rows or spec.screen.has_late_rows

    def resolve_local_times(
        self,
        series_indices: Ints,
        event_times_ns: Ints,
        is_ambiguous: Mask | None,
        fields: Floats,
        kafka_times: KafkaTimes | None,
    ) -> Ints:
        """Return the event times to pass to `process_rows`, with repeated hours told apart."""
        if self._hour_resolver is None:
            return event_times_ns
        readings = fields[list(self._spec.screen.field_indices)]
        record_timestamps_ns = kafka_times.record_timestamps_ns if kafka_times else None
        return self._hour_resolver.resolve_times(
            series_indices, event_times_ns, is_ambiguous, readings, record_timestamps_ns
        )

    def process_rows(
        self,
        series_indices: Ints,
        event_times_ns: Ints,
        fields: Floats,
        kafka_times: KafkaTimes | None,
        merged: MergedBatch,
        hash_rows: RowHasher,
    ) -> OperatorUpdate:
        """Pass the gathered rows of `merged` through every stage. A file has no `kafka_times`."""
        is_updated = np.zeros(len(self.tables.series.is_dirty) + 1, np.bool_)
        is_updated[series_indices] = True  # NO_SERIES_INDEX is -1, and sets the extra element.
        updated_indices = np.flatnonzero(is_updated[:-1])
        self.reader.preserve_series(updated_indices)
        keys, inputs, field_indices = None, self._spec.inputs, list(self._spec.screen.field_indices)
        if self._marker_filter and self._restart_field:
            keys = merged.gather_restart_keys(self._restart_field.key_index)
            is_marker = inputs.find_markers(fields[field_indices], event_times_ns)
            series_indices = self._marker_filter.drop_repeats(series_indices, keys, is_marker)
        if self._expiry_timer and kafka_times:  # Even a row that is dropped below delays expiry.
            is_recorded = series_indices != NO_SERIES_INDEX
            self._expiry_timer.record_rows(
                series_indices[is_recorded], kafka_times.ingestion_times_ns[is_recorded]
            )
        if self._spec.screen.has_filtered_rows and not inputs.is_deferred:
            columns = inputs.name_columns(fields[field_indices], event_times_ns)
            series_indices = self._drop_leading_rows(series_indices, inputs.find_filtered(columns))
        timestamps_ns = kafka_times.record_timestamps_ns if kafka_times else None
        rows = InputRows(
            series_indices,
            event_times_ns,
            timestamps_ns,
            fields,
            merged.locate_rows,
            keys,
            hash_rows=hash_rows,
        )
        if self._spec.is_pooled:
            rows = rows._replace(source_keys=merged.gather_source_keys())
        result = self._screen.screen_rows(rows, updated_indices)
        if kafka_times:
            reporting_indices = series_indices
            if inputs.lags and self.fit_stage.alerts.inactivity_detectors:
                is_placeholder = inputs.find_placeholders(fields[field_indices], event_times_ns)
                reporting_indices = np.where(is_placeholder, NO_SERIES_INDEX, series_indices)
            self._record_ingestion_times(reporting_indices, kafka_times.ingestion_times_ns, result)
        update = self._process_screened(result, updated_indices, merged, kafka_times is None)
        if keys is not None:
            is_keyed = ~np.isnan(keys) & (series_indices != NO_SERIES_INDEX)
            update.outputs.counters.keyed[self._spec.name] = int(np.count_nonzero(is_keyed))
        if len(held_rows := result.newly_held_rows):
            self.held_messages.store_messages(
                merged, held_rows, series_indices[held_rows], result.newly_held_positions
            )
        return update

    def advance_watermark(self, update: WatermarkUpdate) -> OperatorUpdate:
        """Fire the timers of idle series: release held rows, close windows and report silence."""
        result = OperatorUpdate(OutputBuffer(), [], NO_INDICES)
        series_indices, idle_times_ns = find_expired_timeouts(
            self._screen.queues,
            self._ingestion_time,
            update,
            self._spec.idle_ttl_ns,
            self._spec.publishes_scores,
        )
        if len(series_indices):
            self.reader.preserve_series(series_indices)
            screened = self._screen.fire_timers(series_indices, idle_times_ns)
            is_file = update.watermark_ns is None
            result = self._process_screened(screened, series_indices, MergedBatch([]), is_file)
        if self.fit_chain.has_timers:
            outputs, changed_indices = self.fit_chain.fire_timers(
                update, self._screen.has_pending_rows()
            )
            self.tables.series.mark_dirty(changed_indices)
            result.outputs.extend(outputs)
        return result

    def release_waiting_rows(self) -> OutputBuffer:
        """Fit the rows whose shared readings have become final, or whose wait has ended."""
        assert self._shared_join
        outputs, chain = OutputBuffer(), self.fit_chain
        restarted_indices, changed_indices = self._shared_join.review_retained_rows()
        if len(restarted_indices):
            self.reader.preserve_series(restarted_indices)
            outputs = chain.flush_reorder_buffer(restarted_indices)  # They queue behind the others.
            outputs.alerts += self._restart_series(restarted_indices)
        series_indices = self._shared_join.find_ready_series(self.reader.has_observations)
        self.tables.capture_rows(series_indices)
        self.tables.series.mark_dirty(np.concatenate([changed_indices, series_indices]))
        outputs.extend(chain.release_waiting_rows(series_indices))
        return self._discount_removed_rows(outputs)

    def finish_restore(self) -> OutputBuffer:
        """Adapt the restored state to rules that have been added or removed since it was stored."""
        self._adopt_unscreened_series()
        self._screen.finish_restore()
        outputs, changed_indices = self.fit_chain.release_orphaned_rows()
        self.tables.series.mark_dirty(changed_indices)
        return outputs

    @property
    def has_baselines(self) -> bool:
        """Whether the model has a `baseline`, or a `bias` or `change` rule."""
        evaluator = self.fit_stage.alerts
        return bool(evaluator.baseline or evaluator.baseline_rules)

    def reset_baselines(self, series_indices: Ints, time_ns: int, reason: str) -> list[Alert]:
        """Take new baselines from the next rows of these series, which keep their fits.

        Returns the firing alerts of the rules that have a baseline, resolved with `reason`.
        """
        self.reader.preserve_series(series_indices)
        evaluator = self.fit_stage.alerts
        alerts = self.fit_chain.resolve_alerts(
            series_indices, time_ns, reason, evaluator.baseline_rules
        )
        evaluator.reset_baselines(series_indices)
        if evaluator.baseline:
            summary = self.fit_stage.aggregator.series_state
            summary.is_snapshot_pending[series_indices] |= summary.has_observations[series_indices]
        self._mark_present_dirty(series_indices)
        return alerts

    @property
    def has_reordering_rows(self) -> bool:
        """Whether any series has a row that waits for `input.lateness`."""
        return self.fit_chain.has_reordering_rows

    def flush_unscored_rows(self, series_indices: Ints) -> None:
        """Fit the rows of these series that wait for `input.lateness`, and drop their outputs."""
        self.fit_chain.flush_unscored_rows(series_indices)
        self.fit_chain.release_waiting_rows(series_indices, is_forced=True)
        self._mark_present_dirty(series_indices)

    def score_buffered_rows(self, series_indices: Ints) -> OutputBuffer:
        """Flush distinct series as at the end of a file, before they are deleted to be relearned.

        Returns only scores and alerts, since the backfill produces the rows' other outputs.
        """
        self.reader.preserve_series(series_indices)
        outputs, timeouts_ns = OutputBuffer(), self._screen.queues.series_state.timeout_ns
        if len(held_indices := series_indices[timeouts_ns[series_indices] != 0]):
            result = self._screen.fire_timers(held_indices, np.full(len(held_indices), NO_TIMEOUT))
            outputs = self._process_screened(result, held_indices, MergedBatch([]), False).outputs
        outputs.extend(self.fit_chain.flush_buffers(series_indices))
        return OutputBuffer(alerts=outputs.alerts, scores=outputs.scores)

    def mark_buffers_scored(self, series_indices: Ints) -> None:
        """Suppress the scores of the rows that these distinct series now have in any buffer."""
        mark_held_rows(self._screen.queues, series_indices)
        self.fit_chain.mark_buffers_scored(series_indices)
        self._mark_present_dirty(series_indices)

    def clear_alerts(self, series_indices: Ints) -> None:
        """Make every rule of these series inactive without an output, keeping fits and baselines.

        A condition that still holds fires again, after the rule's `for`.
        """
        self.reader.preserve_series(series_indices)
        self.fit_stage.alerts.deactivate_alerts(series_indices)
        self._mark_present_dirty(series_indices)

    def find_expired_series(self, update: WatermarkUpdate) -> Ints:
        """Return the series past `input.expire_after` that have no row or output pending."""
        if self._expiry_timer is None or update.watermark_ns is None:
            return np.zeros(0, np.int64)
        table, timer, wall_time_ns = self.tables.series, self._expiry_timer, get_wall_time()
        table.mark_dirty(timer.start_missing_timers(table.is_present, wall_time_ns))
        is_expired = timer.find_expired(update, wall_time_ns)
        is_expired &= table.is_present & ~self.fit_chain.find_pending_series()
        is_expired &= self._screen.queues.series_state.timeout_ns == 0
        is_expired[update.buffered_series_indices] = False
        return np.flatnonzero(is_expired)

    def list_pending_snapshots(self) -> Ints:
        """Return the series that have changed since their last published snapshot."""
        return np.flatnonzero(self.fit_stage.aggregator.series_state.is_snapshot_pending)

    def mark_published(self, series_indices: Ints) -> None:
        """Note that the snapshots of these series go into the next commit."""
        self.fit_stage.aggregator.series_state.is_snapshot_pending[series_indices] = False
        self.tables.series.mark_dirty(series_indices)  # Or a restart would publish them again.

    def _mark_present_dirty(self, series_indices: Ints) -> None:
        table = self.tables.series
        table.mark_dirty(series_indices[table.is_present[series_indices]])

    def _list_input_state(self) -> StateGroup:
        components = {schemas.INGESTION_TIME: self._ingestion_time} | self._screen.list_components()
        components |= self.restored_topics.list_components()
        if self._expiry_timer:
            components[schemas.EXPIRY_TIMER] = self._expiry_timer
        if self._hour_resolver:
            components[schemas.REPEATED_HOUR] = self._hour_resolver
        if self.unit_filter:
            components[schemas.declare_unit_filter(len(self._spec.inputs.fields))] = (
                self.unit_filter
            )
        list_tables = self.held_messages.list_tables(len(self._spec.inputs.fields))
        if self._marker_filter:
            components[restart_schemas.MARKER_FILTER] = self._marker_filter
        list_tables |= self._screen.list_tables()
        retained = self.fit_chain.list_retained_state()
        return StateGroup(
            {**components, **retained.components}, {**list_tables, **retained.list_tables}
        )

    def _empty_fits(self, series_indices: Ints) -> None:
        self.tables.restart_series(series_indices)

    def _adopt_unscreened_series(self) -> None:
        """Take the history of series that an earlier release stored from their windows."""
        unscreened = self._screen.list_unscreened_series()
        chunk_size = self.fit_stage.max_accumulator_count
        for start in range(0, len(unscreened), chunk_size):
            series_indices = unscreened[start : start + chunk_size]
            moments = self.fit_stage.window.get_moments(series_indices)
            self._screen.adopt_series(series_indices, self._spec.formula, moments)

    def _drop_leading_rows(self, series_indices: Ints, is_filtered: Mask) -> Ints:
        """Unset the filtered rows that precede their series' first other row.

        They would use up its warm-up, and start timers for a series that may never pass `where`.
        """
        is_started = self._screen.stream_time.series_state.is_started
        is_new = ~(is_started | self._screen.queues.series_state.is_warming_up)
        rows = np.flatnonzero(is_new[series_indices] & (series_indices != NO_SERIES_INDEX))
        if not len(rows):
            return series_indices
        first_rows, kept_rows = np.full(len(is_new), len(series_indices)), rows[~is_filtered[rows]]
        np.minimum.at(first_rows, series_indices[kept_rows], kept_rows)
        return exclude_rows(series_indices, rows[rows < first_rows[series_indices[rows]]])

    def _record_ingestion_times(
        self, series_indices: Ints, ingestion_times_ns: Ints, result: ScreenResult
    ) -> None:
        """A row that is dropped on arrival does not end a silence."""
        rows = result.newly_held_rows
        if self._expiry_timer or self.fit_chain.has_timers:
            is_recorded = series_indices != NO_SERIES_INDEX
            rejected_ids = result.rejected.row_ids
            is_recorded[rejected_ids[rejected_ids >= 0]] = False
            is_recorded[result.duplicate_rows] = False
            rows = np.flatnonzero(is_recorded)
        self._ingestion_time.record_rows(series_indices[rows], ingestion_times_ns[rows])

    def _process_screened(
        self, result: ScreenResult, series_indices: Ints, merged: MergedBatch, is_file: bool
    ) -> OperatorUpdate:
        """Fit the accepted rows, restarting series in between, and build the rejections."""
        self.tables.series.mark_dirty(series_indices)
        chain, outputs, rejected_parts = self.fit_chain, OutputBuffer(), []
        for rows, restarted_indices in result.split_at_restarts():
            if len(restarted_indices):
                outputs.extend(chain.flush_unscored_rows(restarted_indices))
                chain.discard_retained_rows(restarted_indices)
                outputs.alerts += self._restart_series(restarted_indices)
            chunk_rows = _MAX_CHUNK_VALUE_COUNT // max(chain.input_value_count, 1)
            for start in range(0, len(rows.row_ids), chunk_rows):
                chunk = rows.select_rows(slice(start, start + chunk_rows))
                keys = None if result.restart_keys is None else result.restart_keys[chunk.row_ids]
                tags = None if result.tags is None else result.tags[chunk.row_ids]
                update = chain.process_rows(
                    chunk, keys, tags, series_indices, is_file, not merged.slices
                )
                outputs.extend(update.outputs)
                if update.row_errors:
                    rejected_parts.append(_describe_errors(chunk, update.row_errors))
                rejected_parts += [
                    self._describe_late_rows(chunk.select_rows(late_rows), template)
                    for late_rows, template in (
                        (update.late_rows, _LATE_DETAIL),
                        (update.superseded_rows, _SUPERSEDED_DETAIL),
                    )
                    if len(late_rows)
                ]
        rejections = [
            rejection
            for rows in (result.rejected, result.clock_settings, *rejected_parts)
            for rejection in build_model_rejections(
                rows, result, merged, self.held_messages, self._series_index
            )
        ]
        if setting_count := len(result.clock_settings.row_ids):
            # One rejection stands for all the rows that a series had before its clock was set.
            outputs.counters.rejected[RejectionReason.BAD_TIME] += (
                result.voided_row_count - setting_count
            )
        if len(result.released.positions):
            self.held_messages.evict_stale_nodes(series_indices)
        outputs = self._discount_removed_rows(outputs)
        return OperatorUpdate(outputs, rejections, result.duplicate_rows)

    def _restart_series(self, series_indices: Ints) -> list[Alert]:
        """Empty the fits of series whose first rows have proved wrong, and resolve their alerts."""
        chain, window = self.fit_chain, self.fit_stage.window
        alerts = chain.resolve_alerts(series_indices, None, _RESTART_MESSAGE)
        self._uncounted_row_count += int(window.get_moments(series_indices).nobs.sum())
        if log := self.fit_stage.closed_window_log:
            log.clear_series(series_indices)
        self.tables.series.clear_components(chain.list_sequence_components(), series_indices)
        self._empty_fits(series_indices)
        return alerts

    def _discount_removed_rows(self, outputs: OutputBuffer) -> OutputBuffer:
        """A counter must not fall, so the rows that a restart removed are taken off later ones."""
        if self._uncounted_row_count:
            row_count = min(outputs.counters.rows[self._spec.name], self._uncounted_row_count)
            outputs.counters.rows[self._spec.name] -= row_count
            self._uncounted_row_count -= row_count
        return outputs

    def _describe_late_rows(self, rows: AcceptedRows, template: str) -> RejectedRows:
        def describe_row(index: int) -> tuple[RejectionReason, str]:
            (time,) = format_timestamps(rows.event_times_ns[[index]])
            return RejectionReason.LATE, template.format(model=self._spec.name, time=time)

        return RejectedRows(rows.row_ids, describe_row)


def _describe_errors(rows: AcceptedRows, row_errors: RowErrors) -> RejectedRows:
    return RejectedRows(rows.row_ids[list(row_errors)], list(row_errors.values()).__getitem__)
