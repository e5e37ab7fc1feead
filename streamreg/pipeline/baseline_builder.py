"""Builds the `baseline` of snapshots."""

from itertools import repeat

from msgspec import UNSET

from streamreg.alerts.baseline import REASON_NAMES, ModelBaseline
from streamreg.core import tables
from streamreg.core.arrays import Ints
from streamreg.core.timestamps import format_timestamps
from streamreg.formula.absent_levels import LevelColumns
from streamreg.formula.formula import Formula
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import Baseline, BaselineCoefficient
from streamreg.reporting.snapshot_builder import build_structs


def build_baselines(
    baseline: ModelBaseline,
    series_indices: Ints,
    formula: Formula,
    level_columns: LevelColumns | None,
) -> list[Baseline]:
    """Return the baseline of each series. An incomplete one has the fit of its rows so far."""
    state = baseline.series_state
    moments = tables.take_rows(state.moments, series_indices)
    fit = RegressionResults.from_moments(
        moments, formula.intercept, level_columns=level_columns
    ).classical
    estimates, std_errors, _ = fit.coefficients
    coefficients = [
        build_structs(BaselineCoefficient, term=repeat(term), estimate=values, std_error=errors)
        for term, values, errors in zip(
            formula.coefficient_names, estimates.T, std_errors.T, strict=True
        )
    ]
    starts_ns, ends_ns = baseline.get_periods(series_indices)
    return build_structs(
        Baseline,
        start=format_timestamps(starts_ns),
        end=format_timestamps(ends_ns),
        complete=state.fit.is_fitted[series_indices],
        nobs=fit.nobs,
        sigma=fit.sigma,
        coefficients=zip(*coefficients, strict=True),
        reason=[REASON_NAMES[code] or UNSET for code in state.reason[series_indices].tolist()],
    )
