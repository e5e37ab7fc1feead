"""Decides whether each test rejects its null hypothesis, or says why it cannot tell."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Floats
from streamreg.core.durations import parse_duration
from streamreg.formula.expressions import Trend
from streamreg.formula.formula import Formula
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import Method
from streamreg.stats.inference import Alternative, FitStatus

DEFAULT_MIN_SPAN = "1d"
DEFAULT_MIN_SPAN_NS = parse_duration(DEFAULT_MIN_SPAN)
# Above this probability that the noise is as slow as the series is long, a test has little power.
_MAX_PERSISTENCE = 0.5
# Fewer rows give too few spectral terms to name slow noise as the cause of a non-rejection.
_MIN_PERSISTENCE_ROW_COUNT = 16
# By reason code. A fit's status is its own code.
_REASONS = np.array(
    [
        *(status.name.lower() for status in FitStatus),
        *(None, "noise_too_slow", "span_too_short", "too_few_rows"),
    ]
)
_NO_REASON, _NOISE_TOO_SLOW, _SPAN_TOO_SHORT, _TOO_FEW_ROWS = range(len(FitStatus), len(_REASONS))
_OUTCOMES = np.array([False, True, None])


class Hypothesis(NamedTuple):
    """A t test of one coefficient."""

    term: str
    null_value: float = 0.0
    alternative: Alternative = "two-sided"
    alpha: float = 0.05
    method: Method | None = None  # None selects the most conservative available method.


class Decisions(NamedTuple):
    """The outcome of one test for each series. Exactly one of `reject` and `reason` is None."""

    statistic: Floats
    p_value: Floats
    reject: NDArray[Any]
    reason: NDArray[Any]


def decide_test(
    results: RegressionResults, formula: Formula, hypothesis: Hypothesis, min_span_ns: int
) -> Decisions:
    """Test `hypothesis` on each series."""
    coefficient_index = formula.get_coefficient_index(hypothesis.term)
    method = hypothesis.method or results.methods[-1]
    if hypothesis.null_value == 0 and hypothesis.alternative == "two-sided":
        statistic, p_value = (
            column[:, coefficient_index] for column in results.test_against_zero(method)
        )
    else:
        estimates = results.get_estimates(method).select_coefficient(coefficient_index)
        columns = estimates.compute_t_test(hypothesis.null_value, hypothesis.alternative)
        statistic, p_value = (column[:, 0] for column in columns)
    is_rejected = p_value < hypothesis.alpha
    # Of several reasons, the last that is assigned stands.
    codes = np.full(results.series_count, _NO_REASON)
    if method != "classical":
        persistence = results.time_series.robust.persistence[:, coefficient_index]
        has_spectrum = results.moments.nobs >= _MIN_PERSISTENCE_ROW_COUNT
        codes[~is_rejected & has_spectrum & (persistence > _MAX_PERSISTENCE)] = _NOISE_TOO_SLOW
        term_index = coefficient_index - formula.intercept
        if term_index >= 0 and formula.terms[term_index].uses_time:
            codes[_compute_spans_ns(results, formula) < min_span_ns] = _SPAN_TOO_SHORT
    if (is_undefined := np.isnan(p_value)).any():
        fits = results.classical
        has_error = fits.coefficients.std_error[:, coefficient_index] > 0
        codes = np.where(is_undefined, np.where(has_error, _TOO_FEW_ROWS, fits.status), codes)
    reject = _OUTCOMES[np.where(codes == _NO_REASON, is_rejected, -1)]
    return Decisions(statistic, p_value, reject, _REASONS[codes])


def _compute_spans_ns(results: RegressionResults, formula: Formula) -> Floats:
    """Return the event time that each all-history fit spans, or infinity for any other window."""
    aggregate, max_times_ns = results.window_aggregate, results.max_event_times_ns
    if aggregate is None or aggregate.first_times_ns is None or max_times_ns is None:
        return np.full(results.series_count, np.inf)
    spans_ns: Floats = (max_times_ns - aggregate.first_times_ns).astype(np.float64)
    # The range of a plain trend also includes the rows that are older than the segments.
    for index, variable in enumerate(formula.variables):
        if isinstance(variable, Trend):
            minimums, maximums = results.moments.min_max[:, index].T
            spans_ns = np.maximum(spans_ns, (maximums - minimums) * variable.unit_ns)
    return spans_ns
