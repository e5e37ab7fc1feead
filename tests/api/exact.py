"""Weighted least squares in exact fractions."""

from fractions import Fraction
from typing import NamedTuple


class ExactFit(NamedTuple):
    params: list[Fraction]
    unit_variances: list[Fraction]
    sse: Fraction


def compute_exact_fit(rows, intercept=True):
    """Fit rows of (predictors..., response, weight). Return None if the fit is not unique."""
    design_rows = [[Fraction(1)] * intercept + [Fraction(value) for value in row] for row in rows]
    coefficient_count = len(design_rows[0]) - 2
    system = [
        [sum(r[-1] * r[i] * r[j] for r in design_rows) for j in range(coefficient_count + 1)]
        + [Fraction(i == j) for j in range(coefficient_count)]
        for i in range(coefficient_count)
    ]
    for i, pivot_row in enumerate(system):
        if pivot_row[i] == 0:
            return None
        pivot_row[:] = [value / pivot_row[i] for value in pivot_row]
        for other_row in system:
            if other_row is not pivot_row:
                other_row[:] = [
                    a - other_row[i] * b for a, b in zip(other_row, pivot_row, strict=True)
                ]
    params = [row[coefficient_count] for row in system]
    residuals = (r[-2] - sum(b * x for b, x in zip(params, r, strict=False)) for r in design_rows)
    sse = sum(r[-1] * residual**2 for r, residual in zip(design_rows, residuals, strict=True))
    return ExactFit(params, [row[coefficient_count + 1 + i] for i, row in enumerate(system)], sse)
