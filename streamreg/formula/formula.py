"""A parsed formula, and its evaluation to the variables of an accumulator."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from streamreg.core.arrays import Floats, Mask
from streamreg.core.errors import UsageError, suggest_name
from streamreg.formula.design_blocks import DesignBlock, build_blocks, multiply_expressions
from streamreg.formula.expressions import (
    CalendarPart,
    Difference,
    Expression,
    ExpressionInputs,
    Field,
    Lag,
    find_nodes,
)
from streamreg.formula.keys import is_text_key
from streamreg.formula.levels import Levels
from streamreg.formula.logic import Connective, Membership
from streamreg.formula.term_columns import Factor, Indicator
from streamreg.stats.moments import MAX_ABS_VALUE

INTERCEPT = "(Intercept)"


@dataclass(frozen=True)
class Term:
    """One column of the design matrix: a single factor, or the product of an interaction's."""

    factors: tuple[Expression, ...]
    label: str  # the term as R labels it, which the columns of a factor or a polynomial share

    def __str__(self) -> str:
        return ":".join(map(str, self.factors))

    @property
    def expression(self) -> Expression:
        return multiply_expressions(self.factors)

    @property
    def uses_time(self) -> bool:
        return depends_on_time(self.factors)

    @property
    def is_categorical(self) -> bool:
        return any(isinstance(factor, Indicator) for factor in self.factors)


