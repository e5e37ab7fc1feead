"""Decides what one model does with each row of a batch.

A model accepts the rows that it will learn, and also those that its later stages need: a filtered
row that shows that its sensor reports, and an incomplete row that takes a position for lags.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs
from streamreg.pipeline.field_validation import FieldStatus
from streamreg.pipeline.observations import ModelRows
from streamreg.pipeline.row_validator import RowValidator
from streamreg.pipeline.validated_fields import ValidatedFields
from streamreg.pipeline.validation_spec import ModelInputSpec

_MAX_CHUNK_VALUE_COUNT = 2**19  # of the terms that are evaluated at once


class BatchRows(NamedTuple):
    """What is known of a batch's rows before a model's fields are read."""

    event_times_ns: Ints
    is_selected: Mask  # It passes `input.where`.
    is_readable: Mask  # It is selected, and its message has a well-formed value.
    is_candidate: Mask  # It is selected and well formed, and has a valid series and time.


class ModelValidator:
    """One model's masks over one batch. Call `claim_unmatched` once every model has its own."""

    is_accepted: Mask
    is_invalid: Mask  # It has the model's fields, and must be rejected.
    is_matched: Mask  # It is meant for the model.
    has_missing_value: Mask

    def __init__(
        self,
        model: ModelInputSpec,
        row_validator: RowValidator,
        fields: ValidatedFields,
        rows: BatchRows,
        restart_keys: Floats | None,
    ) -> None:
        self._model, self._inputs = model, (inputs := model.inputs)
        if model.requires_time:
            rows = rows._replace(is_candidate=rows.is_candidate & (rows.event_times_ns != NO_TIME))
        self._rows, self.columns = rows, fields.get_model_columns(inputs)
        self.values = ExpressionInputs(len(rows.is_selected), fields.values, rows.event_times_ns)
        self._formula_fields = [name for name in inputs.formula.fields if name in self.columns]
        if inputs.is_paired:
            self._validate_readings()
        else:
            self._validate_whole_rows(row_validator, fields)
        self._is_complete = self.is_accepted
        self.is_satisfied = self.is_accepted | self.has_missing_value  # It causes no rejection.
        self._is_counted_filtered: Mask | None = None  # The others are counted by a `TermStage`.
        if inputs.is_paired and inputs.formula.field_levels:
            # It is rejected, but later responses must not be joined to the previous level.
            is_predictor = self._has_status([inputs.fields[-1]], FieldStatus.ABSENT)
            self._accept(self._find_undeclared() & is_predictor)
        if inputs.condition:
            self._apply_condition()
        if inputs.lags:
            self._accept_placeholders()
        if model.defers_rejections:
            is_response = self._find_bare_responses() if inputs.is_paired else True
            self._defer_rejections(self.is_invalid & is_response)
        if restart_keys is not None:
            self._accept_markers(restart_keys)

    def get_rows(self) -> ModelRows:
        is_unlearned = None
        if self.is_accepted is not self._is_complete:
            is_unlearned = self.is_accepted & ~self._is_complete
            if self._inputs.lags and not self._inputs.is_paired:
                is_unlearned &= self._combine_statuses(self._inputs.required_fields) != 0
            if self._inputs.condition:
                is_unlearned |= self._fails_condition
        return ModelRows(
            self.is_accepted, self.has_missing_value, self._is_counted_filtered, is_unlearned
        )

    def claim_unmatched(self, is_unmatched: Mask) -> None:
        """Take the rows that no model matches as rows of this one in which fields are null."""
        if self._inputs.is_paired:
            return
        is_claimed = is_unmatched & self._rows.is_candidate & self._rows.is_readable
        if self._inputs.lags:
            self._accept(is_claimed)
        if self._is_counted_filtered is not None:
            is_filtered = is_claimed & self._fails_condition
            self.is_matched = self.is_matched | is_filtered
            if self._model.defers_rejections:
                self._defer_rejections(is_claimed & ~is_filtered)
            if not self._inputs.lags:
                self._is_counted_filtered |= is_filtered

    def _validate_whole_rows(self, row_validator: RowValidator, fields: ValidatedFields) -> None:
        formula, rows = self._inputs.formula, self._rows
        statuses = self._combine_statuses(self._formula_fields)
        is_accepted = rows.is_candidate & (statuses == FieldStatus.VALID.value)
        # Where another model reads a field as keys, a huge integer has the key of its text.
        has_keys = not fields.key_fields.isdisjoint(formula.fields)
        checks_terms = has_keys or row_validator.may_reject_valid_fields(formula)
        if checks_terms and not self._inputs.is_deferred and is_accepted.any():
            chunk_size = _MAX_CHUNK_VALUE_COUNT // len(formula.variables)
            for start in range(0, len(is_accepted), chunk_size):
                chunk = slice(start, start + chunk_size)
                numbers = {name: self.values.fields[name][chunk] for name in formula.fields}
                times_ns = rows.event_times_ns[chunk]
                inputs = ExpressionInputs(len(times_ns), numbers, times_ns)
                is_accepted[chunk] &= row_validator.validate_rows(formula, inputs)[1]
        has_fields = (statuses <= FieldStatus.INVALID.value) & rows.is_selected
        self.has_missing_value = (statuses == FieldStatus.MISSING_SENTINEL.value) & rows.is_selected
        self.is_accepted, self.is_invalid = is_accepted, has_fields & ~is_accepted
        self.is_matched = has_fields | self.has_missing_value

    def _validate_readings(self) -> None:
        """Accept the rows for an as-of join. Their terms can be checked only after it."""
        has_valid, has_invalid, self.has_missing_value = (
            self._has_status(self.columns, status)
            for status in (FieldStatus.VALID, FieldStatus.INVALID, FieldStatus.MISSING_SENTINEL)
        )
        self.is_accepted = self._rows.is_candidate & has_valid & ~has_invalid
        self.is_invalid = (has_valid | has_invalid) & ~self.is_accepted
        self.is_matched = has_valid | has_invalid | self.has_missing_value

    def _apply_condition(self) -> None:
        """Filter the rows whose own fields fail `where`, whatever else is wrong with them."""
        inputs, rows = self._inputs, self._rows
        is_filtered = self._fails_condition & self._has_field & rows.is_readable
        if inputs.condition and inputs.condition.uses_time:
            is_filtered &= rows.is_candidate
        is_kept = ~is_filtered
        self.is_accepted = self._is_complete = self.is_accepted & is_kept
        self.is_invalid &= is_kept
        self.has_missing_value &= is_kept
        self.is_matched |= is_filtered
        self.is_satisfied |= is_filtered
        self._is_counted_filtered = is_filtered
        if self._model.passes_filtered_rows:
            self._accept(is_filtered & self._has_value)
        if inputs.is_paired:  # Only responses count.
            response = self.values.fields[inputs.fields[-1]]
            is_absent = self._has_status([inputs.fields[-1]], FieldStatus.ABSENT)
            self._is_counted_filtered = is_filtered & ~is_absent
            self._is_counted_filtered &= np.isnan(response) | ~self.is_accepted
        elif inputs.is_deferred:
            is_passed = rows.is_candidate if inputs.lags else self.is_accepted
            self._is_counted_filtered = is_filtered & ~is_passed

    def _accept_placeholders(self) -> None:
        if self._inputs.is_paired:
            self._accept(self._find_bare_responses())
            return
        self._accept(self._has_field)
        required_fields = self._inputs.required_fields
        self.has_missing_value &= self._has_status(required_fields, FieldStatus.MISSING_SENTINEL)

    def _defer_rejections(self, is_deferred: Mask) -> None:
        """Leave it to the `TermStage` to filter or reject these rows. It cannot name a level."""
        is_deferred = is_deferred & self._rows.is_candidate & ~self._find_undeclared()
        self._accept(is_deferred)
        self.is_invalid = self.is_invalid & ~is_deferred
        self.is_matched = self.is_matched | is_deferred
        self.is_satisfied |= is_deferred

    def _accept_markers(self, restart_keys: Floats) -> None:
        """Accept the rows that have a `restart.field`, and a sentinel or none of the fields."""
        is_marker = self._has_status(self._formula_fields, FieldStatus.MISSING_SENTINEL)
        is_marker |= ~self._find_present(self._formula_fields)
        is_marker &= self._rows.is_candidate & ~np.isnan(restart_keys) & ~self.is_invalid
        self._accept(is_marker)
        self.is_matched |= is_marker
        self.is_satisfied |= is_marker

    def _accept(self, is_accepted: Mask) -> None:
        self.is_accepted = self.is_accepted | (is_accepted & self._rows.is_candidate)

    @functools.cached_property
    def _fails_condition(self) -> Mask:
        return self._inputs.find_filtered(self.values)

    @functools.cached_property
    def _has_field(self) -> Mask:
        return self._find_present(self.columns)

    @functools.cached_property
    def _has_value(self) -> Mask:
        return self._reduce_any(~np.isnan(self.values.fields[name]) for name in self.columns)

    def _find_bare_responses(self) -> Mask:
        """Return the rows that have a response that is not valid, and no other value."""
        return self._find_present([self._inputs.fields[-1]]) & ~self._has_value

    def _find_undeclared(self) -> Mask:
        return self._reduce_any(
            (self.columns[name].statuses != 0) & ~np.isnan(self.values.fields[name])
            for name in self._inputs.formula.field_levels
            if name in self.columns
        )

    def _find_present(self, names: Iterable[str]) -> Mask:
        absent = FieldStatus.ABSENT.value
        return self._reduce_any(self.columns[name].statuses != absent for name in names)

    def _has_status(self, names: Iterable[str], status: FieldStatus) -> Mask:
        return self._reduce_any(self.columns[name].statuses == status.value for name in names)

    def _reduce_any(self, masks: Iterable[Mask]) -> Mask:
        """Return the selected rows that are in any of `masks`."""
        is_any = np.zeros(self.values.row_count, np.bool_)
        for mask in masks:
            is_any |= mask
        return is_any & self._rows.is_selected

    def _combine_statuses(self, names: Iterable[str]) -> Bytes:
        statuses = (self.columns[name].statuses for name in names)
        return functools.reduce(np.maximum, statuses, np.zeros(self.values.row_count, np.uint8))
