"""The library's results object: statistics, predictions, diagnostics and plots."""

import functools
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np
lazy from matplotlib.figure import Figure

from streamreg.api.forecasts import Forecast
from streamreg.api.frames import InputSchema, select_columns
from streamreg.api.lag_columns import add_following_lags, add_own_lags, create_history
from streamreg.api.regressions import WindowFit
from streamreg.core.arrays import Floats
from streamreg.core.errors import UsageError
from streamreg.formula.design_rows import RowSource, split_into_batches
from streamreg.formula.expressions import ExpressionInputs
from streamreg.reporting import summary_tables
from streamreg.reporting.diagnostics import ResidualDiagnostics
from streamreg.reporting.predictions import PredictionResult, evaluate_predictors
from streamreg.reporting.result_types import ExtrapolationWarning, Interval, Prediction
from streamreg.reporting.series_results import SeriesResults, require_probability
from streamreg.reporting.snapshot import DEFAULT_SERIES_NAME, Crossing, Window, encode_json
from streamreg.reporting.snapshot_builder import SnapshotBuilder, build_windows
from streamreg.reporting.summary import format_summary
from streamreg.reporting.table import Table, Text
lazy from streamreg.pipeline.lag_history import LagHistory
lazy from streamreg.reporting.plots.options import PlotOptions
lazy from streamreg.reporting.plots.panels import draw_figure


