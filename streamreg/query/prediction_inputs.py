"""Suggests the inputs of a prediction: a point in the middle of the rows that a fit has learned."""

import contextlib
import math
from dataclasses import replace

import numpy as np
from msgspec import Struct

from streamreg.core.errors import UsageError
from streamreg.formula.absent_levels import build_level_columns
from streamreg.formula.expressions import Expression, ExpressionInputs, find_nodes
from streamreg.formula.formula import Formula, collect_field_names, depends_on_time
from streamreg.formula.inversion import solve_fields
from streamreg.formula.keys import compute_key
from streamreg.formula.levels import format_level
from streamreg.formula.logic import Literal, Predicate
from streamreg.formula.monotonic import transform_level
from streamreg.formula.term_columns import Indicator, Power
from streamreg.query.prediction_formula import build_prediction_formula, get_input_levels
from streamreg.reporting.results import RegressionResults
from streamreg.stats.moments import Moments
from streamreg.stats.packed_triangles import unpack_triangles

_STEP_COUNT = 100  # A suggested value is rounded to at most this fraction of its range.


class PredictionInput(Struct):
    """A typical value of a field. `min` and `max` are null unless a term determines them."""

    field: str
    value: float | str  # text for a level, or for a field that is only compared with text
    min: float
    max: float


def suggest_inputs(formula: Formula, results: RegressionResults) -> list[PredictionInput]:
    """Return for each predictor field the value at which its simplest term is at its mean.

    A factor has its most frequent level, and a field that is only compared has that constant.
    """
    formula, moments = build_prediction_formula(formula), results.moments
    assert results.max_event_times_ns is not None
    event_time_ns = int(results.max_event_times_ns[0])
    inputs = _suggest_levels(formula, moments)
    predictors = {
        index: _unwrap_first_power(term.expression)
        for index, term in enumerate(formula.terms)
        if not term.is_categorical
    }
    # Where only an interaction has a field, its factors are left out as if they were 1.
    interactions = {
        index: replace(term, factors=numeric).expression
        for index, term in enumerate(formula.terms)
        if term.is_categorical
        and (numeric := tuple(each for each in term.factors if not isinstance(each, Indicator)))
    }
    ordered = sorted(predictors.items(), key=lambda item: _get_complexity(item[1]))
    for index, predictor in [*ordered, *interactions.items()]:
        low, high = moments.min_max[0, index] if moments.nobs[0] else (math.nan, math.nan)
        targets = np.clip(moments.mean[0, index, 0], low, high), low, high
        if index in interactions:
            targets = _compute_nonzero_mean(moments, index), math.nan, math.nan
        known = {name: compute_key(each.value) for name, each in inputs.items()}
        at_mean, at_low, at_high = (
            solve_fields(predictor, target, known, event_time_ns) for target in targets
        )
        for name in at_mean.keys() - known.keys():
            minimum, maximum = sorted((at_low[name], at_high[name]))
            value = _round_to_step(at_mean[name], (maximum - minimum) / _STEP_COUNT)
            if not (_is_monotonic(predictor, value) and minimum <= value <= maximum):
                minimum = maximum = math.nan
            if math.isfinite(value):
                inputs[name] = PredictionInput(name, value, minimum, maximum)
    return [
        inputs.get(name) or PredictionInput(name, _find_constant(formula, name), math.nan, math.nan)
        for name in formula.predictor_fields
    ]


def _suggest_levels(formula: Formula, moments: Moments) -> dict[str, PredictionInput]:
    level_columns, input_levels = build_level_columns(formula), get_input_levels(formula)
    return {
        name: PredictionInput(name, factor.levels.labels[shares[0].argmax()], math.nan, math.nan)
        for factor, shares in (
            level_columns.compute_shares(moments) if level_columns else {}
        ).items()
        if (name := factor.argument.source_field) in input_levels
    }


def _compute_nonzero_mean(moments: Moments, index: int) -> float:
    """Return mean(v^2) / mean(v), which is typical of the rows where the variable v is not 0."""
    mean = moments.mean[0, index, 0]
    comoments = unpack_triangles(moments.comoment, moments.variable_count)
    with np.errstate(all="ignore"):
        variance = comoments[0, index, index, 0] / moments.weight[0, 0]
        return float(f"{np.clip(mean + variance / mean, *moments.min_max[0, index]):.3g}")


def _find_constant(formula: Formula, name: str) -> float | str:
    """Return a constant with which the field `name` is compared, or else TRUE or NaN."""
    for predicate in find_nodes(formula.variables[:-1], Predicate):
        if any(each.source_field == name for each in predicate.children):
            for operand in predicate.children:
                if isinstance(operand, Literal):
                    return format_level(operand.value)
                if not (collect_field_names([operand]) or depends_on_time([operand])):
                    return float(operand.evaluate_floats(ExpressionInputs(1, {}))[0])
    return "TRUE" if name in formula.key_fields else math.nan


def _unwrap_first_power(predictor: Expression) -> Expression:
    match predictor:
        case Power(polynomial, 1):
            return polynomial.argument
    return predictor


def _get_complexity(predictor: Expression) -> tuple[int, int]:
    return len(collect_field_names([predictor])), len(list(predictor.iter_nodes()))


def _is_monotonic(predictor: Expression, value: float) -> bool:
    """Return whether `predictor` only rises or only falls with its one field."""
    with contextlib.suppress(UsageError):
        quantity = transform_level(predictor, value).quantity
        return (quantity.strip("`"),) == collect_field_names([predictor])
    return False


def _round_to_step(value: float, step: float) -> float:
    return round(value, -math.floor(math.log10(step))) if 0 < step < math.inf else value
