"""Finds the levels of the factors in the rows that `fit` will use, as R's `lm` does."""

import re
from collections.abc import Mapping

import numpy as np

from streamreg.batch.fit.fields import FitFields
from streamreg.core.arrays import Floats, Mask
from streamreg.core.columns import Column, ValueKind
from streamreg.core.errors import UsageError
from streamreg.formats.values import to_labels
from streamreg.formula.expressions import Expression, ExpressionInputs
from streamreg.formula.formula import Formula
from streamreg.formula.keys import LOGICAL_TEXTS, Level, NumberSpelling, hash_texts, is_text_key
from streamreg.formula.levels import MAX_LEVELS, LogicalLetter, sort_levels
from streamreg.formula.model_terms import get_levels_name
from streamreg.formula.term_columns import FactorCall, Polynomial

# Of a column whose spellings are kept. A lagged factor can have a level that no fitted row has.
_MAX_SPELLING_COUNT = 100_000
_DECIMAL_COMMA_PATTERN = re.compile(r"-?[0-9]+(?:,[0-9]+)?")


class LevelFinder:
    """Collects each factor's keys, and the spellings of each key in the file."""

    def __init__(self, fields: FitFields) -> None:
        self._fields = fields
        self._keys: dict[str, set[float]] = {name: set() for name in fields.factors}
        self._spellings: dict[str, dict[str, float]] = {name: {} for name in fields.factors}

    def add_rows(
        self, columns: Mapping[str, Column], inputs: ExpressionInputs, is_retained: Mask
    ) -> None:
        """Add the retained rows in which every variable is defined."""
        fields = self._fields
        with np.errstate(all="ignore"):
            for model in fields.models:
                for variable in model.variables:
                    is_retained = is_retained & np.isfinite(_evaluate_keys(variable, inputs))
            for model in fields.models:
                for variable in model.predictors:
                    if name := get_levels_name(variable, fields.text_columns):
                        row_keys = _evaluate_keys(variable, inputs)[is_retained]
                        self._keys[name].update(np.unique(row_keys).tolist())
        for name, keys in self._keys.items():
            if len(keys) > MAX_LEVELS:
                raise UsageError(self._describe_too_many_levels(name))
            if name in columns and len(self._spellings[name]) < _MAX_SPELLING_COUNT:
                _add_spellings(self._spellings[name], columns[name], inputs.fields[name])

    def build_formulas(self) -> list[Formula]:
        levels = {name: self._list_levels(name) for name in self._keys}
        for name, values in levels.items():
            if len(values) == 1:
                reason = "has no numbers, so it is a factor, but " * (
                    name in self._fields.text_columns
                )
                raise UsageError(
                    f"{name} {reason}has only the level {values[0]!r} in the usable rows; "
                    "a factor needs two"
                )
        # With no usable row any levels will do, and the fit reports why each row is left out.
        return [
            model.build_formula(
                {
                    name: levels[name] or [0, 1]
                    for name in model.find_factors(self._fields.text_columns)
                }
            )
            for model in self._fields.models
        ]

    def _list_levels(self, name: str) -> list[Level]:
        """Return the sorted levels. As in R, they are all text if any cell of the column is."""
        keys, keys_by_text = self._keys[name], self._spellings[name]
        if keys_by_text.keys() == {"F", "T"}:
            return [LogicalLetter(text) for text in "FT" if keys_by_text[text] in keys]
        spellings = {key: text for text, key in reversed(keys_by_text.items())}
        if (
            spellings
            and all(text in LOGICAL_TEXTS for text in spellings.values())
            and keys <= {0, 1}
        ):
            return sort_levels(map(bool, keys))
        numbers = {key: int(key) if key.is_integer() else key for key in keys}
        if is_text_key(np.array(list(spellings))).any():
            for text, key in keys_by_text.items():
                if key in keys and spellings[key] != text:
                    raise UsageError(
                        f"{name} has text, and both {spellings[key]!r} and {text!r}, which would "
                        "be one level because their values are equal; rename one of them"
                    )
            labels = {key: spellings.get(key, str(numbers[key])) for key in keys}
            texts = [
                label if is_text_key(np.array(key)) else NumberSpelling(label)
                for key, label in labels.items()
            ]
            if all(map(_DECIMAL_COMMA_PATTERN.fullmatch, texts)):
                return [*sorted(texts, key=lambda text: (float(text.replace(",", ".")), text))]
            return sort_levels(texts)
        if all(key.is_integer() and abs(key) < 2**53 for key in keys):
            return sort_levels(numbers.values())
        return sort_levels(keys)

    def _describe_too_many_levels(self, name: str) -> str:
        limit = f"more than the limit of {MAX_LEVELS} levels"
        if name in self._fields.text_columns:
            return f"{name} has no numbers, so it is a factor, but it has {limit}"
        return f"the factor {name} has {limit}"


def _evaluate_keys(variable: Expression, inputs: ExpressionInputs) -> Floats:
    if isinstance(variable, FactorCall | Polynomial):
        variable = variable.argument
    return variable.evaluate_keys(inputs)


def _add_spellings(spellings: dict[str, float], column: Column, keys: Floats) -> None:
    is_text, has_text_key = column.has_kind(ValueKind.TEXT), is_text_key(keys)
    has_spelling = (is_text | column.has_kind(ValueKind.BOOLEAN) | has_text_key) & ~np.isnan(keys)
    # A text key has one spelling, and nearly every row has one that is known.
    known_keys = np.array(list(spellings.values()))
    has_spelling &= ~(has_text_key & np.isin(keys, known_keys))
    rows = np.flatnonzero(has_spelling)
    texts = to_labels(column.take(rows))
    # A boolean has no text, and a number's key does not show its spelling.
    identities = keys[rows].copy()
    is_number = is_text[rows] & ~has_text_key[rows]
    identities[is_number] = hash_texts(to_labels(column.take(rows[is_number])))
    for index in np.sort(np.unique(identities, return_index=True)[1]).tolist():
        text, key = texts.get_bytes(index), keys.item(rows[index])
        spellings.setdefault(str(key == 1) if text is None else text.decode(errors="replace"), key)
