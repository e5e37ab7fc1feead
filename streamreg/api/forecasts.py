"""The library's `threshold`: the service's forecaster, for a single series."""

from typing import Any, NamedTuple

import numpy as np
lazy from pydantic import ValidationError

from streamreg.core import tables
from streamreg.core.errors import UsageError
from streamreg.formula.formula import Formula
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import Crossing
from streamreg.stats.moments import allocate_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.windows.base import Window
from streamreg.windows.spec import WindowSpec

# Lazy, so that a model without a threshold loads neither pydantic nor the forecaster's kernels.
lazy from streamreg.alerts.specs import TrendThreshold
lazy from streamreg.config.threshold import ThresholdConfig
lazy from streamreg.pipeline.crossing_builder import build_crossings
lazy from streamreg.pipeline.forecaster import ThresholdForecaster
lazy from streamreg.stats.crossing import Forecasts


class Forecast(NamedTuple):
    """The forecast of one window, from which its crossing follows at any confidence level."""

    threshold: TrendThreshold
    forecasts: Forecasts

    def build_crossing(self, results: RegressionResults, confidence_level: float) -> Crossing:
        return build_crossings(self.forecasts, results.moments, self.threshold, confidence_level)[0]


class Forecaster:
    """Holds a `ThresholdForecaster` over `window`. `setting` is a `threshold` of config.yaml."""

    def __init__(
        self, setting: Any, formula: Formula, window_spec: WindowSpec, window: Window
    ) -> None:
        try:
            config = ThresholdConfig.model_validate(setting)
            self.threshold = config.build_spec(formula)
        except ValidationError as error:
            causes = (each["msg"].removeprefix("Value error, ") for each in error.errors())
            raise UsageError(f"threshold is {setting!r}: {'; '.join(causes)}") from None
        except ValueError as error:
            raise UsageError(str(error)) from None
        self.setting = config.model_dump(exclude_none=True)
        self.state = ThresholdForecaster(
            self.threshold, window_spec, window, len(formula.variables), np.zeros_like
        )
        levels = self.state.initial_levels
        levels.series_state = tables.ensure_capacity(levels.series_state, 1)
        self.state.histories.ensure_capacity(1, 0)

    def add_rows(self, rows: RowBatch) -> None:
        """Record `rows`, which the window has accepted."""
        is_evaluated = np.zeros(len(rows.series_indices), np.bool_)
        self.state.update(rows, is_evaluated, allocate_moments(0, len(rows.values)))

    def compute_forecast(self, results: RegressionResults) -> Forecast:
        """Return the forecast of the one window in `results`, whose history must not be evicted."""
        assert results.max_event_times_ns is not None
        forecasts = self.state.compute_forecasts(
            np.zeros(1, np.int64), results.max_event_times_ns, results.moments
        )
        return Forecast(self.threshold, forecasts)
