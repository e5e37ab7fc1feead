"""Compares several formulas fitted to the same rows."""

import itertools
import math
from collections.abc import Sequence

from scipy import special

from streamreg.core.errors import UsageError
from streamreg.formula.expressions import Expression
from streamreg.formula.logic import strip_identity
from streamreg.formula.term_columns import Indicator, Power
from streamreg.reporting.series_results import SeriesResults
from streamreg.reporting.table import Table

_FOOTNOTE = (
    "F tests a model against the one above it, where the terms of one include the other's.\n"
    "AIC counts the coefficients; R's AIC() counts the variance too, and is 2 more."
)


def compare(*fits: SeriesResults) -> Table:
    """Return R², adjusted R², AIC and nested F tests of results with the same response and rows.

    >>> flat = OnlineOLS("y ~ 1")
    >>> flat.learn_many(rows)
    >>> table = compare(flat.results(), fit)
    >>> round(table["y ~ x"]["F"], 4), round(table["y ~ x"]["Pr(>F)"], 4)
    (4.5, 0.124)
    """
    if len(fits) < 2 or not all(isinstance(fit, SeriesResults) for fit in fits):
        raise UsageError("compare takes two or more results, as compare(a.results(), b.results())")
    for fit in fits[1:]:
        _require_same_rows(fits[0], fit)
    f_tests = [
        (math.nan,) * 3,
        *(_compute_f_test(first, second, fits) for first, second in itertools.pairwise(fits)),
    ]
    df, statistics, p_values = zip(*f_tests, strict=True)
    columns: dict[str, Sequence[float]] = {
        "Res.Df": [fit.df_resid for fit in fits],
        "RSS": [fit.sse for fit in fits],
        "R-squared": [fit.rsquared for fit in fits],
        "Adj.R-squared": [fit.rsquared_adj for fit in fits],
        "AIC": [fit.aic for fit in fits],
        "Df": df,
        "F": statistics,
        "Pr(>F)": p_values,
    }
    footnote = _FOOTNOTE
    if len({fit._formula.intercept for fit in fits}) > 1:
        footnote += "\nWithout an intercept R-squared is taken about zero, and does not compare."
    title = f"Models on the same {fits[0].nobs:,} rows:"
    return Table(title, [fit.formula for fit in fits], columns, footnote)


def require_same_response(first: object, second: object) -> None:
    """Raise UsageError if the two response expressions differ."""
    if first != second:
        raise UsageError(f"models of different responses, {first} and {second}, cannot be compared")


def _require_same_rows(first: SeriesResults, second: SeriesResults) -> None:
    require_same_response(first._formula.response, second._formula.response)
    (weight, mean, sum_squares), (other_weight, other_mean, other_sum_squares) = (
        (moments.weight[0, 0], moments.mean[0, -1, 0], moments.comoment[0, -1, 0])
        for moments in (first._results.moments, second._results.moments)
    )
    if not (
        first.nobs == second.nobs
        and math.isclose(weight, other_weight)
        and math.isclose(sum_squares, other_sum_squares)
        and math.isclose(
            mean, other_mean, abs_tol=1e-9 * math.sqrt(abs(sum_squares) / (weight or 1))
        )
    ):
        raise UsageError(
            f"{first.formula!r} ({first.nobs:,} rows) and {second.formula!r} "
            f"({second.nobs:,} rows) were not fitted to the same rows and weights; "
            "first drop the rows that either leaves out"
        )


def _compute_f_test(
    previous_fit: SeriesResults, fit: SeriesResults, fits: Sequence[SeriesResults]
) -> tuple[float, float, float]:
    """Return (df, F, p-value) of two nested models, or NaNs if they are not nested."""
    restricted, unrestricted = sorted((previous_fit, fit), key=lambda other: -other.df_resid)
    df = restricted.df_resid - unrestricted.df_resid
    if df == 0 or not _get_term_set(restricted) <= _get_term_set(unrestricted):
        return math.nan, math.nan, math.nan
    # As in R, the error variance is that of the largest model containing both.
    supersets = [other for other in fits if _get_term_set(unrestricted) <= _get_term_set(other)]
    largest_model = min(supersets, key=lambda other: other.df_resid)
    sse_reduction = max(restricted.sse - unrestricted.sse, 0)
    statistic = sse_reduction / df / (largest_model.mse_resid or math.nan)
    return df, statistic, float(special.fdtrc(df, largest_model.df_resid, statistic))


def _get_term_set(fit: SeriesResults) -> set[frozenset[object]]:
    """Return a basis of the model's columns that does not depend on how they are written."""
    terms = {
        frozenset(map(_normalize_factor, term.factors)) - {None} for term in fit._formula.terms
    }
    return terms | {frozenset()} if fit._formula.intercept else terms


def _normalize_factor(factor: Expression) -> object:
    match factor:
        case Indicator(_, 0):  # With the other levels, the reference level spans the constant.
            return None
        case Indicator(variable, level_index):
            return strip_identity(variable.argument), variable.levels.labels[level_index]
        case Power(polynomial, exponent):
            factor = polynomial.argument if exponent == 1 else factor.expression
    return strip_identity(factor)
