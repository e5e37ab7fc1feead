"""The stages of a model that follow screening: reorder buffer, as-of joins, fit and alerts."""

from collections.abc import Callable, Sequence

import numpy as np

from streamreg.alerts.empty_windows import NO_EMPTY_WINDOWS, EmptyWindows
from streamreg.alerts.evaluator import AlertEvent
from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.pipeline.empty_window_timer import EmptyWindowTimer
from streamreg.pipeline.fit_stage import FitStage
from streamreg.pipeline.join_stage import JoinStage
from streamreg.pipeline.model_reader import ModelReader
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.reorder_buffer import ReleasedRows, ReorderBuffer
from streamreg.pipeline.restarts.keyed_rows import attach_keys, detach_keys
from streamreg.pipeline.restarts.markers import drop_markers
from streamreg.pipeline.restarts.stage import RestartStage
from streamreg.pipeline.row_fitter import FitUpdate, RowFitter
from streamreg.pipeline.scoring.row_tags import add_tags, find_outliers
from streamreg.pipeline.scoring.scored_buffers import mark_reordering_rows
from streamreg.pipeline.screening.results import AcceptedRows
from streamreg.pipeline.shared.join import SharedJoin, SharedRows
from streamreg.pipeline.specs import ModelSpec
from streamreg.pipeline.stream_time import SeriesStreamTime
from streamreg.pipeline.term_stage import NO_RESPONSE, TermStage
from streamreg.pipeline.watermarks import (
    EventTimeWatermark,
    SeriesIngestionTime,
    WatermarkUpdate,
)
from streamreg.reporting.alert import Alert
from streamreg.state.schema import pipeline as schemas
from streamreg.state.schema.restart_rules import KEYED_REORDER_BUFFER, RESTART_HISTORY
from streamreg.state.schema.windows import declare_sorted_rows
from streamreg.state.series_index import SeriesIndex
from streamreg.state.tables import Components, ListStateTable, StateGroup
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES
from streamreg.windows.tumbling import TumblingWindow


