"""Fits a model's ordered rows, and restarts series between them.

A field or a gap is detected before the join, where any row may show it; a step after the join; and
an alert in the fit. Each level splits its rows into rounds, so that a restart falls between two.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from streamreg.alerts.evaluator import AlertEvent
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.timestamps import format_timestamps
from streamreg.pipeline.buffered_rejections import BufferedRowRejector
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.reorder_buffer import WAS_BUFFERED, ReleasedRows
from streamreg.pipeline.restarts.detectors import FieldDetector, StepDetector, get_row_times
from streamreg.pipeline.restarts.history import RestartCause
from streamreg.pipeline.restarts.keys import format_key_change
from streamreg.pipeline.restarts.markers import drop_markers
from streamreg.pipeline.restarts.spec import RestartSpec
from streamreg.pipeline.row_fitter import FitUpdate, RowFitter
from streamreg.pipeline.scoring.row_tags import find_outliers
from streamreg.reporting.rejections import RejectionReason
from streamreg.reporting.restart_event import RestartEvent
from streamreg.state.schema import restart_rules as schemas
from streamreg.state.series_index import SeriesIndex
from streamreg.state.tables import Components
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import NO_INDICES

# The rows that follow a firing alert are fitted twice, and this limits their number.
_MAX_ALERT_CHUNK_ROWS = 4096
_SUPERSEDED_CAUSE = "it precedes the series' latest restart"


@dataclass
class _Results:
    """The parts of a `FitUpdate`."""

    outputs: OutputBuffer = field(default_factory=OutputBuffer)
    late_rows: list[Ints] = field(default_factory=lambda: [NO_INDICES])
    superseded_rows: list[Ints] = field(default_factory=lambda: [NO_INDICES])
    row_errors: dict[int, tuple[RejectionReason, str]] = field(default_factory=dict)


class RestartStage:
    """The stage of a model with `restart`, between its reorder buffer and its `RowFitter`."""

    def __init__(
        self,
        spec: RestartSpec,
        fitter: RowFitter,
        series_index: SeriesIndex,
        empty_fits: Callable[[Ints], None],
    ) -> None:
        """`empty_fits` takes distinct series indices, and must keep this stage's state."""
        self._spec, self._fitter, self._empty_fits = spec, fitter, empty_fits
        self._model, self._series_index = fitter.spec.name, series_index
        self._rejector = BufferedRowRejector(self._model, series_index)
        assert fitter.fit_stage.restart_history
        self._history = fitter.fit_stage.restart_history
        self._field_detector = (
            FieldDetector(spec.field.field_id, fitter.spec.has_time_field) if spec.field else None
        )
        self._step_detector = StepDetector(spec.step_limits) if spec.step_limits else None
        self._gap_detector = (
            StepDetector((-np.inf, float(spec.max_gap_ns))) if spec.max_gap_ns else None
        )

    def list_components(self) -> Components:
        """Return its state."""
        detectors = {
            schemas.FIELD_DETECTOR: self._field_detector,
            schemas.STEP_DETECTOR: self._step_detector,
            schemas.GAP_DETECTOR: self._gap_detector,
        }
        return {schema: each for schema, each in detectors.items() if each}

    def process_rows(self, released: ReleasedRows, keys: Floats | None) -> FitUpdate:
        """Fit `released`, which may include markers. `keys` is None if no row has one."""
        results, previous_keys = _Results(), np.full(len(released.input_rows), np.nan)
        keys = previous_keys.copy() if keys is None else keys
        if self._field_detector:
            keys = np.where(find_outliers(released.rows.values), np.nan, keys)
            previous_keys, is_superseded = self._field_detector.find_changes(released.rows, keys)
            # An old predictor reading may still be the latest one.
            is_superseded &= np.isfinite(released.rows.values[-1, :, 0])
            kept = self._reject_superseded(released, is_superseded, results)
            released, keys = released.select_rows(kept), keys[kept]
            previous_keys = previous_keys[kept]
        for rows, first_rows in _iter_rounds(released.rows, ~np.isnan(previous_keys)):
            if self._spec.field and len(first_rows):
                changes = zip(previous_keys[first_rows], keys[first_rows], strict=True)
                details = [format_key_change(self._spec.field.name, *each) for each in changes]
                firsts = released.rows.select_rows(first_rows)
                self._restart_series(firsts, RestartCause.FIELD, details, results)
                self._clear_lags(firsts.series_indices)
            self._split_at_gaps(drop_markers(released.select_rows(rows)), results)
        return FitUpdate(
            results.outputs,
            np.concatenate(results.late_rows),
            np.concatenate(results.superseded_rows),
            row_errors=results.row_errors,
        )

    def _split_at_gaps(self, released: ReleasedRows, results: _Results) -> None:
        """A silence restarts a series at the row that ends it, so that timers change no fit."""
        if not self._gap_detector:
            self._split_at_steps(released, results)
            return
        is_first = ~np.isnan(_find_steps(self._gap_detector, released.rows, uses_times=True))
        for rows, first_rows in _iter_rounds(released.rows, is_first):
            self._restart_at_alerts(released.rows.select_rows(first_rows), [], results)
            self._clear_lags(released.rows.series_indices[first_rows])
            self._split_at_steps(released.select_rows(rows), results)

    def _clear_lags(self, series_indices: Ints) -> None:
        """The values of a replaced device, or from before a silence, are no lags for later rows."""
        if (stage := self._fitter.term_stage) and stage.lag_history:
            stage.lag_history.clear_series(series_indices)

    def _split_at_steps(self, released: ReleasedRows, results: _Results) -> None:
        series_indices = NO_INDICES
        if self._fitter.join_stage:
            series_indices = np.unique(released.rows.series_indices)
        released, outputs, row_errors = self._fitter.prepare_rows(released, series_indices)
        results.outputs.extend(outputs)
        results.row_errors |= row_errors
        if not self._step_detector:
            self._split_at_alerts(released, results)
            return
        steps = _find_steps(self._step_detector, released.rows, uses_times=False)
        for rows, first_rows in _iter_rounds(released.rows, ~np.isnan(steps)):
            details = [
                f"{self._spec.response} stepped by {step:+.4g}" for step in steps[first_rows]
            ]
            firsts = released.rows.select_rows(first_rows)
            self._restart_series(firsts, RestartCause.STEP, details, results)
            self._split_at_alerts(released.select_rows(rows), results)

    def _split_at_alerts(self, released: ReleasedRows, results: _Results) -> None:
        stage, row_count = self._fitter.fit_stage, len(released.input_rows)
        chunk_rows = max(row_count, 1)
        if stage.alerts.restart_rule:
            chunk_rows = min(stage.max_chunk_rows or chunk_rows, _MAX_ALERT_CHUNK_ROWS)
        for start in range(0, row_count, chunk_rows):
            pending = released.select_rows(slice(start, start + chunk_rows))
            while True:
                is_superseded = self._history.find_superseded(pending.rows)
                pending = pending.select_rows(
                    self._reject_superseded(pending, is_superseded, results)
                )
                update = self._fitter.fit_released(pending, np.unique(pending.rows.series_indices))
                results.outputs.extend(update.outputs)
                results.late_rows.append(update.late_rows)
                results.row_errors |= update.row_errors
                if not (cutoff := update.cutoff):
                    break
                firsts = pending.rows.select_rows(cutoff.firing_rows)
                self._restart_at_alerts(firsts, cutoff.events, results)
                pending = pending.select_rows(np.flatnonzero(cutoff.is_deferred))

    def _restart_at_alerts(
        self, first_rows: RowBatch, firings: Sequence[AlertEvent], results: _Results
    ) -> None:
        details = [f"the alert {self._spec.alert!r} fired"] * len(first_rows.series_indices)
        self._restart_series(first_rows, RestartCause.ALERT, details, results, firings)

    def _restart_series(
        self,
        first_rows: RowBatch,
        cause: RestartCause,
        details: Sequence[str],
        results: _Results,
        firings: Sequence[AlertEvent] = (),
    ) -> None:
        """Restart the distinct series of `first_rows`. `firings` are the alerts that cause it."""
        stage, reader, outputs = self._fitter.fit_stage, self._fitter.reader, results.outputs
        # Two conditions that hold at one row restart its series once: the second finds no fit.
        selected = np.flatnonzero(reader.has_observations[first_rows.series_indices])
        if not len(selected):
            return
        series_indices = first_rows.series_indices[selected]
        times_ns, details = (
            get_row_times(first_rows)[selected],
            [details[i] for i in selected.tolist()],
        )
        if cause == RestartCause.FIELD:  # A late marker leaves the rows before it in the old fit.
            newest_times_ns = stage.aggregator.series_state.max_event_time_ns[series_indices]
            times_ns = np.maximum(times_ns, newest_times_ns)

        if closed_windows := stage.truncate_windows(series_indices, times_ns):
            outputs.closed_windows += reader.build_window_snapshots(closed_windows)
        # The state of the rule that fired has seen later rows, so `firings` stand for it.
        rules = [
            name
            for name in self._fitter.spec.alerts
            if name not in stage.alerts.inactivity_detectors
            and not (firings and name == stage.alerts.restart_rule)
        ]
        positions = {index: position for position, index in enumerate(series_indices.tolist())}
        outputs.alerts += reader.build_alerts(
            [
                event._replace(
                    event_time_ns=times_ns.item(positions[event.series_index]),
                    is_firing=False,
                    message=f"restarted, because {details[positions[event.series_index]]}",
                )
                for event in (*firings, *stage.alerts.list_firing(series_indices, rules))
            ]
        )
        self._empty_fits(series_indices)
        self._history.record_restarts(series_indices, times_ns, cause)
        names, times = self._series_index.decode_names(series_indices), format_timestamps(times_ns)
        outputs.restarts += (
            RestartEvent(self._model, *each) for each in zip(names, times, details, strict=True)
        )
        outputs.counters.restarts[self._model] += len(series_indices)

    def _reject_superseded(
        self, released: ReleasedRows, is_superseded: Mask, results: _Results
    ) -> Ints | slice:
        """Reject the rows of `is_superseded`, and return the others."""
        if not is_superseded.any():
            return slice(None)
        is_superseded = is_superseded & ~find_outliers(released.rows.values)  # rejected already
        was_buffered = released.input_rows == WAS_BUFFERED
        results.superseded_rows.append(released.input_rows[is_superseded & ~was_buffered])
        buffered_rows = np.flatnonzero(is_superseded & was_buffered)
        causes = [_SUPERSEDED_CAUSE] * len(buffered_rows)
        results.outputs.extend(
            self._rejector.reject_rows(RejectionReason.LATE, released.rows, buffered_rows, causes)
        )
        return np.flatnonzero(~is_superseded)


