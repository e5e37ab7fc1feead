"""Finds the shared readings of a batch, and gives the other rows references to their keys."""

from collections.abc import Iterable, Mapping

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.columns import DecodedBatch, ValueKind
from streamreg.core.timestamps import NO_TIME
from streamreg.formats.spec import EXPLICIT_PREFIX
from streamreg.pipeline.field_validation import FieldStatus, ValidatedColumn, validate_series_names
from streamreg.pipeline.model_validator import BatchRows
from streamreg.pipeline.observations import ObservationBatch
from streamreg.pipeline.shared.keys import compute_keys, encode_references
from streamreg.pipeline.shared.spec import SharedInputSpec
from streamreg.reporting.rejections import RejectionReason

_VALID, _INVALID, _ABSENT = FieldStatus.VALID, FieldStatus.INVALID, FieldStatus.ABSENT


class SharedKeys:
    """The key of each row of one decoded batch."""

    def __init__(self, spec: SharedInputSpec, decoded: DecodedBatch, row_count: int) -> None:
        self.spec = spec
        self.parts = [validate_series_names(p, decoded.columns[p]) for p in spec.key_paths]
        self.is_valid = np.ones(row_count, np.bool_)
        for part in self.parts:
            self.is_valid &= part.statuses == _VALID.value
        self.keys = compute_keys([part.values for part in self.parts], row_count) * self.is_valid
        # If the key is all that names a series, a reading cannot be told by its lack of one.
        self.lacks_series = np.full(row_count, not spec.series_paths)
        for column in map(decoded.columns.__getitem__, spec.series_paths):
            is_empty = column.has_kind(ValueKind.TEXT) & (column.text_lengths == 0)
            self.lacks_series |= is_empty | column.has_kind(ValueKind.ABSENT)

    def drop_defaults(self, decoded: DecodedBatch) -> DecodedBatch:
        """Unset each shared field that a row with a series has only as a Protobuf default."""
        columns = dict(decoded.columns)
        for path, column in decoded.columns.items():
            if explicit := decoded.columns.get(EXPLICIT_PREFIX + path):
                is_set = ~explicit.has_kind(ValueKind.ABSENT)
                columns[path] = column.keep_rows(is_set | self.lacks_series)
        return decoded._replace(columns=columns)