class FitChain:
    """Fits a model's accepted rows. It holds all the state that a series' restart empties."""

    def __init__(
        self,
        spec: ModelSpec,
        series_index: SeriesIndex,
        stream_time: SeriesStreamTime,
        ingestion_time: SeriesIngestionTime,
        empty_fits: Callable[[Ints], None],
        shared_join: SharedJoin | None,
    ) -> None:
        """`empty_fits` takes distinct series indices, and clears their `list_state` group."""
        self._spec, formula, within_ns = spec, spec.formula, spec.join_within_ns
        self._stream_time, self._event_watermark = stream_time, EventTimeWatermark(stream_time)
        self._ingestion_time, self._shared_join = ingestion_time, shared_join
        self._join_stage = None if within_ns is None else JoinStage(spec, within_ns, series_index)
        self._term_stage = TermStage(spec, series_index) if spec.inputs.is_deferred else None
        self.input_value_count = len(spec.inputs.fields if self._term_stage else formula.variables)
        # Both exist even when unused, for the rows that they held under earlier settings.
        backlog_timer = self._join_stage.backlog_timer if self._join_stage else None
        self._plain_buffer, self._keyed_buffer = (
            ReorderBuffer(self.input_value_count + key_count, spec.lateness_ns, backlog_timer)
            for key_count in (0, 1)
        )
        self._reorder_buffer = self._keyed_buffer if spec.restart else self._plain_buffer
        self.fit_stage = stage = FitStage(spec)
        self.reader = ModelReader(spec, stage, series_index, ingestion_time)
        self._fitter = RowFitter(
            spec, self._join_stage, self._term_stage, stage, self.reader, series_index
        )
        self._restart_field = spec.restart.field if spec.restart else None
        self._restart_stage = (
            RestartStage(spec.restart, self._fitter, series_index, empty_fits)
            if spec.restart
            else None
        )
        self._empty_window_timer = (
            EmptyWindowTimer(spec.window.length, spec.lateness_ns, stream_time, ingestion_time)
            if stage.empty_window_finder
            else None
        )
        self._uses_event_watermark = bool(
            stage.alerts.inactivity_detectors or self._empty_window_timer
        )
        self._tumbling_window = stage.window if isinstance(stage.window, TumblingWindow) else None
        self._reorders_rows = stage.alerts.needs_ordered_rows or bool(
            self._join_stage or spec.inputs.lags or (spec.restart and spec.has_time_field)
        )
        self.has_timers = spec.screen.screens_after_join or bool(
            self._reorders_rows or spec.alerts or self._tumbling_window
        )

    def process_rows(
        self,
        accepted: AcceptedRows,
        keys: Floats | None,
        tags: Bytes | None,
        series_indices: Ints,
        is_file: bool,
        is_timer: bool,
    ) -> FitUpdate:
        """Fit rows whose series are all among the distinct `series_indices`.

        `keys` has each row's `restart.field`, if the model has one, and `tags` its `row_tags`.
        """
        inputs, columns = self._spec.inputs, (accepted.fields, accepted.event_times_ns)
        values = self._compute_values(*columns)
        rows = readings = RowBatch(
            accepted.series_indices, accepted.event_times_ns, accepted.stream_times_ns, values
        )
        is_excluded = None  # from the readings that end a silence
        if keys is not None:
            is_excluded = inputs.find_markers(*columns)
            values[:, is_excluded] = np.nan
        if inputs.lags and self._uses_event_watermark:
            is_placeholder = inputs.find_placeholders(*columns)
            is_excluded = is_placeholder if is_excluded is None else is_excluded | is_placeholder
        if tags is not None:
            add_tags(values, tags)
            is_outlier = find_outliers(values)
            is_excluded = is_outlier if is_excluded is None else is_excluded | is_outlier
        if self._uses_event_watermark and is_excluded is not None and is_excluded.any():
            readings = rows.select_rows(np.flatnonzero(~is_excluded))
        silence_alerts = self._record_arrivals(readings, is_file, is_timer)
        if self._reorders_rows:
            floors_ns = (
                self._tumbling_window.get_closed_until_ns() if self._tumbling_window else None
            )
            if self._restart_stage:
                rows = attach_keys(rows, keys, self._restart_field)
            released = self._reorder_buffer.reorder_rows(rows, series_indices, floors_ns)
            update = self._fit_released(self._reorder_buffer, released, series_indices)
        elif self._restart_stage or self._term_stage or inputs.condition:
            released = ReleasedRows(rows, np.arange(len(rows.series_indices)))
            update = self._join_and_fit(released, keys, series_indices)
        else:
            update = self._fitter.fit_rows(rows, series_indices)
        update.outputs.alerts[:0] = silence_alerts
        return update

    def fire_timers(
        self, update: WatermarkUpdate, has_pending_rows: Mask
    ) -> tuple[OutputBuffer, Ints]:
        """Release the rows of idle series, close their windows and update their alerts.

        `has_pending_rows` is by series index. Returns the outputs, and the series that changed.
        """
        holding = self._reorder_buffer.get_buffered_series()
        if not update.is_end_of_input:
            is_idle = self._ingestion_time.find_idle(self._spec.lateness_ns, update)
            holding = holding[is_idle[holding]]
        outputs, changed_parts = self._release_held_rows(self._reorder_buffer, holding), [holding]
        if self._join_stage and update.is_end_of_input:
            changed_parts.append(self._join_stage.get_pending_series())
            self.reader.preserve_series(changed_parts[-1])
            outputs.extend(self._join_stage.finish_input())
        if self._term_stage and update.is_end_of_input and update.watermark_ns is None:
            changed_parts.append(held_indices := self._term_stage.get_held_series())
            outputs.extend(self._flush_term_stage(held_indices))
        if window := self._tumbling_window:
            is_idle = self._ingestion_time.find_idle(window.idle_close_timeout_ns, update)
            if self._spec.screen.has_filtered_rows:  # They keep a series from being idle.
                ends_ns = window.get_pane_start_times(window.series_state.current_pane + 1)
                stream_times_ns = self._stream_time.series_state.stream_time_ns
                is_idle |= stream_times_ns > ends_ns + self._spec.lateness_ns
            is_idle[self._get_waiting_series()] = False
            closing = np.flatnonzero(is_idle & window.is_open())
            changed_parts.append(closing)
            self.reader.preserve_series(closing)
            if closed_windows := self.fit_stage.close_windows(closing):
                outputs.closed_windows += self.reader.build_window_snapshots(closed_windows)
        if self._uses_event_watermark:
            watermark_ns = self._event_watermark.advance_watermark(update)
            events = self._evaluate_silence(update, watermark_ns, has_pending_rows)
            changed_parts.append(np.array([event.series_index for event in events], np.int64))
            empty_windows = self._find_empty_windows(update, watermark_ns, has_pending_rows)
            if len(empty_windows.series_indices):
                changed_parts.append(empty_windows.series_indices)
                self.reader.preserve_series(empty_windows.series_indices)
                events += self.fit_stage.alerts.evaluate_empty_windows(empty_windows)
            outputs.alerts += self.reader.build_alerts(events)
        return outputs, np.concatenate(changed_parts)

    def release_orphaned_rows(self) -> tuple[OutputBuffer, Ints]:
        """Fit the restored rows that were held under earlier settings, as `fire_timers` does."""
        outputs, changed_parts = OutputBuffer(), [NO_INDICES]
        for buffer in (self._plain_buffer, self._keyed_buffer):
            if not (self._reorders_rows and buffer is self._reorder_buffer):
                changed_parts.append(buffer.get_buffered_series())
                outputs.extend(self._release_held_rows(buffer, changed_parts[-1]))
        return outputs, np.concatenate(changed_parts)

    def release_waiting_rows(self, series_indices: Ints, is_forced: bool = False) -> OutputBuffer:
        """Fit the rows that `SharedJoin.pop_rows` returns."""
        if not (self._shared_join and len(series_indices)):
            return OutputBuffer()
        self.reader.preserve_series(series_indices)
        joined = self._shared_join.pop_rows(series_indices, self.reader.has_observations, is_forced)
        return self._fit_joined(joined, series_indices).outputs

    @property
    def has_reordering_rows(self) -> bool:
        buffered_indices = self._reorder_buffer.get_buffered_series()
        return bool(len(buffered_indices) or len(self._get_waiting_series()))

    def flush_unscored_rows(self, series_indices: Ints) -> OutputBuffer:
        """Fit the buffered rows of these distinct series, if the model scores its rows."""
        return (
            self.flush_reorder_buffer(series_indices) if self.fit_stage.scorer else OutputBuffer()
        )

    def flush_reorder_buffer(self, series_indices: Ints) -> OutputBuffer:
        if not self._reorders_rows:
            return OutputBuffer()
        return self._release_held_rows(self._reorder_buffer, series_indices)

    def flush_buffers(self, series_indices: Ints) -> OutputBuffer:
        """Fit the rows that these distinct series have in any buffer, as at the end of a file."""
        outputs = self.flush_reorder_buffer(series_indices)
        outputs.extend(self.release_waiting_rows(series_indices, is_forced=True))
        outputs.extend(self._flush_term_stage(series_indices))
        return outputs

    def mark_buffers_scored(self, series_indices: Ints) -> None:
        """Tag as SCORED the rows that `flush_buffers` would fit."""
        mark_reordering_rows(self._reorder_buffer, series_indices)
        if self._shared_join:
            self._shared_join.mark_scored(series_indices)
        if self._term_stage:
            self._term_stage.mark_scored(series_indices)

    def discard_retained_rows(self, series_indices: Ints) -> None:
        """Empty the buffers of `list_retained_state` for these distinct series."""
        if self._shared_join:
            self._shared_join.discard_rows(series_indices)
        if self._restart_stage:
            stream_times_ns = self._stream_time.series_state.stream_time_ns
            self._keyed_buffer.flush_series(series_indices, stream_times_ns)

    def start_silence_timers(self, series_indices: Ints) -> None:
        """Let added silence rules fire for these series, which a removed one had found silent."""
        for detector in self.fit_stage.alerts.inactivity_detectors.values():
            detector.start_series(series_indices, self._stream_time.series_state.stream_time_ns)

    def find_pending_series(self) -> Mask:
        """Return, by series index, whether it has a row or an output pending."""
        is_pending = self.fit_stage.aggregator.series_state.is_snapshot_pending.copy()
        is_pending[self._reorder_buffer.get_buffered_series()] = True
        is_pending[self._get_waiting_series()] = True
        if self._tumbling_window:
            is_pending |= self._tumbling_window.is_open()
        return is_pending

    def resolve_alerts(
        self,
        series_indices: Ints,
        time_ns: int | None,
        reason: str,
        rule_names: Sequence[str] | None = None,
    ) -> list[Alert]:
        """Resolve the firing alerts of series that are to be emptied, by default as they fired."""
        events = [
            event._replace(
                event_time_ns=time_ns or event.event_time_ns, is_firing=False, message=reason
            )
            for event in self.fit_stage.alerts.list_firing(series_indices, rule_names)
        ]
        return self.reader.build_alerts(events)

    def list_retained_state(self) -> StateGroup:
        """Return the stored state that a restart by rule keeps."""
        components, tables = _list_buffer_state(
            self._keyed_buffer, KEYED_REORDER_BUFFER, self.input_value_count + 1
        )
        owners = self.fit_stage.closed_window_log, self._shared_join
        for state in [owner.list_state() for owner in owners if owner]:
            components, tables = {**components, **state.components}, {**tables, **state.list_tables}
        return StateGroup({**components, **self.list_sequence_components()}, tables)

    def list_sequence_components(self) -> Components:
        """Return the part of `list_retained_state` that only a restart by screening clears."""
        stage = self.fit_stage
        if not (self._restart_stage and stage.restart_history):
            return {}
        return {
            **self._list_input_components(),
            **stage.alerts.list_components(stage.alerts.inactivity_detectors),
            **self._restart_stage.list_components(),
            RESTART_HISTORY: stage.restart_history,
        }

    def list_state(self) -> StateGroup:
        """Return the rest of its stored state."""
        buffer_state = _list_buffer_state(
            self._plain_buffer, schemas.REORDER_BUFFER, self.input_value_count
        )
        windows = self.fit_stage.list_windows()
        components = {
            **buffer_state.components,
            **self._list_input_components(),
            **self.fit_stage.list_components(),
            **{schema.series: window for schema, window in windows.items()},
        }
        for retained_schema in self.list_sequence_components():
            components.pop(retained_schema, None)
        list_tables = {**self.fit_stage.list_forecast_tables(), **buffer_state.list_tables}
        for schema, window in windows.items():
            if schema.nodes and window.linked_lists:
                table = ListStateTable(schema.nodes, window.linked_lists, window.close_and_evict)
                list_tables[schema.series.name] = table
        return StateGroup(components, list_tables)

    def _list_input_components(self) -> Components:
        components = dict(self._join_stage.list_components()) if self._join_stage else {}
        if self._term_stage:
            components |= self._term_stage.list_components()
        if self._empty_window_timer:
            components[schemas.EMPTY_WINDOW_TIMER] = self._empty_window_timer
        return components

    def _compute_values(self, fields: Floats, event_times_ns: Ints) -> Floats:
        """Return the formula's variables, or the columns if a `TermStage` is to evaluate them."""
        inputs = self._spec.inputs
        if self._term_stage:
            values = np.stack([fields, np.zeros_like(fields)], axis=2)
            if inputs.lags or inputs.condition:
                is_absent = np.isnan(fields)
                has_no_response = is_absent.all(axis=0) if inputs.is_paired else is_absent[-1]
                values[-1, has_no_response, 0] = NO_RESPONSE
            return values
        columns = inputs.name_columns(fields, event_times_ns)
        values = inputs.formula.evaluate(columns)
        if inputs.condition and (is_filtered := inputs.find_filtered(columns)).any():
            values[-1, is_filtered] = NO_RESPONSE, 0.0
        return values

    def _record_arrivals(self, rows: RowBatch, is_file: bool, is_timer: bool) -> list[Alert]:
        """Restart the timers of the rows' series, and return the alerts of gaps that they end."""
        if not self._uses_event_watermark:
            return []
        watermarks_ns = self._event_watermark.assign_to_rows(
            rows.series_indices, rows.stream_times_ns, is_file
        )
        if is_file and is_timer:  # Rows that were held until the end did not arrive there.
            watermarks_ns = rows.stream_times_ns
        if self._empty_window_timer:
            self._empty_window_timer.record_rows(rows, watermarks_ns)
        events = self.fit_stage.alerts.evaluate_on_arrival(rows, watermarks_ns)
        return self.reader.build_alerts(events)

    def _evaluate_silence(
        self, update: WatermarkUpdate, event_watermark_ns: int | None, has_pending_rows: Mask
    ) -> list[AlertEvent]:
        evaluator, events = self.fit_stage.alerts, []
        for name, detector in evaluator.inactivity_detectors.items():
            # A rule fires after more than its timeout.
            is_silent = self._ingestion_time.find_idle(detector.timeout_ns + 1, update)
            if event_watermark_ns is not None and update.is_history(
                event_watermark_ns, detector.timeout_ns
            ):
                is_behind = detector.find_behind(event_watermark_ns)
                is_silent |= is_behind & ~has_pending_rows
                is_silent[update.buffered_series_indices] = False
            is_new = (
                is_silent & detector.series_state.is_started & ~detector.series_state.is_overdue
            )
            self.reader.preserve_series(np.flatnonzero(is_new))
            events += evaluator.evaluate_on_timeout(name, is_silent)
        return events

    def _find_empty_windows(
        self, update: WatermarkUpdate, event_watermark_ns: int | None, has_pending_rows: Mask
    ) -> EmptyWindows:
        """Return the empty windows on which a pending or firing alert rests."""
        stage, timer = self.fit_stage, self._empty_window_timer
        if not (timer and stage.empty_window_finder):
            return NO_EMPTY_WINDOWS
        series_indices = stage.alerts.find_window_dependents()
        empty_times_ns = stage.empty_window_finder.predict_empty_times(
            series_indices, stage.aggregator.series_state.max_event_time_ns
        )
        is_reordering = np.zeros_like(has_pending_rows)
        is_reordering[self._reorder_buffer.get_buffered_series()] = True
        is_blocked = has_pending_rows.copy()
        is_blocked[self._get_waiting_series()] = True
        if self._join_stage:
            is_blocked |= self._join_stage.backlog_timer.series_state.is_active
        return timer.select_expired(
            EmptyWindows(series_indices, empty_times_ns),
            update,
            event_watermark_ns,
            is_reordering,
            is_blocked,
        )

    def _flush_term_stage(self, series_indices: Ints) -> OutputBuffer:
        if not self._term_stage:
            return OutputBuffer()
        held_indices = np.intersect1d(series_indices, self._term_stage.get_held_series())
        if not len(held_indices):
            return OutputBuffer()
        released, outputs, _ = self._term_stage.flush_series(held_indices)
        outputs.extend(self._fitter.fit_released(released, held_indices).outputs)
        return outputs

    def _release_held_rows(self, buffer: ReorderBuffer, series_indices: Ints) -> OutputBuffer:
        if not len(series_indices):
            return OutputBuffer()
        self.reader.preserve_series(series_indices)
        stream_times_ns = self._stream_time.series_state.stream_time_ns
        released = buffer.flush_series(series_indices, stream_times_ns)
        return self._fit_released(buffer, released, series_indices).outputs

    def _fit_released(
        self, buffer: ReorderBuffer, released: ReleasedRows, series_indices: Ints
    ) -> FitUpdate:
        keys = None
        # Outliers remain in the buffer if the model has stopped scoring since it was stored.
        uses_outliers = self.fit_stage.scorer or self._term_stage
        if not uses_outliers and (is_outlier := find_outliers(released.rows.values)).any():
            released = released.select_rows(np.flatnonzero(~is_outlier))
        if buffer is self._keyed_buffer:
            released, keys = detach_keys(released, self._restart_field)
        return self._join_and_fit(released, keys, series_indices)

    def _join_and_fit(
        self, released: ReleasedRows, keys: Floats | None, series_indices: Ints
    ) -> FitUpdate:
        if self._shared_join:
            return self._fit_joined(self._shared_join.join_rows(released, keys), series_indices)
        return self._restart_and_fit(released, keys, series_indices)

    def _fit_joined(self, joined: SharedRows, series_indices: Ints) -> FitUpdate:
        update = self._restart_and_fit(joined.released, joined.restart_keys, series_indices)
        update.outputs.extend(joined.outputs)
        return update

    def _restart_and_fit(
        self, released: ReleasedRows, keys: Floats | None, series_indices: Ints
    ) -> FitUpdate:
        if self._restart_stage:
            return self._restart_stage.process_rows(released, keys)
        released = released if keys is None else drop_markers(released)
        return self._fitter.prepare_and_fit(released, series_indices)

    def _get_waiting_series(self) -> Ints:
        return self._shared_join.get_waiting_series() if self._shared_join else NO_INDICES


def _list_buffer_state(buffer: ReorderBuffer, name: str, variable_count: int) -> StateGroup:
    schema = declare_sorted_rows(name, variable_count)
    assert schema.nodes
    table = ListStateTable(schema.nodes, buffer.linked_lists, buffer.evict_stale_nodes)
    return StateGroup({schema.series: buffer}, {name: table})
