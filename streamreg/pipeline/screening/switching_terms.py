"""Finds the terms of a formula that can change its response abruptly, and evaluates them."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.formula.expressions import (
    Expression,
    ExpressionInputs,
    Extremum,
    Number,
    find_nodes,
)
from streamreg.formula.formula import Formula, collect_field_names, collect_lags
from streamreg.formula.logic import Predicate
from streamreg.formula.term_columns import Factor, Indicator


class SwitchingTerm(NamedTuple):
    """The product of `variables`, with a cell for each combination of the levels of `factors`."""

    factors: tuple[Factor, ...]
    variables: tuple[Expression, ...] = ()

    @property
    def cell_count(self) -> int:
        return math.prod(len(factor.levels.values) for factor in self.factors)

    @property
    def fields(self) -> tuple[str, ...]:
        return collect_field_names([*self.factors, *self.variables])

    def is_category(self, formula: Formula) -> bool:
        """Return whether no gross value can change it."""
        return not self.variables and set(self.fields) <= set(formula.key_fields)

    def evaluate(self, inputs: ExpressionInputs) -> tuple[Ints, Floats]:
        """Return each row's cell and magnitude, which are 0 if it does not determine the term."""
        cells, products = np.zeros(inputs.row_count), np.ones(inputs.row_count)
        with np.errstate(all="ignore"):
            for factor in self.factors:
                cells = cells * len(factor.levels.values) + factor.evaluate_floats(inputs)
            for variable in self.variables:
                products *= variable.evaluate_floats(inputs) - _get_plateau(variable)
        is_known = np.isfinite(cells + products)
        return np.where(is_known, cells, 0).astype(np.int64), np.where(is_known, abs(products), 0)


def list_switching_terms(formula: Formula) -> list[SwitchingTerm]:
    """Return the levels, steps and hinges that a row shows without lags, categories first."""
    terms = [SwitchingTerm((factor,)) for factor in formula.factors]
    for term in formula.terms:
        factors = tuple(each.factor for each in term.factors if isinstance(each, Indicator))
        variables = tuple(each for each in term.factors if not isinstance(each, Indicator))
        nodes = find_nodes(variables, Expression)
        if factors or any(isinstance(node, Extremum | Predicate) for node in nodes):
            terms.append(SwitchingTerm(factors, variables))
    terms = [each for each in terms if not collect_lags([*each.factors, *each.variables])]
    return sorted(dict.fromkeys(terms), key=lambda term: not term.is_category(formula))


def _get_plateau(variable: Expression) -> float:
    """Return the value of a hinge on its constant side, such as 18 for pmax(x, 18)."""
    arguments = variable.arguments if isinstance(variable, Extremum) else ()
    return next((each.value for each in arguments if isinstance(each, Number)), 0.0)
