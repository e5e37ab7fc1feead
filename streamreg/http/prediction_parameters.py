"""Parses the query string of a prediction, whose parameter names depend on the model."""

import contextlib
import math
from collections.abc import Mapping

import numpy as np

from streamreg.api.time_values import to_time_ns
from streamreg.config.models import ModelConfig
from streamreg.core.errors import UsageError, suggest_name
from streamreg.core.time_zones import localize_timestamp
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.formula import Formula, is_in_range
from streamreg.formula.keys import compute_key
from streamreg.formula.spellings import find_spellings
from streamreg.query.prediction_formula import build_prediction_formula
from streamreg.query.requests import PredictionRequest, get_parameter_name
from streamreg.reporting.predictions import evaluate_predictors
from streamreg.reporting.series_results import require_probability


def parse_prediction_request(
    model_config: ModelConfig, parameters: Mapping[str, str], time_zone: str | None
) -> PredictionRequest:
    """Raise UsageError if a parameter is unknown, missing or invalid."""
    formula = build_prediction_formula(model_config.formula)
    time_name = get_parameter_name("time", formula)
    level_name = get_parameter_name("confidence_level", formula)
    required_names = [*formula.predictor_fields, *[time_name] * formula.uses_time]
    valid_names = [*required_names, level_name]
    parameters = {_resolve_name(name, valid_names): text for name, text in parameters.items()}
    if missing_names := [name for name in required_names if name not in parameters]:
        raise UsageError(f"a prediction of {formula.text!r} needs {', '.join(missing_names)}")

    fields = {
        name: np.array([_parse_field(formula, name, parameters[name])])
        for name in formula.predictor_fields
    }
    event_times_ns = None
    if formula.uses_time:
        timestamp = localize_timestamp(parameters[time_name], time_zone)
        event_times_ns = np.array([to_time_ns(time_name, timestamp, None)])
    inputs = ExpressionInputs(1, fields, event_times_ns)
    _require_declared_levels(formula, inputs, parameters)
    values, terms = evaluate_predictors(formula, inputs), model_config.formula.terms
    for term, is_defined in zip(terms, is_in_range(values)[:-1, 0], strict=True):
        if not is_defined:
            raise UsageError(f"the term {term} is undefined or too large at this point")

    confidence_level = model_config.confidence_level
    if level_name in parameters:
        confidence_level = _parse_number(level_name, parameters[level_name])
    require_probability(level_name, confidence_level)
    return PredictionRequest(values, confidence_level)


def _resolve_name(name: str, valid_names: list[str]) -> str:
    """Return the valid name that `name` spells. `lag(x,1)` and `lag(x)` both match `lag(x, 1)`."""
    if name in valid_names:
        return name
    for valid_name in valid_names:
        if "(" in name and _normalize_call(name) == _normalize_call(valid_name):
            return valid_name
    raise UsageError(f"unknown parameter {name!r}; {suggest_name(name, valid_names)}")


def _normalize_call(text: str) -> str:
    return text.replace(" ", "").replace(",1)", ")")


def _parse_field(formula: Formula, name: str, text: str) -> float:
    if spellings := find_spellings(formula.variables).get(name):
        return spellings.compute_key(text)
    return compute_key(text) if name in formula.key_fields else _parse_number(name, text)


def _require_declared_levels(
    formula: Formula, inputs: ExpressionInputs, parameters: Mapping[str, str]
) -> None:
    for factor in (each for each in formula.factors if each.levels_name):
        with np.errstate(all="ignore"):
            keys = factor.argument.evaluate_keys(inputs)
        if not factor.levels.contains(keys).all():
            name = factor.argument.source_field
            value_text = f"{parameters[name]!r:.60}" if name else f"{keys[0]:g}"
            raise UsageError(
                factor.levels.describe_undeclared(name or str(factor.argument), value_text)
            )


def _parse_number(name: str, text: str) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise UsageError(f"{name}: {text!r:.60} is not a finite number")