def _find_steps(detector: StepDetector, rows: RowBatch, uses_times: bool) -> Floats:
    """Return the step in the time or the response of each row. An outlier causes none."""
    is_outlier, steps = find_outliers(rows.values), np.full(len(rows.series_indices), np.nan)
    selected = np.flatnonzero(~is_outlier) if is_outlier.any() else slice(None)
    rows = rows.select_rows(selected)
    steps[selected] = detector.find_steps(rows, None if uses_times else rows.values[-1, :, 0])
    return steps


def _iter_rounds(rows: RowBatch, is_first: Mask) -> Iterator[tuple[Ints | slice, Ints]]:
    """Yield the rows of each round, and those of them that `is_first` selects.

    Round n has the rows from a series' nth selected row up to its next.
    """
    if not is_first.any():
        yield slice(None), NO_INDICES
        return
    order = rows.series_indices.argsort(kind="stable")
    sorted_series, counts = rows.series_indices[order], np.r_[0, is_first[order].cumsum()]
    rounds = np.empty(len(order), np.int64)
    rounds[order] = counts[1:] - counts[sorted_series.searchsorted(sorted_series)]
    for round_rows in np.split(rounds.argsort(kind="stable"), np.bincount(rounds).cumsum()[:-1]):
        yield round_rows, round_rows[is_first[round_rows]]
