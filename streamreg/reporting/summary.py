"""Renders the results of one series in the layout of R's `summary(lm)`."""

import math
from collections.abc import Iterator, Sequence

from streamreg.formula.term_columns import Indicator
from streamreg.reporting import r_format
from streamreg.reporting.r_format import SIGNIFICANT_DIGITS
from streamreg.reporting.series_results import SeriesResults
from streamreg.reporting.table import Text, format_table_lines
from streamreg.stats.quantiles import MAX_RELATIVE_ERROR, QuantileSketch

_MAX_DF_TO_LIST_RESIDUALS = 5  # Up to this df_resid, R lists every residual.
_STATUS_DESCRIPTIONS = {
    "insufficient_data": "there are too few rows to estimate the error",
    "rank_deficient": "a predictor is constant, or follows from the others",
    "constant_response": "the response does not vary",
    "perfect_fit": "no residual is left, so nothing can be tested",
}


def format_summary(
    fit: SeriesResults,
    weights_name: str | None = None,
    residuals: QuantileSketch | None = None,
    series_index: int = 0,
    condition_text: str | None = None,
) -> Text:
    """Return the summary. It has a residuals section if `residuals` is given.

    `weights_name` is the weights column, if any. `series_index` selects a series of `residuals`.
    `condition_text` is the expression that selected the rows, if any.
    """
    arguments = {"formula": fit.formula, "subset": condition_text, "weights": weights_name}
    call = f"lm({', '.join(f'{name} = {text}' for name, text in arguments.items() if text)})"
    lines = ["", "Call:", call, ""]
    if residuals is not None and not math.isnan(fit.sse):
        heading = "Weighted Residuals:" if weights_name else "Residuals:"
        lines += [heading, *_format_residuals(fit, residuals, series_index), ""]
    omitted_names = _find_omitted_terms(fit)
    names = [name for name in fit.params if name not in omitted_names] or list(fit.params)
    lines += [*_format_coefficients(fit, names), "", *_format_goodness_of_fit(fit)]
    lists_undefined_term = any(math.isnan(fit.params[name]) for name in names)
    if fit.status in _STATUS_DESCRIPTIONS and (
        fit.status != "rank_deficient" or lists_undefined_term
    ):
        lines.append(f"Status: {fit.status} ({_STATUS_DESCRIPTIONS[fit.status]})")
    lines += _describe_substitute_references(fit)
    return Text("\n".join([*lines, ""]))


def _find_omitted_terms(fit: SeriesResults) -> set[str]:
    """Return the terms of absent levels, which R does not list. It lists a logical one as NA."""
    if (absent := fit._results.absent_levels) is None:
        return set()
    return {
        str(term)
        for term, is_omitted in zip(fit._formula.terms, absent.is_omitted[0], strict=True)
        for each in term.factors
        if is_omitted and isinstance(each, Indicator) and each.factor.levels_name
        if absent.by_factor[each.factor].any()
    }


def _describe_substitute_references(fit: SeriesResults) -> list[str]:
    absent = fit._results.absent_levels
    if absent is None or not absent.is_rebased.any():
        return []
    return [
        f"No row has {factor.levels.labels[0]}, so the reference level of {factor} is "
        f"{factor.levels.labels[is_absent.argmin()]}."
        for factor, (is_absent,) in absent.by_factor.items()
        if is_absent[0] and factor.levels_name
    ]


def _format_residuals(
    fit: SeriesResults, residuals: QuantileSketch, series_index: int
) -> list[str]:
    if fit.df_resid == 0:
        return [f"ALL {fit.nobs} residuals are 0: no residual degrees of freedom!"]
    if fit.df_resid <= _MAX_DF_TO_LIST_RESIDUALS:
        return _format_named_vector(
            range(1, fit.nobs + 1), residuals.get_values(series_index).tolist()
        )
    quartiles = r_format.round_to_common_scale(
        residuals.compute_quartiles(series_index).tolist(), SIGNIFICANT_DIGITS + 1
    )
    lines = _format_named_vector(["Min", "1Q", "Median", "3Q", "Max"], quartiles)
    if not residuals.is_exact(series_index):
        lines.append(f"  (1Q, Median and 3Q are approximate, to within {MAX_RELATIVE_ERROR:.3%})")
    return lines


def _format_named_vector(names: Sequence[object], values: Sequence[float]) -> list[str]:
    rows = list(map(str, names)), r_format.format_column(values)
    column_width = max(len(text) for row in rows for text in row)
    values_per_line = max(1, 80 // (column_width + 1))
    return [
        "".join(f"{text:>{column_width}} " for text in row[start : start + values_per_line])
        for start in range(0, len(values), values_per_line)
        for row in rows
    ]


def _format_coefficients(fit: SeriesResults, names: list[str]) -> list[str]:
    coefficient_count = len(names)
    values, std_errors, statistics, p_values = (
        [mapping[name] for name in names]
        for mapping in (fit.params, fit.bse, fit.tvalues, fit.pvalues)
    )
    aliased_count = 0 if math.isnan(fit.sse) else sum(map(math.isnan, values))
    note = f" ({aliased_count} not defined because of singularities)" if aliased_count else ""
    estimates = r_format.format_estimates([*values, *std_errors])
    columns = {
        "Estimate": estimates[:coefficient_count],
        "Std. Error": estimates[coefficient_count:],
        "t value": r_format.format_statistics(statistics),
        "Pr(>|t|)": r_format.format_p_values(p_values),
    }
    return [f"Coefficients:{note}", *format_table_lines(names, columns, p_values)]


def _format_goodness_of_fit(fit: SeriesResults) -> Iterator[str]:
    sigma = r_format.format_number(fit.sigma)
    df_resid = round(fit.df_resid, 1)  # Under a half-life it is not an integer.
    yield f"Residual standard error: {sigma} on {df_resid} degrees of freedom"
    if fit.left_out:
        plural = "s" if fit.left_out > 1 else ""
        yield f"  ({fit.left_out} observation{plural} deleted due to missingness)"
    if fit.df_model:
        r_squared, adjusted_r_squared = (
            r_format.format_general(fit.rsquared),
            r_format.format_general(fit.rsquared_adj),
        )
        yield f"Multiple R-squared:  {r_squared},\tAdjusted R-squared:  {adjusted_r_squared} "
        yield (
            f"F-statistic: {r_format.format_general(fit.fvalue)} on {fit.df_model} and {df_resid} "
            f"DF,  p-value: {r_format.format_p_values([fit.f_pvalue], SIGNIFICANT_DIGITS)[0]}"
        )
