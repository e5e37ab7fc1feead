"""Computes the dashboard's chart data for one series.

Each row of `points` is a recent row's time in Unix milliseconds and then its variables.
"""

import numpy as np

from streamreg.config.models import ModelConfig
from streamreg.core.arrays import Floats, Mask
from streamreg.core.durations import MILLISECOND_NS
from streamreg.formula.expressions import Trend
from streamreg.formula.formula import Formula
from streamreg.query.series_copy import SeriesCopy, TumblingFits
from streamreg.query.series_responses import Curve, History, Points
from streamreg.query.timeline import Timeline
from streamreg.reporting.snapshot import Coefficient, Robust

_CURVE_POINT_COUNT = 48


def find_window_points(model_config: ModelConfig, copy: SeriesCopy, points: Floats) -> Mask:
    """Return whether each of `points`, which are sorted by time, is a row of the current fit."""
    times_ms, source = points[:, 0], copy.source
    is_in_window = np.arange(len(points)) >= len(points) - copy.snapshot.fit.nobs
    if isinstance(source, TumblingFits):
        start_time_ns = source.fits.start_time_ns[-1]
    elif source.aggregate.start_times_ns is not None:
        start_time_ns = source.aggregate.start_times_ns[0]
    elif model_config.window.kind == "rows":
        start_time_ns = source.first_time_ns
    else:
        return is_in_window
    is_in_window &= times_ms >= start_time_ns / MILLISECOND_NS
    return is_in_window


def build_points(
    model_config: ModelConfig, copy: SeriesCopy, points: Floats, is_in_window: Mask
) -> Points:
    """Return the recent rows, with their values under the current fit and under the baseline."""
    formula, variables = model_config.formula, points[:, 1:].T
    values, x, expected = _to_double_double(variables), None, None
    if _has_one_axis(formula) and len(points):
        x = (variables[0] * _get_x_scale(model_config)).tolist()
    if copy.baseline:
        baseline = copy.results.with_moments(copy.baseline)
        expected = baseline.predictor.compute_estimates(values).tolist()
    return Points(
        time=points[:, 0].tolist(),
        x=x,
        observed=variables[-1].tolist(),
        fitted=copy.results.predictor.compute_estimates(values).tolist(),
        expected=expected,
        in_window=is_in_window.tolist(),
    )


def build_curve(
    model_config: ModelConfig, copy: SeriesCopy, window_points: Floats, timeline: Timeline
) -> Curve | None:
    """Return the line over the window's points and segment means, if there is one numeric term."""
    if not _has_one_axis(model_config.formula):
        return None
    if isinstance(copy.source, TumblingFits):  # Its one mean has no range.
        stored_x = copy.results.moments.min_max[0, 0, : copy.snapshot.fit.nobs]
    else:
        stored_x = np.array([point.mean_predictors[0] for point in timeline.points])
    if not len(x := np.append(window_points[:, 1], stored_x[np.isfinite(stored_x)])):
        return None
    grid = np.unique(np.linspace(x.min(), x.max(), _CURVE_POINT_COUNT))
    points = _to_double_double(np.array([grid, grid]))
    prediction = copy.results.predict(points, model_config.confidence_level)
    assert prediction.robust is not None
    return Curve(
        x=(grid * _get_x_scale(model_config)).tolist(),
        x_is_time=isinstance(model_config.formula.variables[0], Trend),
        estimate=prediction.estimate.tolist(),
        conf_low=prediction.robust.conf_low.tolist(),
        conf_high=prediction.robust.conf_high.tolist(),
        pred_low=prediction.robust.pred_low.tolist(),
        pred_high=prediction.robust.pred_high.tolist(),
    )


def build_coefficient_histories(timeline: Timeline) -> list[History]:
    """Return the points of `timeline` as columns, for each coefficient."""
    times_ms = (timeline.event_times_ns / MILLISECOND_NS).tolist()
    return [
        History(
            coefficients[0].term,
            times_ms,
            [each.estimate for each in coefficients],
            [_get_robust(each).conf_low for each in coefficients],
            [_get_robust(each).conf_high for each in coefficients],
        )
        for coefficients in zip(*(point.coefficients for point in timeline.points), strict=True)
    ]


def _has_one_axis(formula: Formula) -> bool:
    return len(formula.terms) == 1 and not formula.terms[0].is_categorical


def _get_robust(coefficient: Coefficient) -> Robust:
    assert isinstance(coefficient.robust, Robust)
    return coefficient.robust


def _get_x_scale(model_config: ModelConfig) -> float:
    """Return the factor from the predictor to the x axis, where a trend is in milliseconds."""
    predictor = model_config.formula.variables[0]
    return predictor.unit_ns / MILLISECOND_NS if isinstance(predictor, Trend) else 1


def _to_double_double(values: Floats) -> Floats:
    return np.stack([values, np.zeros_like(values)], axis=2)
