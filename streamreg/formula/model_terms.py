"""A formula's terms, and their expansion to columns by the rules of R's `model.matrix`."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from streamreg.core.errors import UsageError, suggest_name
from streamreg.formula.expressions import (
    CalendarPart,
    Expression,
    Lag,
)
from streamreg.formula.formula import (
    Formula,
    Term,
    collect_field_names,
    collect_key_fields,
    collect_lags,
    depends_on_time,
)
from streamreg.formula.keys import Level
from streamreg.formula.levels import Levels, build_levels
from streamreg.formula.logic import Predicate, strip_identity
from streamreg.formula.term_columns import Factor, FactorCall, Indicator, Polynomial, Power

MAX_TERMS = 100
_LOGICAL_LEVELS = Levels((False, True))


@dataclass(frozen=True)
class ModelTerms:
    """A parsed formula whose factors have no levels yet. Each term is a product of variables."""

    text: str
    response: Expression
    terms: tuple[tuple[Expression, ...], ...]
    intercept: bool

    @property
    def predictors(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(itertools.chain.from_iterable(self.terms)))

    @property
    def variables(self) -> tuple[Expression, ...]:
        return (*self.predictors, self.response)

    @property
    def fields(self) -> tuple[str, ...]:
        return collect_field_names(self.variables)

    @property
    def key_fields(self) -> tuple[str, ...]:
        """The fields that have keys whichever fields have levels."""
        return collect_key_fields(self.variables)

    @property
    def lags(self) -> tuple[Lag, ...]:
        return collect_lags(self.variables)

    @property
    def uses_time(self) -> bool:
        return depends_on_time(self.variables)

    def find_factors(self, categorical_fields: Collection[str]) -> dict[str, Expression]:
        """Return the argument of each factor that takes levels, by its name in `levels`."""
        return {
            name: _get_argument(variable)
            for variable in self.predictors
            if (name := get_levels_name(variable, categorical_fields))
        }

    def build_formula(self, levels: Mapping[str, Sequence[Level]]) -> Formula:
        """Expand the terms with treatment contrasts. Raises UsageError if `levels` do not fit."""
        factor_names = list(self.find_factors(levels))
        for name in levels:
            if name not in factor_names:
                candidates = [each.source_field or str(each) for each in self.predictors]
                hint = suggest_name(str(name), [*factor_names, *candidates])
                raise UsageError(f"levels: {name!r} is not a factor of {self.text!r}; {hint}")
        factors = {
            variable: factor
            for variable in self.predictors
            if (factor := _build_factor(variable, levels))
        }
        columns_by_term = self._code_variables(factors)
        column_count = sum(math.prod(map(len, columns)) for columns in columns_by_term)
        if column_count > MAX_TERMS:
            raise UsageError(
                f"{self.text[:200]!r} has {column_count:,} terms with its levels and powers, "
                f"more than the limit of {MAX_TERMS} terms"
            )
        terms = [
            Term(product[::-1], ":".join(map(str, variables)))
            for variables, columns in zip(self.terms, columns_by_term, strict=True)
            for product in itertools.product(*columns[::-1])  # The first variable varies fastest.
        ]
        formula = Formula(self.text, self.response, tuple(terms), self.intercept)
        for name, uses in itertools.groupby(sorted(formula.coefficient_names)):
            if len(list(uses)) > 1:
                raise UsageError(f"two terms of {self.text!r} are named {name}; use factor()")
        return formula

    def _code_variables(self, factors: Mapping[Expression, Factor]) -> list[list[list[Expression]]]:
        """Return the columns of each variable of each term.

        A factor omits its reference level if the rest of the term is empty or is part of an
        earlier term. With no intercept, the model's first factor keeps every level.
        """
        columns_by_term, spans_intercept = [], self.intercept
        for index, term in enumerate(self.terms):
            columns: list[list[Expression]] = []
            for variable in term:
                if factor := factors.get(variable):
                    rest = set(term) - {variable}
                    has_margin = not rest or any(map(rest.issubset, self.terms[:index]))
                    indices = range(has_margin and spans_intercept, len(factor.levels.values))
                    columns.append([Indicator(factor, level_index) for level_index in indices])
                    spans_intercept = True
                elif isinstance(variable, Polynomial):
                    columns.append([Power(variable, k + 1) for k in range(variable.degree)])
                else:
                    columns.append([variable])
            columns_by_term.append(columns)
        return columns_by_term


def _get_argument(variable: Expression) -> Expression:
    return variable.argument if isinstance(variable, FactorCall) else variable


def _is_logical(expression: Expression) -> bool:
    expression = strip_identity(expression)
    if isinstance(expression, Lag):
        return _is_logical(expression.argument)
    return isinstance(expression, Predicate)


def get_levels_name(variable: Expression, categorical_fields: Collection[str]) -> str | None:
    """Return the name of `variable` in `levels`, or None if it is numeric or logical."""
    if isinstance(variable, FactorCall) and not _is_logical(variable.argument):
        return variable.argument.source_field or str(variable.argument)
    name = variable.source_field
    return name if name in categorical_fields else None


def _build_factor(variable: Expression, levels: Mapping[str, Sequence[Level]]) -> Factor | None:
    argument = _get_argument(variable)
    if _is_logical(argument):
        return Factor(str(variable), argument, _LOGICAL_LEVELS, None)
    if (name := get_levels_name(variable, levels)) is None:
        return None
    if name in levels:
        values = levels[name]
    elif isinstance(argument, CalendarPart):
        values = argument.possible_values
    else:
        raise UsageError(
            f"{variable} needs its levels, with the reference first, as in "
            f"levels: {{{name}: [low, high]}}"
        )
    return Factor(str(variable), argument, build_levels(name, values), name)