@dataclass(frozen=True)
class Formula:
    """A regression model's response, terms and intercept."""

    text: str
    response: Expression
    terms: tuple[Term, ...]
    intercept: bool

    @functools.cached_property
    def variables(self) -> tuple[Expression, ...]:
        """The accumulator's variables: the predictors, then the response."""
        return (*(term.expression for term in self.terms), self.response)

    @functools.cached_property
    def coefficient_names(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.intercept + tuple(map(str, self.terms))

    @functools.cached_property
    def fields(self) -> tuple[str, ...]:
        """The fields in order of first use, in which a lag of the response does not count."""
        names = collect_field_names(self.variables)
        lagged = set(collect_field_names(self.lags)) & set(collect_field_names([self.response]))
        return tuple(sorted(names, key=lagged.__contains__))

    @functools.cached_property
    def predictor_fields(self) -> tuple[str, ...]:
        return collect_field_names(self.variables[:-1])

    @functools.cached_property
    def uses_time(self) -> bool:
        return depends_on_time(self.variables)

    @functools.cached_property
    def key_fields(self) -> tuple[str, ...]:
        """The fields whose columns must have keys, since they may be text or logicals."""
        return collect_key_fields(self.variables)

    @functools.cached_property
    def lags(self) -> tuple[Lag, ...]:
        return collect_lags(self.variables)

    @functools.cached_property
    def input_names(self) -> tuple[str, ...]:
        """The columns that `evaluate` reads: fields of the current row, and lags."""
        return collect_input_names(self.variables)

    @functools.cached_property
    def predictor_inputs(self) -> tuple[str, ...]:
        return collect_input_names(self.variables[:-1])

    @functools.cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The categorical variables, including logical ones such as I(x > 3)."""
        return tuple(dict.fromkeys(find_nodes(self.variables, Factor)))

    @functools.cached_property
    def levels(self) -> dict[str, Levels]:
        """The levels of the factors, by their names in the `levels` setting."""
        return {each.levels_name: each.levels for each in self.factors if each.levels_name}

    @functools.cached_property
    def field_levels(self) -> dict[str, Levels]:
        return {name: levels for name, levels in self.levels.items() if name in self.fields}

    @property
    def time_zone(self) -> str | None:
        return find_time_zone(self.variables)

    @property
    def canonical_text(self) -> str:
        """The text that equivalent formulas share. It is part of stored state."""
        terms = " + ".join([str(int(self.intercept)), *map(str, self.terms)])
        parts = [f"{self.response} ~ {terms}"]
        parts += [f"{name} in {list(levels.labels)}" for name, levels in self.levels.items()]
        return "; ".join([*parts, *filter(None, [self.time_zone])])

    def get_coefficient_index(self, name: str) -> int:
        """Return the index of `name`, ignoring spaces, quotes and the order of factors."""
        names = self.coefficient_names
        if name in names:
            return names.index(name)
        if self.intercept and name.casefold() in ("intercept", "(intercept)"):
            return 0
        matches = [
            i
            for i, candidate in enumerate(names)
            if _normalize_term_name(candidate) == _normalize_term_name(name)
        ]
        if len(matches) != 1:
            raise UsageError(
                f"{name!r} is not a term of {self.text!r}; {suggest_name(name, names)}"
            )
        return matches[0]

    def format_field_value(self, name: str, value: float) -> str:
        """Format a value of the field `name`, which may be a key, for a message."""
        if (levels := self.field_levels.get(name)) and value in levels.keys:
            return levels.format_key(value)
        return "(text)" if is_text_key(np.array(value)) else f"{value:g}"

    @np.errstate(all="ignore")
    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        """Return double-double values of shape (variables, rows, 2). Undefined values are NaN."""
        values = np.empty((len(self.variables), inputs.row_count, 2))
        complex_values = values.view(np.complex128)[:, :, 0]
        for block in self._blocks:
            block.write_values(inputs, complex_values)
        for index, name in self._absorbed_inputs:
            values[index, np.isnan(inputs.fields[name])] = np.nan
        return values

    @functools.cached_property
    def _blocks(self) -> list[DesignBlock]:
        return build_blocks([*(term.factors for term in self.terms), [self.response]])

    @functools.cached_property
    def _absorbed_inputs(self) -> list[tuple[int, str]]:
        """(variable index, input) where logic could hide a missing value, as in TRUE | NA."""
        return [
            (index, name)
            for index, variable in enumerate(self.variables)
            if any(isinstance(node, Connective | Membership) for node in variable.iter_nodes())
            for name in collect_input_names([variable])
        ]


def collect_field_names(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Return the distinct field names in `expressions`, in order of first use."""
    return tuple(dict.fromkeys(node.name for node in find_nodes(expressions, Field)))


def collect_key_fields(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Return the fields that may have text or logicals."""
    operands = (each for node in find_nodes(expressions, Expression) for each in node.key_operands)
    return tuple(dict.fromkeys(name for each in operands if (name := each.source_field)))


def collect_lags(expressions: Iterable[Expression]) -> tuple[Lag, ...]:
    """Return the distinct lags in `expressions`. Each follows those that are nested in it."""
    lags = {lag.input_name: lag for lag in find_nodes(expressions, Lag)}
    return tuple(sorted(lags.values(), key=lambda lag: len(find_nodes([lag], Lag))))


def collect_input_names(expressions: Iterable[Expression]) -> tuple[str, ...]:
    """Return the names in `ExpressionInputs.fields` that the evaluation of `expressions` reads."""
    names: list[str] = []
    for node in expressions:
        match node:
            case Field(name):
                names.append(name)
            case Lag():
                names.append(node.input_name)
            case Difference(previous):
                names += collect_input_names([previous.argument, previous])
            case _:
                names += collect_input_names(node.children)
    return tuple(dict.fromkeys(names))


def find_time_zone(expressions: Iterable[Expression]) -> str | None:
    """Return the zone on which `expressions` depend. None is UTC, or no dependence."""
    return next((node.time_zone for node in find_nodes(expressions, CalendarPart)), None)


def depends_on_time(expressions: Iterable[Expression]) -> bool:
    return any(node.uses_time for node in find_nodes(expressions, Expression))


def is_in_range(values: Floats) -> Mask:
    """Return a mask of shape (variables, rows): False for NaN or beyond MAX_ABS_VALUE."""
    return np.abs(values[:, :, 0]) <= MAX_ABS_VALUE


def _normalize_term_name(name: str) -> list[str]:
    return sorted(name.translate(str.maketrans("", "", " `'\"")).split(":"))
