"""The formula from which a prediction is made, at one point that has no previous rows."""

import dataclasses
from typing import Any

from streamreg.formula.expressions import Difference, Expression, Field, Lag
from streamreg.formula.formula import Formula
from streamreg.formula.levels import Levels


def build_prediction_formula(formula: Formula) -> Formula:
    """Return `formula` with each `lag()` and `diff()` as a field, which is named by its text."""
    if not formula.lags:
        return formula
    terms = [dataclasses.replace(t, factors=_replace_lags(t.factors)) for t in formula.terms]
    response = _replace_lags(formula.response)
    return dataclasses.replace(formula, response=response, terms=tuple(terms))


def get_input_levels(formula: Formula) -> dict[str, Levels]:
    """Return the levels of each field of a prediction formula that is a factor."""
    return {
        name: factor.levels
        for factor in formula.factors
        if factor.levels_name and (name := factor.argument.source_field)
    }


def _replace_lags(node: Any) -> Any:
    match node:
        case Lag() | Difference():
            return Field(str(node))
        case tuple():
            return tuple(map(_replace_lags, node))
        case Expression() if dataclasses.is_dataclass(node):
            names = (each.name for each in dataclasses.fields(node))
            return dataclasses.replace(node, **{n: _replace_lags(getattr(node, n)) for n in names})
    return node