class SharedRowValidator:
    """Classifies the rows of one batch. `is_readable` is as in `BatchRows`."""

    def __init__(
        self,
        keys: SharedKeys,
        fields: Mapping[str, ValidatedColumn[Floats]],
        event_times: ValidatedColumn[Ints],
        is_readable: Mask,
    ) -> None:
        self._keys, self._spec, self._fields, self._event_times = (
            keys,
            keys.spec,
            fields,
            event_times,
        )
        used_fields = [name for model in self._spec.models.values() for name in model.shared_fields]
        self._used_fields = list(dict.fromkeys(used_fields))
        self._is_readable, self._is_candidate = is_readable, is_readable & keys.lacks_series
        # It has a shared field and no series. If no model uses that field, it is only filtered.
        self.is_reading = self._is_candidate & self._find_present(self._spec.fields)
        self.is_matched = self._is_candidate & self._find_present(self._used_fields)
        has_time = (event_times.statuses == _VALID.value) & (event_times.values != NO_TIME)
        self._is_usable = self.is_matched & keys.is_valid & has_time
        self.is_invalid = self.is_matched & ~self._is_usable
        self.is_invalid |= self.is_matched & self._find_status(self._used_fields, _INVALID)

    def restrict_rows(self, model_name: str, rows: BatchRows, has_series: Mask) -> BatchRows:
        """Return a model's `rows` without the readings, and those that cannot be joined."""
        model, is_candidate = self._spec.models.get(model_name), rows.is_candidate
        is_own = ~self.is_reading
        if not (model and self._spec.series_paths):
            is_own |= has_series  # as for a model of the readings themselves
        if model:
            lacks_value = np.logical_or.reduce(
                [self._fields[n].statuses for n in model.shared_fields]
            )
            needs_key = lacks_value & self._find_status([model.response_field], _VALID)
            is_candidate = is_candidate & (self._keys.is_valid | ~needs_key)
            is_candidate &= ~self._find_status(model.shared_fields, _INVALID)
        masks = rows.is_selected, rows.is_readable, is_candidate
        return BatchRows(rows.event_times_ns, *(mask & is_own for mask in masks))

    def describe_error(self, row: int) -> tuple[RejectionReason, str] | None:
        """Return why the rejected `row` is rejected, or None if its own fields or series say so."""
        if not self._is_readable[row]:
            return None
        columns = [self._fields[name] for name in self._used_fields]
        has_response = any(
            self._fields[model.response_field].statuses[row] != _ABSENT
            for model in self._spec.models.values()
        )
        has_series = not (self._spec.series_paths and self._keys.lacks_series[row])
        if has_series and self._spec.series_paths and not has_response:
            return self._describe_named_reading(row)
        if not (self.is_matched[row] or (has_response and has_series)):
            is_empty_reading = self._is_candidate[row] and self._keys.is_valid[row]
            is_empty_reading &= all(c.statuses[row] == _ABSENT for c in self._fields.values())
            return columns[0].describe_error(row) if columns and is_empty_reading else None
        for column in columns:
            if column.statuses[row] == _INVALID:
                return column.describe_error(row)
        if self.is_matched[row] or any(column.statuses[row] for column in columns):
            for part in self._keys.parts:
                if part.statuses[row]:
                    reason, detail = part.describe_error(row)
                    return reason, f"{detail} (input.shared.key)"
        if self.is_matched[row] and self._event_times.statuses[row]:
            return self._event_times.describe_error(row)
        if self.is_invalid[row]:
            return RejectionReason.BAD_TIME, "a shared reading needs a time, and it has none"
        return None

    def assign_to_rows(self, batch: ObservationBatch) -> ObservationBatch:
        """Return `batch` with the keys of its readings. Its other rows get references in place."""
        references = encode_references(self._keys.keys)
        for name, values in zip(self._fields, batch.fields, strict=True):
            if name in self._used_fields:
                np.copyto(values, references, where=np.isnan(values))
        models = dict(batch.models)
        for name, model in self._spec.models.items():
            has_sentinel = self._find_status(model.shared_fields, FieldStatus.MISSING_SENTINEL)
            has_missing_value = models[name].has_missing_value | (has_sentinel & self.is_matched)
            models[name] = models[name]._replace(has_missing_value=has_missing_value)
        has_value = self._is_usable & self._find_status(self._used_fields, _VALID)
        return batch._replace(models=models, shared_keys=self._keys.keys * has_value)

    def _describe_named_reading(self, row: int) -> tuple[RejectionReason, str] | None:
        """Return the error of a row that has a series, and no valid field but shared ones."""
        statuses = {name: column.statuses[row] for name, column in self._fields.items()}
        present = {name for name, status in statuses.items() if status != _ABSENT}
        is_reading = present and present.issubset(self._spec.fields)
        if not (is_reading and self._spec.models) or any(statuses[name] for name in present):
            return None
        response_field = next(iter(self._spec.models.values())).response_field
        reason, detail = self._fields[response_field].describe_error(row)
        series = ", ".join(self._spec.series_paths)
        return reason, f"{detail}; a shared reading must have no {series} (input.shared)"

    def _find_present(self, names: Iterable[str]) -> Mask:
        is_present = np.zeros(len(self._keys.keys), np.bool_)
        for name in names:
            is_present |= self._fields[name].statuses != _ABSENT.value
        return is_present

    def _find_status(self, names: Iterable[str], status: FieldStatus) -> Mask:
        has_status = np.zeros(len(self._keys.keys), np.bool_)
        for name in names:
            has_status |= self._fields[name].statuses == status.value
        return has_status
