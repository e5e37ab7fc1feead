"""The ANOVA, variable and confidence interval tables of one series."""

import math

import numpy as np
from scipy import special

from streamreg.formula.formula import Formula
from streamreg.reporting.series_results import SeriesResults
from streamreg.reporting.table import Table
from streamreg.stats import packed_triangles
from streamreg.stats.moments import Moments
from streamreg.stats.prediction import factorise_fits


def build_anova_table(formula: Formula, moments: Moments, fit: SeriesResults) -> Table:
    """Return the sequential (type I) analysis of variance, followed by the totals."""
    if absent := fit._results.absent_levels:
        moments = absent.omit_terms(moments)
    sequential_sums = (
        factorise_fits(moments, formula.intercept).sequential_sums_of_squares[0].tolist()
    )
    sums_by_label: dict[str, list[float]] = {}  # The columns of a factor are tested together.
    for term, sum_squares in zip(formula.terms, sequential_sums, strict=True):
        if not math.isnan(fit.params[str(term)]):
            sums_by_label.setdefault(term.label, []).append(sum_squares)
    tested_rows = [(label, len(sums), sum(sums)) for label, sums in sums_by_label.items()]
    if len(tested_rows) > 1:
        tested_rows.append(("Regression", fit.df_model, fit.ss_regression))
    residual_row = ("Residuals", fit.df_resid, fit.sse)
    total_row = ("Total", fit.df_model + fit.df_resid, fit.ss_total)
    labels, df, sums_of_squares = zip(*tested_rows, residual_row, total_row, strict=True)
    mean_squares = [sum_squares / term_df for _, term_df, sum_squares in tested_rows]
    statistics = [
        mean_square / fit.mse_resid if fit.mse_resid else math.nan for mean_square in mean_squares
    ]
    statistics += [math.nan, math.nan]
    columns = {
        "Df": df,
        "Sum Sq": sums_of_squares,
        "Mean Sq": [*mean_squares, fit.mse_resid, math.nan],
        "F value": statistics,
        "Pr(>F)": special.fdtrc(df, fit.df_resid, statistics).tolist(),
    }
    return Table(f"Analysis of Variance Table\n\nResponse: {formula.response}", labels, columns)


def build_variable_table(formula: Formula, moments: Moments) -> Table:
    """Return each variable's mean, standard deviation, range and correlation with the response.

    Precision weights have an arbitrary scale, so they are normalized to a mean of 1.
    """
    n, weight_sum = moments.nobs[0], moments.weight[0, 0]
    comoments = packed_triangles.unpack_triangles(moments.comoment, moments.variable_count)[0].sum(
        axis=2
    )
    nan_if_empty = 0.0 if n else np.nan
    with np.errstate(all="ignore"):
        root_sum_squares = np.sqrt(np.maximum(comoments.diagonal(), 0))
        columns = {
            "Mean": moments.mean[0, :, 0] + nan_if_empty,
            "SD": root_sum_squares * np.sqrt(n / weight_sum / (n - 1)),
            "Min": moments.min_max[0, :, 0] + nan_if_empty,
            "Max": moments.min_max[0, :, 1] + nan_if_empty,
            "r": np.clip(comoments[-1] / root_sum_squares / root_sum_squares[-1], -1, 1),
        }
    labels = [*map(str, formula.terms), str(formula.response)]
    column_lists = {heading: column.tolist() for heading, column in columns.items()}
    return Table(f"Variables, and their correlation with {formula.response}:", labels, column_lists)


def build_interval_table(fit: SeriesResults, confidence_level: float) -> Table:
    """Return the classical confidence interval of each coefficient."""
    low, high = zip(*fit.conf_int(1 - confidence_level).values(), strict=True)
    tail_percent = 50 * (1 - confidence_level)
    columns = {f"{tail_percent:.10g} %": low, f"{100 - tail_percent:.10g} %": high}
    return Table("Confidence intervals:", list(fit.params), columns)
