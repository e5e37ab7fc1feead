"""The columns that the formulas and the condition of `fit` read, and how each is read."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from streamreg.connectors.files.request import TableBatch
from streamreg.core.columns import Column, ValueKind
from streamreg.formats import values
from streamreg.formats.sentinels import match_sentinels
from streamreg.formula.condition import Condition
from streamreg.formula.expressions import Expression, Field, Lag, find_nodes
from streamreg.formula.formula import (
    collect_field_names,
    collect_input_names,
    collect_key_fields,
    collect_lags,
)
from streamreg.formula.logic import Literal
from streamreg.formula.model_terms import ModelTerms
from streamreg.formula.spellings import Spellings, find_spellings
from streamreg.formula.term_columns import FactorCall


@dataclasses.dataclass(frozen=True)
class FitFields:
    """`text_columns` are the predictors that have no numbers, and so are factors."""

    models: Sequence[ModelTerms]
    condition: Condition | None
    text_columns: Sequence[str] = ()

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return collect_field_names(self._expressions)

    @functools.cached_property
    def required_names(self) -> list[str]:
        """The fields that a row must have to be fitted."""
        return [name for name in collect_input_names(self._variables) if name in self.names]

    @functools.cached_property
    def required_lag_names(self) -> list[str]:
        return [name for name in collect_input_names(self._variables) if name not in self.names]

    @functools.cached_property
    def measurement_names(self) -> list[str]:
        """The required fields that must be numbers."""
        return [name for name in self.required_names if name not in self.predictor_key_names]

    @functools.cached_property
    def predictor_key_names(self) -> set[str]:
        """The fields in which the formulas accept text."""
        return {*collect_key_fields(self._variables), *self.text_columns}

    @functools.cached_property
    def key_names(self) -> set[str]:
        return self.predictor_key_names.union(self.condition.key_fields if self.condition else ())

    @functools.cached_property
    def spellings(self) -> dict[str, Spellings]:
        return find_spellings(self._expressions)

    @functools.cached_property
    def label_names(self) -> list[str]:
        """The fields that are only categories. They are read as text, so `50 Hz` keeps its unit."""
        use_counts = Counter(node.name for node in find_nodes(self._expressions, Field))
        for node in find_nodes(self._expressions, Expression):
            texts = (each for each in node.children if isinstance(each, Literal))
            if isinstance(node, FactorCall) or any(isinstance(each.value, str) for each in texts):
                use_counts.subtract(filter(None, (each.source_field for each in node.key_operands)))
        return [name for name in self.names if name in self.text_columns or use_counts[name] <= 0]

    @functools.cached_property
    def lags(self) -> tuple[Lag, ...]:
        return collect_lags(self._expressions)

    @functools.cached_property
    def factors(self) -> dict[str, Expression]:
        """The argument of each factor, by the name of its levels."""
        factors_by_model = (model.find_factors(self.text_columns) for model in self.models)
        return {name: each for factors in factors_by_model for name, each in factors.items()}

    @property
    def plain_predictors(self) -> list[str]:
        """The fields that are factors if they have no numbers."""
        names = (each.source_field for model in self.models for each in model.predictors)
        return list(dict.fromkeys(filter(None, names)))

    @property
    def _variables(self) -> list[Expression]:
        return [variable for model in self.models for variable in model.variables]

    @property
    def _expressions(self) -> list[Expression]:
        return [*self._variables, self.condition.expression] if self.condition else self._variables


def find_columns_without_numbers(
    names: Sequence[str], chunk: TableBatch, sentinels: Sequence[float | str]
) -> list[str]:
    columns = {name: _drop_sentinels(chunk.decoded.columns[name], sentinels) for name in names}
    return [name for name in names if not np.isfinite(values.to_floats(columns[name])).any()]


def find_text_columns(
    names: Sequence[str], chunks: Iterable[TableBatch], sentinels: Sequence[float | str]
) -> list[str]:
    """Return those of `names` that have text or logicals, and no number."""
    names_with_text: set[str] = set()
    for chunk in chunks:
        if not (names := find_columns_without_numbers(names, chunk, sentinels)):
            break
        for name in names:
            column = _drop_sentinels(chunk.decoded.columns[name], sentinels)
            if (column.has_kind(ValueKind.TEXT) | column.has_kind(ValueKind.BOOLEAN)).any():
                names_with_text.add(name)
    return [name for name in names if name in names_with_text]


def _drop_sentinels(column: Column, sentinels: Sequence[float | str]) -> Column:
    return column.keep_rows(~match_sentinels(column, sentinels)) if sentinels else column
