"""The last stage of a model: aggregates its ordered rows, and evaluates what depends on the fit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.alerts.detectors.residual import ScoredRows
from streamreg.alerts.empty_windows import NO_EMPTY_WINDOWS, EmptyWindowFinder, EmptyWindows
from streamreg.alerts.evaluator import AlertEvaluator, AlertEvent, RuleInputs
from streamreg.alerts.specs import CrossingRuleSpec
from streamreg.core import tables
from streamreg.core.arrays import Ints, Mask
from streamreg.formula.absent_levels import build_level_columns
from streamreg.pipeline.aggregator import AggregatorUpdate, KeyedAggregator
from streamreg.pipeline.closed_windows import ClosedWindowLog
from streamreg.pipeline.forecaster import ThresholdForecaster
from streamreg.pipeline.prequential import PrequentialEvaluator
from streamreg.pipeline.restarts.alert_cutoff import AlertCutoff, WindowBackup
from streamreg.pipeline.restarts.history import RestartHistory
from streamreg.pipeline.scoring.row_scorer import RowScorer, ScoringResult, mask_rows
from streamreg.pipeline.specs import ModelSpec
from streamreg.reporting.results import RegressionResults
from streamreg.state.schema import forecasts as forecast_schemas
from streamreg.state.schema import pipeline as schemas
from streamreg.state.schema.base import ComponentSchema
from streamreg.state.schema.levels import declare_prequential_gaps
from streamreg.state.schema.restart_rules import RESTART_HISTORY
from streamreg.state.schema.windows import WindowSchema, declare_window
from streamreg.state.tables import ListStateTable, StatefulComponent
from streamreg.stats.crossing import Forecasts
from streamreg.stats.moments import NO_SERIES_INDEX, Moments
from streamreg.stats.ordered_moments import allocate_ordered_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.scores import score_against_fits
from streamreg.windows.base import NO_INDICES, Window, WindowAggregate
from streamreg.windows.evaluation_trigger import EvaluationTrigger
from streamreg.windows.tumbling import TumblingWindow

# Each row or series of a chunk may need an accumulator of its own, so wide models take fewer.
_MAX_CHUNK_BYTES = 32 * 2**20
_PREQUENTIAL_FITS_PER_COUNT_WINDOW = 64

# Receives the rows that a window has accepted, and the distinct series indices that they may have.
type RowListener = Callable[[RowBatch, Ints], None]


class WindowContents(NamedTuple):
    """Windows of a model, and their forecasts if it has a threshold."""

    series_indices: Ints
    results: RegressionResults
    forecasts: Forecasts | None


class FitStageUpdate(NamedTuple):
    """The result of updating a `FitStage` with one chunk of rows."""

    accepted_row_count: int
    late_rows: Ints
    alert_events: list[AlertEvent]
    closed_windows: WindowContents | None
    cutoff: AlertCutoff | None  # The caller must restart its series, and fit its deferred rows.
    scored: ScoredRows | None  # if the model needs scores
    outlier_rows: Ints  # that the sigma filter rejected


class FitStage:
    """A model's aggregator, with its scorer, alert rules, out-of-sample errors and forecaster."""

    def __init__(self, spec: ModelSpec) -> None:
        variable_count, has_intercept = len(spec.formula.variables), spec.formula.intercept
        self._variable_count = variable_count
        self.window = spec.window.build_window(variable_count, spec.lateness_ns, spec.time_zone)
        self.level_columns = build_level_columns(spec.formula)
        self.aggregator = KeyedAggregator(self.window, has_intercept, self.level_columns)
        self._has_intercept, self.scorer = has_intercept, None
        if spec.needs_scores:
            self.scorer = RowScorer(
                spec.formula, spec.window, self.window, spec.lateness_ns, spec.outlier_sigma
            )
        restart_alert = spec.restart.alert if spec.restart else None
        self.alerts = AlertEvaluator(
            spec.alerts, spec.formula, spec.window, restart_alert, spec.baseline
        )
        panes = spec.window.build_pane_grid(spec.time_zone) if self.alerts.reads_window else None
        self.empty_window_finder = EmptyWindowFinder(*panes) if panes else None
        self.prequential = None
        if spec.has_out_of_sample:
            self.prequential = PrequentialEvaluator(
                variable_count, has_intercept, self.level_columns
            )
        self._prequential_trigger = EvaluationTrigger(
            spec.window.get_min_evaluation_stride(_PREQUENTIAL_FITS_PER_COUNT_WINDOW)
        )
        self.forecaster = None
        if spec.threshold:
            self.forecaster = ThresholdForecaster(
                spec.threshold, spec.window, self.window, variable_count, self.alerts.get_directions
            )
        self._crossing_rules = [
            name for name, rule in spec.alerts.items() if isinstance(rule, CrossingRuleSpec)
        ]
        self.restart_history = RestartHistory() if spec.restart else None
        self.closed_window_log = None
        if window_count := spec.window.closed_window_count:
            self.closed_window_log = ClosedWindowLog(variable_count, has_intercept, window_count)
        self.row_listener: RowListener | None = None
        accumulator_bytes = tables.get_row_bytes(
            allocate_ordered_moments(0, variable_count, self.window.segment_capacity)
        )
        self.max_accumulator_count = max(_MAX_CHUNK_BYTES // accumulator_bytes, 1)

    @property
    def max_chunk_rows(self) -> int | None:
        """The most rows to pass to one `update`, if its memory grows with them."""
        is_evaluated = self.prequential or self.alerts.reads_window
        if self.scorer and self.window.kind == "rows" and not is_evaluated:
            return None  # The scorer reads each whole window once for each chunk.
        return self.max_accumulator_count if self.window.linked_lists or self.prequential else None

    def list_components(self) -> dict[ComponentSchema, StatefulComponent]:
        """Return its state, other than the windows."""
        components: dict[ComponentSchema, StatefulComponent] = {
            schemas.SERIES_SUMMARY: self.aggregator,
            **self.alerts.list_components(),
            **(self.scorer.list_components() if self.scorer else {}),
        }
        if self.prequential:
            schema = schemas.declare_prequential_evaluator(self._variable_count)
            components[schema] = self.prequential
            components[schemas.PREQUENTIAL_TRIGGER] = self._prequential_trigger
            if self.level_columns:
                schema = declare_prequential_gaps(self.level_columns.gap_count)
                components[schema] = self.prequential.gaps
        if self.forecaster:
            components[forecast_schemas.INITIAL_LEVELS] = self.forecaster.initial_levels
        if self.restart_history:
            components[RESTART_HISTORY] = self.restart_history
        return components

    def list_windows(self) -> dict[WindowSchema, Window]:
        """Return the model's window, by its schema."""
        schema = declare_window(
            schemas.MODEL_WINDOW,
            self.window.kind,
            self._variable_count,
            self.window.segment_capacity,
        )
        return {schema: self.window}

    def list_forecast_tables(self) -> dict[str, ListStateTable]:
        """Return the forecaster's table of nodes by its name, if there is a threshold."""
        if not (forecaster := self.forecaster):
            return {}
        schema = forecast_schemas.declare_recent_segments(self._variable_count)
        table = ListStateTable(schema, forecaster.histories, forecaster.evict_stale_nodes)
        return {forecast_schemas.HISTORY_TABLE: table}

    def update(self, rows: RowBatch, series_indices: Ints) -> FitStageUpdate:
        """Aggregate `rows`, whose series are all among the distinct `series_indices`."""
        empty_windows, summary = NO_EMPTY_WINDOWS, self.aggregator.series_state
        all_rows, scoring, baseline = rows, None, self.alerts.baseline
        if self.scorer:
            has_baseline = baseline.series_state.fit.is_fitted if baseline else None
            scoring = self.scorer.score_rows(rows, series_indices, has_baseline)
            rows = scoring.select_learned_rows()
        if baseline:
            observed_indices = series_indices[summary.has_observations[series_indices]]
            baseline.adopt_series(observed_indices, summary.max_event_time_ns)
        if self.empty_window_finder:
            empty_windows = self.empty_window_finder.find_between_rows(
                rows, summary.has_observations, summary.max_event_time_ns
            )
        if self.forecaster:
            self.forecaster.adopt_series(series_indices[summary.has_observations[series_indices]])
        rule_masks = self.alerts.select_evaluation_rows(rows)
        masks = list(rule_masks.values())
        if self.prequential:
            masks.append(self._prequential_trigger.select_rows(rows))
        backup = None
        if self.alerts.restart_rule and isinstance(self.window, TumblingWindow):
            backup = WindowBackup(self.window, series_indices)
        update = self.aggregator.update(rows, np.logical_or.reduce(masks) if masks else None)
        inputs, cutoff = _build_rule_inputs(update, rule_masks, empty_windows), None
        is_after_baseline = self._update_baseline(update, scoring, series_indices)
        events: list[AlertEvent] = []
        if self.alerts.restart_rule:
            events, firings, firing_rows = self.alerts.evaluate_restart_rule(
                inputs, is_after_baseline
            )
            if firings:
                cutoff = AlertCutoff.from_firings(firings, firing_rows, all_rows)
                update = cutoff.truncate_update(update)
                empty_windows = cutoff.truncate_empty_windows(empty_windows, all_rows)
                inputs = _build_rule_inputs(update, rule_masks, empty_windows)
                if backup:
                    backup.repeat_update(rows, cutoff)
        rows, _, evaluated_rows, moments, _ = inputs
        is_evaluated = update.evaluation_mask
        if self.prequential and is_evaluated is not None:
            is_refit: Mask = masks[-1] & is_evaluated
            selected = np.flatnonzero(is_refit[evaluated_rows])
            fits = tables.take_rows(moments, selected) if rule_masks else moments
            self.prequential.score_rows(rows, is_refit, fits)
        forecasts = self._update_forecaster(rows, rule_masks, evaluated_rows, moments)
        scored, outlier_rows = _select_scores(scoring, update.late_rows, cutoff)
        events += self.alerts.evaluate_after_update(inputs, forecasts, is_after_baseline, scored)
        if self.row_listener:
            self.row_listener(rows, series_indices)
        closed = self.window.close_and_evict(series_indices)
        closed_windows = self._record_closed_windows(closed) if closed else None
        if self.forecaster:
            self.forecaster.evict_histories(series_indices)
        return FitStageUpdate(
            update.accepted_row_count,
            update.late_rows,
            events,
            closed_windows,
            cutoff,
            scored,
            outlier_rows,
        )

    def close_windows(self, series_indices: Ints) -> WindowContents | None:
        """Close the tumbling windows of these series before their end, and return them."""
        assert isinstance(self.window, TumblingWindow)
        closed = self.window.close_windows(series_indices)
        return self._record_closed_windows(closed) if closed else None

    def truncate_windows(self, series_indices: Ints, times_ns: Ints) -> WindowContents | None:
        """Close any tumbling windows of these series, so that none ends after its `times_ns`."""
        if not isinstance(self.window, TumblingWindow):
            return None
        if not (windows := self.window.close_windows(series_indices)):
            return None
        order = series_indices.argsort()
        assert windows.max_event_times_ns is not None
        assert windows.end_times_ns is not None
        positions = order[series_indices.searchsorted(windows.series_indices, sorter=order)]
        ends_ns = times_ns[positions].clip(windows.max_event_times_ns, windows.end_times_ns)
        return self._record_closed_windows(windows._replace(end_times_ns=ends_ns))

    def get_current_windows(self, series_indices: Ints) -> WindowContents:
        """Return a copy of the current window of each of these series."""
        return self._build_contents(self.window.get_aggregate(series_indices))

    def _update_baseline(
        self, update: AggregatorUpdate, scoring: ScoringResult | None, series_indices: Ints
    ) -> Mask | None:
        """Return the rows that follow their series' baseline, and score those against it."""
        if not (baseline := self.alerts.baseline):
            return None
        if not (self.scorer and scoring):
            return baseline.update(update.accepted_rows)
        is_learned, state = (
            update.accepted_rows.series_indices != NO_SERIES_INDEX,
            baseline.series_state,
        )
        rows = scoring.rows
        is_after_baseline = baseline.update(rows, is_learned)
        score_against_fits(
            state.moments, self._has_intercept, rows, is_after_baseline, scoring.scores
        )
        self.scorer.suspend_series(series_indices[state.fit.is_fitted[series_indices]])
        return is_after_baseline

    def _record_closed_windows(self, aggregate: WindowAggregate) -> WindowContents:
        contents = self._build_contents(aggregate)
        if self.closed_window_log:
            self.closed_window_log.record_windows(contents.results)
        return contents

    def _build_contents(self, aggregate: WindowAggregate) -> WindowContents:
        if self.restart_history and isinstance(self.window, TumblingWindow):
            aggregate = self.restart_history.clip_start_times(aggregate)
        results = self.aggregator.get_window_results(aggregate)
        if not self.forecaster:
            return WindowContents(aggregate.series_indices, results, None)
        assert results.max_event_times_ns is not None
        forecasts = self.forecaster.compute_forecasts(
            aggregate.series_indices, results.max_event_times_ns, results.moments
        )
        return WindowContents(aggregate.series_indices, results, forecasts)

    def _update_forecaster(
        self, rows: RowBatch, rule_masks: dict[str, Mask], evaluated_rows: Ints, moments: Moments
    ) -> dict[str, Forecasts]:
        """Return, by crossing rule, the forecast after each row that it evaluates."""
        if not self.forecaster:
            return {}
        is_forecast = np.zeros(len(rows.series_indices), np.bool_)
        for name in self._crossing_rules:
            is_forecast[evaluated_rows] |= rule_masks[name][evaluated_rows]
        moments = tables.take_rows(moments, np.flatnonzero(is_forecast[evaluated_rows]))
        forecasts = self.forecaster.update(rows, is_forecast, moments)
        return {
            name: tables.take_rows(forecasts, np.flatnonzero(rule_masks[name][is_forecast]))
            for name in self._crossing_rules
        }


def _select_scores(
    scoring: ScoringResult | None, late_rows: Ints, cutoff: AlertCutoff | None
) -> tuple[ScoredRows | None, Ints]:
    """Return the scores to report and the sigma filter's outliers, without the deferred rows."""
    if not scoring:
        return None, NO_INDICES
    rows, is_rejected = scoring.select_reported_rows(late_rows), scoring.is_rejected
    if cutoff:
        rows, is_rejected = mask_rows(rows, cutoff.is_deferred), is_rejected & ~cutoff.is_deferred
    return ScoredRows(rows, scoring.scores), np.flatnonzero(is_rejected)


def _build_rule_inputs(
    update: AggregatorUpdate, rule_masks: dict[str, Mask], empty_windows: EmptyWindows
) -> RuleInputs:
    assert update.evaluated_moments is not None
    is_evaluated = update.evaluation_mask
    evaluated_rows = NO_INDICES if is_evaluated is None else np.flatnonzero(is_evaluated)
    return RuleInputs(
        update.accepted_rows, rule_masks, evaluated_rows, update.evaluated_moments, empty_windows
    )
