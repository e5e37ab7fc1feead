"""Draws fits: the scatter with its line and bands, residuals against fitted, and normal Q-Q."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from streamreg.core.arrays import Floats
from streamreg.core.durations import NANOSECONDS_PER_UNIT
from streamreg.core.errors import UsageError, build_write_error
from streamreg.formula.absent_levels import build_level_columns
from streamreg.formula.design_rows import DesignRows, RowSource
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import Formula, collect_lags
from streamreg.reporting.diagnostics import ResidualDiagnostics, RowResiduals
from streamreg.reporting.plots.options import PlotOptions
from streamreg.reporting.plots.scatter import POINT_COLOR, ScatterAccumulator
from streamreg.reporting.predictions import evaluate_predictors
from streamreg.reporting.results import RegressionResults
from streamreg.stats.moments import Moments

_LINE_COLOR = "#d1495b"
_NANOSECONDS_PER_DAY = NANOSECONDS_PER_UNIT["d"]  # matplotlib's dates are days since 1970
_MAX_QQ_POINTS = 1000
_RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # Labels are user input and may contain dollar signs.
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
}


def draw_figure(
    formula: Formula,
    moments: Moments,
    series_names: Sequence[str],
    read_rows: RowSource,
    options: PlotOptions,
) -> Figure:
    """Draw one panel per series and plot kind, and save to `options.path` if it is set."""
    if not moments.nobs.any():
        raise UsageError("there are no rows to plot")
    renderer = _PanelRenderer(formula, moments, read_rows, options)
    panels = [
        (series_index, kind) for series_index in range(len(series_names)) for kind in options.kinds
    ]
    column_count = (
        len(options.kinds) if len(options.kinds) > 1 else math.ceil(math.sqrt(len(panels)))
    )
    row_count = math.ceil(len(panels) / column_count)
    figure_size = (7.5, 5.2) if len(panels) == 1 else (5.0 * column_count, 4.0 * row_count + 0.4)
    with matplotlib.rc_context(_RC_PARAMS):
        figure = Figure(figsize=figure_size, dpi=130, layout="constrained")
        figure.suptitle(formula.text if options.title is None else options.title, wrap=True)
        for subplot_index, (series_index, kind) in enumerate(panels, start=1):
            axes = figure.add_subplot(row_count, column_count, subplot_index)
            heading, xlabel, ylabel = renderer.draw_panel(kind, axes, series_index)
            if kind == options.kinds[0]:
                xlabel = xlabel if options.xlabel is None else options.xlabel
                ylabel = ylabel if options.ylabel is None else options.ylabel
            title = ": ".join(filter(None, [series_names[series_index], heading]))
            axes.set(title=title, xlabel=xlabel, ylabel=ylabel)
        handles, labels = figure.axes[0].get_legend_handles_labels()
        if handles:
            figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
        if options.path is not None:
            try:
                figure.savefig(options.path)
            except OSError as error:
                raise build_write_error(options.path, error) from None
    return figure


class _PanelRenderer:
    """Reads the rows once or twice on construction, and then draws any panel."""

    def __init__(
        self, formula: Formula, moments: Moments, read_rows: RowSource, options: PlotOptions
    ) -> None:
        self._formula, self._confidence_level = formula, options.confidence_level
        level_columns = build_level_columns(formula)
        self._results = RegressionResults.from_moments(
            moments, formula.intercept, level_columns=level_columns
        )
        self._diagnostics = ResidualDiagnostics(moments, formula.intercept, level_columns)
        # With a single numeric input (a field or time), the fit is drawn as a curve over it.
        self._has_single_x_axis = len(formula.predictor_fields) + formula.uses_time == 1 and not (
            formula.key_fields or formula.levels or collect_lags(formula.variables[:-1])
        )
        self._is_weighted = False
        self._scatters = {
            (kind, series_index): ScatterAccumulator(point_count)
            for series_index, point_count in enumerate(moments.nobs.tolist())
            for kind in options.kinds
            if kind != "qq"
        }
        quantile_accumulator = self._diagnostics.create_quantile_accumulator()
        for rows in read_rows():
            self._is_weighted |= rows.weights is not None
            residuals = self._diagnostics.compute_residuals(rows)
            quantile_accumulator.update(rows.series_indices, residuals.weighted_residuals)
            for scatter, points in self._select_points(rows, residuals):
                scatter.update_range(points)
        self._quantiles = quantile_accumulator.get_quantiles()
        if any(scatter.is_histogram for scatter in self._scatters.values()):
            for rows in read_rows():
                for scatter, points in self._select_points(
                    rows, self._diagnostics.compute_residuals(rows)
                ):
                    if scatter.is_histogram:
                        scatter.update_histogram(points)

    def draw_panel(self, kind: str, axes: Axes, series_index: int) -> tuple[str, str, str]:
        """Draw one series on `axes`, and return the heading, x label and y label."""
        draw_by_kind = {
            "fit": self._draw_fit,
            "residuals": self._draw_residuals,
            "qq": self._draw_qq,
        }
        return draw_by_kind[kind](axes, series_index)

    def _draw_fit(self, axes: Axes, series_index: int) -> tuple[str, str, str]:
        formula, scatter = self._formula, self._scatters["fit", series_index]
        scatter.draw(axes)
        x = (
            np.linspace(scatter.minimums[0], scatter.maximums[0], 500)
            if scatter.minimums[0] < np.inf
            else np.empty(0)
        )
        if not self._has_single_x_axis:
            axes.plot(x, x, color=_LINE_COLOR, zorder=3)
            return "Observed against fitted", "Fitted values", str(formula.response)
        event_times_ns = (x * _NANOSECONDS_PER_DAY).astype(np.int64) if formula.uses_time else None
        inputs = ExpressionInputs(
            len(x), dict.fromkeys(formula.predictor_fields, x), event_times_ns
        )
        results = self._results.select_series(np.array([series_index]))
        prediction = results.predict(evaluate_predictors(formula, inputs), self._confidence_level)
        level_label = f"{100 * self._confidence_level:.10g}%"
        axes.plot(x, prediction.estimate, color=_LINE_COLOR, zorder=4, label="Fit")
        band_style = {"color": _LINE_COLOR, "alpha": 0.2, "linewidth": 0, "zorder": 3}
        label = f"{level_label} confidence band"
        axes.fill_between(x, prediction.conf_low, prediction.conf_high, label=label, **band_style)  # type: ignore[arg-type]
        label = f"{level_label} prediction band{' at weight 1' * self._is_weighted}"
        axes.plot(
            x, prediction.pred_low, "--", color=_LINE_COLOR, linewidth=1, zorder=3, label=label
        )
        axes.plot(x, prediction.pred_high, "--", color=_LINE_COLOR, linewidth=1, zorder=3)
        if formula.uses_time:
            locator = dates.AutoDateLocator(minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return "", next(iter(formula.predictor_fields), "Time (UTC)"), str(formula.response)

    def _draw_residuals(self, axes: Axes, series_index: int) -> tuple[str, str, str]:
        self._scatters["residuals", series_index].draw(axes)
        axes.axhline(0, color=_LINE_COLOR, linewidth=1, zorder=3)
        return "Residuals against fitted", "Fitted values", self._residual_label

    def _draw_qq(self, axes: Axes, series_index: int) -> tuple[str, str, str]:
        point_count = int(self._results.moments.nobs[series_index])
        ranks = np.arange(min(point_count, _MAX_QQ_POINTS), dtype=np.float64)
        if point_count > _MAX_QQ_POINTS:  # Evenly spaced quantiles keep every point of the tails.
            min_quantile = special.ndtri(0.5 / point_count)
            ranks = np.unique(
                np.floor(
                    point_count
                    * special.ndtr(np.linspace(min_quantile, -min_quantile, _MAX_QQ_POINTS))
                )
            )
        offset = 3 / 8 if point_count <= 10 else 1 / 2  # R's plotting positions
        expected = special.ndtri((ranks + 1 - offset) / (point_count + 1 - 2 * offset))
        observed = self._quantiles.compute_order_statistics(series_index, ranks)
        axes.scatter(
            expected, observed, s=22 if point_count <= 300 else 8, color=POINT_COLOR, linewidths=0
        )
        _, lower, _, upper, _ = self._quantiles.compute_quartiles(series_index)
        slope, line_endpoints = (upper - lower) / (2 * special.ndtri(0.75)), expected[[0, -1]]
        axes.plot(
            line_endpoints,
            (lower + upper) / 2 + slope * line_endpoints,
            color=_LINE_COLOR,
            linewidth=1,
        )
        return "Normal Q-Q", "Normal quantiles", self._residual_label

    @property
    def _residual_label(self) -> str:
        return "Weighted residuals" if self._is_weighted else "Residuals"

    def _select_points(
        self, rows: DesignRows, residuals: RowResiduals
    ) -> Iterator[tuple[ScatterAccumulator, Floats]]:
        """Yield each scatter plot with its (x, y) coordinates among `rows`."""
        x = residuals.fitted
        if self._has_single_x_axis and self._formula.predictor_fields:
            x = rows.inputs.fields[self._formula.predictor_fields[0]]
        elif self._has_single_x_axis and rows.inputs.event_times_ns is not None:
            x = rows.inputs.event_times_ns / _NANOSECONDS_PER_DAY
        coordinates_by_kind = {
            "fit": (x, rows.values[-1, :, 0]),
            "residuals": (residuals.fitted, residuals.weighted_residuals),
        }
        for (kind, series_index), scatter in self._scatters.items():
            row_selection = (
                rows.series_indices == series_index
                if self._results.series_count > 1
                else slice(None)
            )
            yield scatter, np.array([column[row_selection] for column in coordinates_by_kind[kind]])
