"""Chooses the reason and the detail text of a rejected row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from streamreg.core.arrays import Ints
from streamreg.core.columns import OversizedMessageDetail
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs
from streamreg.pipeline.field_validation import (
    ABSENT_FIELD_TEXT,
    EMPTY_CELL_TEXT,
    FieldStatus,
    ValidatedColumn,
)
from streamreg.pipeline.model_validator import ModelValidator
from streamreg.pipeline.row_validator import describe_undefined_row
from streamreg.pipeline.series_settings import BatchSeries
from streamreg.pipeline.validation_spec import ValidationSpec
from streamreg.reporting.rejections import RejectionReason

PAIRING_HINT = "if they come in separate messages, set input.pair_within"


class RejectionClassifier(NamedTuple):
    """The validation results of one batch, from which a rejection is explained."""

    spec: ValidationSpec
    decode_errors: Mapping[int, str]
    series: BatchSeries
    event_times: ValidatedColumn[Ints]
    validators: Mapping[str, ModelValidator]  # by model

    def classify_row(self, row: int) -> tuple[RejectionReason, str]:
        """Return the reason and the detail for the rejected `row`."""
        if (error := self.decode_errors.get(row)) is not None:
            return RejectionReason.TOO_LARGE if isinstance(
                error, OversizedMessageDetail
            ) else RejectionReason.MALFORMED, str(error)
        reason, detail = self._classify_values(row)
        if self.spec.is_tabular and reason == RejectionReason.MISSING_FIELD:
            detail = detail.replace(ABSENT_FIELD_TEXT, EMPTY_CELL_TEXT)
        return reason, detail

    def _classify_values(self, row: int) -> tuple[RejectionReason, str]:
        # The message was most likely intended for the model that lacks the fewest fields.
        model_name, *other_names = self.spec.models
        if other_names:
            model_name = min(self.spec.models, key=lambda name: self._rank_model(name, row))
        series_parts = self.series.get_names(model_name).parts
        key_columns: list[ValidatedColumn[Any]] = [*series_parts, self.event_times]
        for column in key_columns:
            if column.statuses[row]:
                return column.describe_error(row)
        return self._classify_fields(model_name, row) or self._classify_terms(model_name, row)

    def _classify_fields(self, model_name: str, row: int) -> tuple[RejectionReason, str] | None:
        columns, statuses = self.validators[model_name].columns, self._get_statuses(model_name, row)
        invalid = [field for field, status in statuses.items() if status == FieldStatus.INVALID]
        absent = [field for field, status in statuses.items() if status == FieldStatus.ABSENT]
        is_pairing = self.spec.is_pairing_enabled
        if invalid and (is_pairing or not absent):
            return columns[invalid[0]].describe_error(row)
        if absent and not (is_pairing and len(absent) < len(statuses)):
            reason, detail = columns[absent[0]].describe_error(row)
            present = [field for field in statuses if field not in absent]
            if present and not self.spec.is_tabular:
                detail += f", though {present[0]} is there; {PAIRING_HINT}"
            return reason, detail
        return None

    def _classify_terms(self, model_name: str, row: int) -> tuple[RejectionReason, str]:
        model, time_ns = self.spec.models[model_name], self.event_times.values[[row]]
        if model.requires_time and time_ns[0] == NO_TIME:
            return (
                RejectionReason.BAD_TIME,
                f"model {model_name!r} needs a time, and the message has none",
            )
        formula, fields = model.inputs.formula, self.validators[model_name].values.fields
        numbers = {field: fields[field][[row]] for field in formula.fields}
        values = formula.evaluate(ExpressionInputs(1, numbers, time_ns))
        return describe_undefined_row(formula, values, numbers, 0)

    def _get_statuses(self, model_name: str, row: int) -> dict[str, int]:
        """Return the status of each field that can cause the model to reject `row`."""
        inputs = self.spec.models[model_name].inputs
        columns = self.validators[model_name].columns
        return {
            field: columns[field].statuses.item(row)
            for field in (*inputs.formula.fields, *inputs.condition_only_fields * inputs.is_paired)
            if field in columns
        }

    def _rank_model(self, model_name: str, row: int) -> tuple[bool, bool, int]:
        """Return a sort key that is least for the model most likely to have caused a rejection."""
        statuses = list(self._get_statuses(model_name, row).values())
        absent_count = statuses.count(FieldStatus.ABSENT)
        is_satisfied = bool(self.validators[model_name].is_satisfied[row])
        return is_satisfied, absent_count == len(statuses) > 0, absent_count
