"""The validated fields of a batch, as the float columns that all models share."""

from collections.abc import Mapping

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.core.columns import Column, ValueKind
from streamreg.formats import float32
from streamreg.formats.sentinels import match_sentinels
from streamreg.formula.keys import is_text_key
from streamreg.formula.levels import Levels
from streamreg.pipeline.category_keys import convert_to_category_keys
from streamreg.pipeline.field_validation import ABSENT_FIELD_TEXT, FieldStatus, ValidatedColumn
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.row_validator import RowValidator
from streamreg.pipeline.validation_spec import ValidationSpec
from streamreg.reporting.rejections import RejectionReason

type FieldColumns = Mapping[str, ValidatedColumn[Floats]]


class ValidatedFields:
    """Validates each field once for each way in which the models read it.

    `matrix` has a row for each of `spec.field_paths`, with NaN where a value is not valid. It has
    keys for a field that any model reads as keys, which are a superset of its numbers.
    """

    def __init__(self, spec: ValidationSpec, columns: Mapping[str, Column], row_count: int) -> None:
        self._spec, self._columns = spec, columns
        self._numbers: dict[str, ValidatedColumn[Floats]] = {}
        self._keys = {name: self._validate_keys(name) for name in spec.key_fields}
        self.key_fields = self._keys.keys()
        self.columns = {
            name: self._keys.get(name) or self._get_numbers(name) for name in spec.field_paths
        }
        self.matrix = np.empty((len(self.columns), row_count))
        self.values = dict(zip(self.columns, self.matrix, strict=True))
        for name, column in self.columns.items():
            self.values[name][:] = column.values
            if column.statuses.any():
                self.values[name][column.statuses != FieldStatus.VALID.value] = np.nan

    def get_model_columns(self, inputs: ModelInputs) -> FieldColumns:
        """Return the own fields of a model, with the statuses that they have for it."""
        formula, columns = inputs.formula, {}
        for name in inputs.own_fields:
            key_fields = formula.key_fields if name in formula.fields else inputs.key_fields
            columns[name] = self._keys[name] if name in key_fields else self._get_numbers(name)
            if levels := formula.field_levels.get(name):
                columns[name] = self._validate_levels(name, levels)
        return columns

    def _get_numbers(self, name: str) -> ValidatedColumn[Floats]:
        if name not in self._numbers:
            self._numbers[name] = RowValidator(self._spec.policy).validate_field(
                name, self._spec.field_paths[name], self._columns[name]
            )
        return self._numbers[name]

    def _validate_keys(self, name: str) -> ValidatedColumn[Floats]:
        column, policy, path = self._columns[name], self._spec.policy, self._spec.field_paths[name]
        keys = convert_to_category_keys(column, self._spec.spellings.get(name))
        is_invalid = np.isnan(keys)
        if valid_range := policy.field_ranges.get(name):
            is_invalid |= ~(float32.match_range(keys, *valid_range) | is_text_key(keys))
        statuses = is_invalid.astype(np.uint8)
        if is_invalid.any():
            is_empty = column.has_kind(ValueKind.TEXT) & (column.text_lengths == 0)
            statuses[is_empty | column.has_kind(ValueKind.ABSENT)] = FieldStatus.ABSENT
        if sentinels := policy.get_sentinels(name):
            statuses[match_sentinels(column, sentinels)] = FieldStatus.MISSING_SENTINEL

        def describe_error(row: int) -> tuple[RejectionReason, str]:
            if statuses.item(row) == FieldStatus.ABSENT:
                return RejectionReason.MISSING_FIELD, f"{path} {ABSENT_FIELD_TEXT}"
            if not np.isnan(keys[row]):
                return self._get_numbers(name).describe_error(row)
            detail = f"{path} is {column.format_value(row)}, not a number, a logical or text"
            return RejectionReason.NOT_A_NUMBER, detail

        return ValidatedColumn(keys, statuses, describe_error)

    def _validate_levels(self, name: str, levels: Levels) -> ValidatedColumn[Floats]:
        keys = self._keys[name]
        is_undeclared = (keys.statuses == FieldStatus.VALID.value) & ~levels.contains(keys.values)
        if not is_undeclared.any():
            return keys
        path, column = self._spec.field_paths[name], self._columns[name]

        def describe_error(row: int) -> tuple[RejectionReason, str]:
            if not is_undeclared[row]:
                return keys.describe_error(row)
            detail = levels.describe_undeclared(path, column.format_value(row))
            return RejectionReason.UNDECLARED_LEVEL, detail

        return ValidatedColumn(keys.values, keys.statuses | is_undeclared, describe_error)
