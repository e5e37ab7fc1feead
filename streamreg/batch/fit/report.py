"""Renders the results of the `fit` command as text in R's layout, or as JSON snapshots."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from streamreg.batch.fit.input_options import InputOptions
from streamreg.core.arrays import Floats, Mask
from streamreg.core.durations import NANOSECONDS_PER_UNIT
from streamreg.core.errors import UsageError, suggest_name
from streamreg.core.time_zones import localize_timestamp
from streamreg.formula.design_rows import RowSource
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import Formula
from streamreg.formula.keys import compute_key
from streamreg.formula.spellings import find_spellings
from streamreg.reporting.decisions import Hypothesis
from streamreg.reporting.predictions import PredictionResult, evaluate_predictors
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import encode_json
from streamreg.reporting.snapshot_builder import SnapshotBuilder
from streamreg.stats.inference import Alternative
lazy from streamreg.api.time_values import to_times_ns
lazy from streamreg.reporting.comparison import compare
lazy from streamreg.reporting.diagnostics import ResidualDiagnostics
lazy from streamreg.reporting.series_results import SeriesResults
lazy from streamreg.reporting.summary import format_summary
lazy from streamreg.reporting.summary_tables import (
    build_anova_table,
    build_interval_table,
    build_variable_table,
)
lazy from streamreg.reporting.table import Table

_SNAPSHOT_BATCH_SIZE = 2000
_COMPARISON_JSON_KEYS = {"AIC": "aic", "Df": "df", "F": "f_statistic", "Pr(>F)": "f_p_value"}


@dataclass(frozen=True)
class ReportOptions:
    """The tests, predictions and tables to report in addition to the summary."""

    confidence_level: float = 0.95
    null_hypotheses: Sequence[tuple[str, float]] = ()  # (term, null value)
    test_slopes: bool = False  # Test each slope against zero if there are no null hypotheses.
    alternative: Alternative = "two-sided"
    alpha: float = 0.05
    prediction_points: Sequence[Mapping[str, Any]] = ()  # predictor values by field name
    time_zone: str | None = None  # of their times with no offset
    show_details: bool = False

    def build_hypotheses(self, formula: Formula, is_primary: bool = True) -> list[Hypothesis]:
        """Return the tests of `formula`. Named terms apply only to the primary formula."""
        slopes = [(str(term), 0.0) for term in formula.terms] if self.test_slopes else []
        null_hypotheses = self.null_hypotheses if is_primary and self.null_hypotheses else slopes
        return [
            Hypothesis(term, null_value, self.alternative, self.alpha)
            for term, null_value in null_hypotheses
        ]


class FitReport:
    """Renders `results`, which has one entry per formula and one row per series.

    The first formula is the primary one, and the others are compared with it. Construction
    raises UsageError if `options` names an unknown term or predictor.
    """

    def __init__(
        self,
        formulas: Sequence[Formula],
        results: Sequence[RegressionResults],
        series_names: Sequence[str],
        input_options: InputOptions,
        options: ReportOptions,
    ) -> None:
        self._formulas, self._results, self._series_names = formulas, results, series_names
        self._input_options, self._options = input_options, options
        for term, _ in options.null_hypotheses:
            formulas[0].get_coefficient_index(term)
        self._points = (
            _evaluate_points(formulas[0], input_options, options)
            if options.prediction_points
            else None
        )

    def list_warnings(self) -> list[str]:
        """Return a warning for each series whose predictions extrapolate."""
        if self._points is None:
            return []
        warnings = []
        for series_index, series_name in enumerate(self._series_names):
            predictor = self._select_series(series_index).predictor
            if message := predictor.describe_extrapolation(self._formulas[0], self._points):
                has_many_series = len(self._series_names) > 1
                warnings.append(f"{series_name}: {message}" if has_many_series else message)
        return warnings

    def render_text(self, read_rows: RowSource) -> Iterator[str]:
        """Yield the sections of each series. Calls `read_rows` once, for the residuals."""
        formula, input_options, options = self._formulas[0], self._input_options, self._options
        residuals = ResidualDiagnostics(
            self._results[0].moments, formula.intercept, self._results[0].level_columns
        ).compute_quantiles(read_rows())
        for series_index, series_name in enumerate(self._series_names):
            results = self._select_series(series_index)
            fit = SeriesResults(formula, results)
            if group_columns := input_options.series_columns:
                yield f"== {'/'.join(group_columns)}: {series_name} =="
            yield format_summary(
                fit, input_options.weight_column, residuals, series_index, input_options.condition
            )
            if options.show_details:
                yield f"{build_interval_table(fit, options.confidence_level)!r}\n"
                yield f"{build_anova_table(formula, results.moments, fit)!r}\n"
                yield f"{build_variable_table(formula, results.moments)!r}\n"
            for test in options.build_hypotheses(formula):
                yield f"{fit.test(test.term, test.null_value, test.alternative, test.alpha)}\n"
            if self._points is not None:
                prediction = results.predict(self._points, options.confidence_level)
                yield f"{_build_prediction_table(prediction, options)!r}\n"
            if len(self._formulas) > 1:
                yield f"{self._compare_formulas(series_index)!r}\n"

    def render_json(self) -> Iterator[bytes]:
        """Yield one encoded snapshot per formula and series, ordered by formula first."""
        for formula_index, formula in enumerate(self._formulas):
            hypotheses = self._options.build_hypotheses(formula, is_primary=formula_index == 0)
            builder = SnapshotBuilder(
                str(formula.response), formula, self._options.confidence_level, hypotheses
            )
            for start in range(0, len(self._series_names), _SNAPSHOT_BATCH_SIZE):
                names = self._series_names[start : start + _SNAPSHOT_BATCH_SIZE]
                results = self._results[formula_index].select_series(start + np.arange(len(names)))
                snapshots = builder.build_snapshots(results, names)
                for series_index, snapshot in enumerate(snapshots, start):
                    extra = self._build_extra_fields(series_index, formula_index)
                    yield encode_json(msgspec.to_builtins(snapshot) | extra if extra else snapshot)

    def _build_extra_fields(self, series_index: int, formula_index: int) -> dict[str, object]:
        """Return the JSON fields that `fit` adds to a snapshot."""
        fields: dict[str, object] = {}
        if self._points is not None and formula_index == 0:
            prediction = self._select_series(series_index).predict(
                self._points, self._options.confidence_level
            )
            fields["predictions"] = [
                _build_prediction_json(point, prediction.select_point(point_index))
                for point_index, point in enumerate(self._options.prediction_points)
            ]
        if len(self._formulas) > 1:
            row = self._compare_formulas(series_index)[self._formulas[formula_index].text]
            fields["comparison"] = {
                key: row[heading] for heading, key in _COMPARISON_JSON_KEYS.items()
            }
        return fields

    def _select_series(self, series_index: int, formula_index: int = 0) -> RegressionResults:
        return self._results[formula_index].select_series(np.array([series_index]))

    def _compare_formulas(self, series_index: int) -> Table:
        fits = (
            SeriesResults(formula, self._select_series(series_index, formula_index))
            for formula_index, formula in enumerate(self._formulas)
        )
        return compare(*fits)


def _build_prediction_json(
    point: Mapping[str, Any], prediction: PredictionResult[float, bool]
) -> dict[str, object]:
    return {
        "at": point,
        "estimate": prediction.estimate,
        "extrapolating": prediction.extrapolating,
        "std_error": prediction.std_error,
        "conf_low": prediction.conf_low,
        "conf_high": prediction.conf_high,
        "pred_low": prediction.pred_low,
        "pred_high": prediction.pred_high,
    }


def _build_prediction_table(
    prediction: PredictionResult[Floats, Mask], options: ReportOptions
) -> Table:
    labels = [
        _format_point(point) + (" (extrapolating)" if is_extrapolating else "")
        for point, is_extrapolating in zip(
            options.prediction_points, prediction.extrapolating, strict=True
        )
    ]
    columns = {
        "Estimate": prediction.estimate.tolist(),
        "Mean low": prediction.conf_low.tolist(),
        "Mean high": prediction.conf_high.tolist(),
        "Pred. low": prediction.pred_low.tolist(),
        "Pred. high": prediction.pred_high.tolist(),
    }
    level_label = f"{100 * options.confidence_level:.10g}%"
    title = f"Predictions, with {level_label} intervals for the mean and for a new observation:"
    return Table(title, labels, columns)


def _format_point(point: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} = {value if isinstance(value, str) else f'{value:.15g}'}"
        for name, value in point.items()
    )


def _evaluate_points(
    formula: Formula, input_options: InputOptions, options: ReportOptions
) -> Floats:
    """Validate the fields of each `--predict` point, and evaluate the formula's predictors."""
    time_field, time_unit = str(input_options.time_column), input_options.time_unit
    required_names = [*formula.predictor_inputs, *[time_field] * formula.uses_time]
    # lag(x) may be written for lag(x, 1), and with any spaces.
    aliases = {
        text.replace(" ", ""): lag.input_name
        for lag in formula.lags
        for text in (str(lag), lag.input_name)
    }
    points = [
        {aliases.get(name.replace(" ", ""), name): value for name, value in point.items()}
        for point in options.prediction_points
    ]
    for point in points:
        for name in point.keys() - required_names:
            suggestion = suggest_name(name, required_names)
            raise UsageError(f"--predict: {name!r} is not a predictor; {suggestion}")
        for name in set(required_names) - point.keys():
            raise UsageError(f"--predict needs a value for {name!r} too, as in a=1,b=2")
        if formula.uses_time and isinstance(time := point[time_field], str):
            point[time_field] = localize_timestamp(time, options.time_zone)
    fields = {
        name: np.array([_convert_point_value(formula, name, point[name]) for point in points])
        for name in formula.predictor_inputs
    }
    event_times_ns = None
    if formula.uses_time:
        times = [point[time_field] for point in points]
        event_times_ns = to_times_ns(
            time_field, times, NANOSECONDS_PER_UNIT[time_unit] if time_unit else None
        )
    return evaluate_predictors(formula, ExpressionInputs(len(points), fields, event_times_ns))


def _convert_point_value(formula: Formula, name: str, value: float | str) -> float:
    field = next((lag.source_field for lag in formula.lags if lag.input_name == name), name)
    if field not in formula.key_fields:
        if isinstance(value, str):
            raise UsageError(f"--predict: {name} is {value!r}, not a number")
        return float(value)
    spellings, levels = find_spellings(formula.variables).get(field), formula.levels.get(field)
    key = spellings.compute_key(value) if spellings else compute_key(value)
    if levels and value in levels.labels:
        return float(levels.keys[levels.labels.index(value)])
    if levels and key not in levels.keys:
        raise UsageError(f"--predict: {levels.describe_undeclared(name, repr(value))}")
    return key