class Results(SeriesResults):
    """Returned by `OnlineOLS.results()`. Models store no rows, so some methods take them again.

    In the examples, `fit` is that of y ~ x on `rows`, which has x = 1..5 and y = 2, 4, 5, 4, 5.

    >>> fit.params["x"], fit.sse, fit.rsquared
    (0.6, 2.4, 0.6)
    """

    _schema: InputSchema
    _forecast: Forecast | None
    _is_weighted: bool
    _lag_history: LagHistory | None
    filtered: int

    def __init__(self, schema: InputSchema, fit: WindowFit, is_weighted: bool = False) -> None:
        """`is_weighted` is whether any weight differed from 1."""
        vars(self).update(
            _schema=schema,
            _forecast=fit.forecast,
            _is_weighted=is_weighted,
            _lag_history=fit.lag_history,
            filtered=fit.filtered_row_count,
        )
        super().__init__(schema.formula, fit.results)

    def predict(
        self, x: Any, interval: Interval = "confidence", alpha: float = 0.05, w: float = 1.0
    ) -> Prediction:
        """Predict the response at one point or several, with intervals at the level 1 - `alpha`.

        `w` is the precision weight of a new observation. A point outside the range of the
        fitted rows raises an ExtrapolationWarning. With lags, the points are the model's next rows.

        >>> new = fit.predict({"x": 3}, interval="prediction")
        >>> new.estimate, round(new.low, 3), round(new.high, 3)
        (4.0, 0.882, 7.118)
        """
        require_probability("alpha", alpha)
        if interval not in ("confidence", "prediction"):
            raise UsageError(f"interval is {interval!r}; expected confidence or prediction")
        if not w > 0:
            raise UsageError(f"w is {w}, but must be positive")
        points = evaluate_predictors(self._formula, self._read_points(x))
        prediction: PredictionResult[Any, Any] = self._results.predict(points, 1 - alpha, w)
        if message := self._results.predictor.describe_extrapolation(self._formula, points):
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        if points.shape[1] == 1 and self._is_single_point(x):
            prediction = prediction.select_point(0)
        return Prediction(
            **vars(prediction), level=1 - alpha, interval=interval, status=self.status
        )

    def estimate(self, x: Any) -> Floats:
        """Return only the estimates of `predict`, as an array and with no warning.

        >>> fit.estimate({"x": [0, 10]})
        array([2.2, 8.2])
        """
        return self._estimate_batches(self._results.compute_estimates, self._read_points(x))

    def fitted(self, x: Any) -> Floats:
        """Return the fitted value of each row, or NaN for one with a missing value.

        >>> fit.fitted(rows)
        array([2.8, 3.4, 4. , 4.6, 5.2])
        """
        schema = self._schema
        inputs = schema.read_points(x, bool(schema.lags) and schema.requires_time)
        compute_estimates = self._results.predictor.compute_estimates
        return self._estimate_batches(compute_estimates, add_own_lags(schema.lags, inputs))

    def residuals(self, x: Any, y: Any = None) -> Floats:
        """Return the response minus its fitted value, or NaN for a row with a missing value.

        >>> fit.residuals(rows)
        array([-0.8,  0.6,  1. , -0.6, -0.2])
        """
        batches = self._schema.evaluate_batches(x, y, None)
        parts = [
            np.where(is_valid, self._diagnostics.compute_residuals(rows).residuals, np.nan)
            for rows, is_valid in batches
        ]
        return np.concatenate([np.empty(0), *parts])

    def residual_quantiles(self, x: Any, y: Any = None, w: Any = None) -> Floats:
        """Return the minimum, quartiles and maximum of the fitted rows' weighted residuals.

        >>> fit.residual_quantiles(rows)
        array([-0.8, -0.6, -0.2,  0.6,  1. ])
        """
        batches = self._create_row_source(x, y, w)()
        parts = [self._diagnostics.compute_residuals(rows).weighted_residuals for rows in batches]
        quantiles: Floats = np.quantile(np.hstack(parts or [np.full(1, np.nan)]), np.arange(5) / 4)
        return quantiles

    def summary(self, x: Any = None, y: Any = None, w: Any = None) -> Text:
        """Return R's `summary(lm)`. Given the fitted rows, it includes the residuals section.

        >>> print(fit.summary(rows).splitlines()[-3])
        Residual standard error: 0.8944 on 3 degrees of freedom
        """
        residuals = (
            None
            if x is None
            else self._diagnostics.compute_quantiles(self._create_row_source(x, y, w)())
        )
        weights_name = w if isinstance(w, str) else "w"
        condition = self._schema.condition
        return format_summary(
            self,
            weights_name if self._is_weighted else None,
            residuals,
            condition_text=condition.text if condition else None,
        )

    def anova(self) -> Table:
        """Return the sequential sum of squares of each term, as in R, followed by the totals.

        >>> fit.anova()["x"]["F value"]
        4.5
        """
        return summary_tables.build_anova_table(self._formula, self._results.moments, self)

    def describe(self) -> Table:
        """Return each variable's mean, standard deviation, range and r with the response.

        >>> fit.describe()["y"]["Mean"], round(fit.describe()["x"]["SD"], 4)
        (4.0, 1.5811)
        """
        return summary_tables.build_variable_table(self._formula, self._results.moments)

    def plot(
        self,
        x: Any,
        y: Any = None,
        w: Any = None,
        *,
        kind: str = "fit",
        path: str | os.PathLike[str] | None = None,
        title: str | None = None,
        xlabel: str | None = None,
        ylabel: str | None = None,
        alpha: float = 0.05,
    ) -> Figure:
        """Draw the fitted rows, and save to `path` if given. `kind` is fit, residuals, qq or all.

        >>> fit.plot(rows, title="Five points").get_suptitle()
        'Five points'
        """

        require_probability("alpha", alpha)
        options = PlotOptions(kind, path, title, xlabel, ylabel, 1 - alpha)
        return draw_figure(
            self._formula, self._results.moments, [""], self._create_row_source(x, y, w), options
        )

    def snapshot(self, confidence_level: float = 0.95) -> dict[str, Any]:
        """Return the fit in the service's JSON schema, where an undefined statistic is None.

        >>> fit.snapshot()["fit"]["nobs"]
        5
        """
        require_probability("confidence_level", confidence_level)
        builder = SnapshotBuilder(str(self._formula.response), self._formula, confidence_level)
        (snapshot,) = builder.build_snapshots(self._results, [DEFAULT_SERIES_NAME])
        if self._forecast:
            snapshot.crossing = self._forecast.build_crossing(self._results, confidence_level)
        return msgspec.json.decode(encode_json(snapshot), type=dict[str, Any])

    @property
    def crossing(self) -> Crossing | None:
        """When the trend reaches the `threshold`, as in a snapshot. None if the model has none.

        >>> model = OnlineOLS("y ~ x", threshold={"above": 100, "along": "x"})
        >>> model.learn_many({"x": range(20)}, range(0, 40, 2))
        >>> crossing = model.results().crossing
        >>> crossing.state, round(crossing.value, 6)
        ('approaching', 50.0)
        """
        return self._forecast.build_crossing(self._results, 0.95) if self._forecast else None

    @property
    def window(self) -> Window:
        """The window's `type`, `start`, `end` and `final`, as in a snapshot."""
        return build_windows(self._results)[0]

    def __repr__(self) -> str:
        terms = ", ".join(f"{term} = {value:.6g}" for term, value in self.params.items())
        return f"<Results {self.formula}, {self.nobs:,} rows, {self.status}: {terms}>"

    @functools.cached_property
    def _diagnostics(self) -> ResidualDiagnostics:
        results = self._results
        return ResidualDiagnostics(results.moments, self._formula.intercept, results.level_columns)

    def _estimate_batches(
        self, compute_estimates: Callable[[Floats], Floats], inputs: ExpressionInputs
    ) -> Floats:
        """Batches keep the design matrix in the CPU cache, however many rows there are."""
        parts = [
            compute_estimates(evaluate_predictors(self._formula, batch))
            for batch, _ in split_into_batches(inputs, None)
        ]
        return np.concatenate([np.empty(0), *parts])

    def _read_points(self, x: Any) -> ExpressionInputs:
        inputs = self._schema.read_points(x)
        if lags := self._schema.lags:
            given_lags = {
                lag.input_name: inputs.fields[name]
                for name, lag in self._schema.lags_by_name.items()
                if name in inputs.fields
            }
            inputs = add_following_lags(self._lag_history or create_history(lags), inputs)
            inputs = inputs._replace(fields={**inputs.fields, **given_lags})
        return inputs

    def _create_row_source(self, x: Any, y: Any, w: Any) -> RowSource:
        if self._is_weighted and w is None:
            raise UsageError("the model has weights, so pass them as w here too")
        return lambda: (
            rows.select_rows(is_valid) for rows, is_valid in self._schema.evaluate_batches(x, y, w)
        )

    def _is_single_point(self, x: Any) -> bool:
        if not isinstance(x, Mapping):
            return np.ndim(x) == 0
        schema = self._schema
        inputs = (*self._formula.predictor_fields, *schema.lags_by_name, schema.time_field)
        names = [name for name in inputs if name in x]
        return not any(map(np.ndim, select_columns(x, list(map(str, names))).values()))
