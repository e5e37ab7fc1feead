"""Classifies each decoded row: an observation for some models, a rejection, or filtered out.

A model accepts a row that has all its fields, independently of the other models. A message is
rejected if one of its rows has a model's fields with an invalid value, or if no row has the
fields of any model. A model with a `restart.field` also accepts a row that has it and no reading.
"""

import functools
from collections.abc import Iterable

import numpy as np

from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.columns import Column, DecodedBatch, ValueKind, overlay_columns
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.messages import MessageBatch
from streamreg.core.timestamps import NO_TIME
from streamreg.formats.field_paths import TIME_PATH, UNIT_PATH
from streamreg.formats.unit_codes import encode_units
from streamreg.pipeline.field_validation import (
    FieldStatus,
    ValidatedColumn,
)
from streamreg.pipeline.filters import (
    NO_FIELD_INDEX,
    match_conditions,
    pivot_readings,
    split_readings,
)
from streamreg.pipeline.model_validator import BatchRows, ModelValidator
from streamreg.pipeline.observations import ObservationBatch
from streamreg.pipeline.rejection_classifier import RejectionClassifier
from streamreg.pipeline.restarts.keys import convert_to_keys
from streamreg.pipeline.row_validator import RowValidator
from streamreg.pipeline.series_settings import BatchSeries
from streamreg.pipeline.shared.validation import SharedKeys, SharedRowValidator
from streamreg.pipeline.validated_fields import FieldColumns, ValidatedFields
from streamreg.pipeline.validation_spec import ValidationSpec

_MAX_TIMESTAMP_MS = np.iinfo(np.int64).max // MILLISECOND_NS


class MessageValidator:
    """Applies `RowValidator` to decoded messages for every model. Stateless and thread-safe."""

    def __init__(self, spec: ValidationSpec) -> None:
        self._spec = spec
        self._row_validator = RowValidator(spec.policy)

    def validate_batch(self, messages: MessageBatch, decoded: DecodedBatch) -> ObservationBatch:
        """Return the rows of `decoded` with their fields, and the rejections."""
        spec, message_indices = self._spec, decoded.message_indices
        messages = messages if message_indices is None else messages.expand_to_rows(message_indices)
        row_count = messages.size

        # 1. Validate the series names and the event time.
        record_timestamps_ns = _convert_timestamps(messages.record_timestamps_ms)
        series = BatchSeries(spec, decoded, row_count)
        event_times = self._validate_event_times(decoded, record_timestamps_ns)

        # 2. Filter the rows, and validate each field once.
        pivot_keys = [event_times.values, *series.list_hashes()]
        if shared_keys := spec.shared and SharedKeys(spec.shared, decoded, row_count):
            pivot_keys.append(shared_keys.keys)
            decoded = shared_keys.drop_defaults(decoded)
        columns, is_selected = self._select_readings(decoded, pivot_keys)
        fields = ValidatedFields(spec, columns, row_count)
        is_malformed = np.zeros(row_count, np.bool_)
        is_malformed[list(decoded.errors)] = True
        is_usable = (event_times.statuses == FieldStatus.VALID.value) & is_selected & ~is_malformed
        restart_keys = {
            name: self._convert_keys(name, columns, decoded) for name in spec.restart_paths
        }

        # 3. Validate the rows for each model.
        has_value = messages.values.lengths >= 0
        is_readable = is_selected & has_value & ~is_malformed
        validators, shared = {}, None
        if shared_keys:
            shared = SharedRowValidator(shared_keys, fields.columns, event_times, is_readable)
        for name, model in spec.models.items():
            has_series = series.get_names(name).is_valid
            rows = BatchRows(event_times.values, is_selected, is_readable, is_usable & has_series)
            if shared:
                rows = shared.restrict_rows(name, rows, has_series)
            keys = restart_keys.get(model.restart_field or "")
            validators[name] = ModelValidator(model, self._row_validator, fields, rows, keys)
        models = validators.values()
        consumers: list[ModelValidator | SharedRowValidator] = [*models]
        consumers += [shared] if shared else []
        matches_model = _combine_masks(each.is_matched for each in consumers)
        is_unmatched = is_selected & ~_broadcast_to_message(matches_model, message_indices)
        if shared:
            is_unmatched &= ~shared.is_reading
        if is_unmatched.any():
            for each in models:
                each.claim_unmatched(is_unmatched)
            matches_model = _combine_masks(each.is_matched for each in consumers)
            is_unmatched &= ~_broadcast_to_message(matches_model, message_indices)

        # 4. Classify the first rejected row of each message. A tombstone is never rejected.
        is_invalid = _combine_masks(each.is_invalid for each in consumers)
        is_rejected = (is_malformed | is_invalid | is_unmatched) & has_value
        is_filtered = ~_broadcast_to_message(matches_model | is_rejected, message_indices)
        rejected_rows, is_first_row = np.flatnonzero(is_rejected), None
        if message_indices is not None:
            _, first_positions = np.unique(message_indices[rejected_rows], return_index=True)
            rejected_rows = rejected_rows[first_positions]
            is_first_row = np.diff(message_indices, prepend=-1) != 0
        classifier = RejectionClassifier(spec, decoded.errors, series, event_times, validators)
        first_series = series.get_names(next(iter(spec.models)))
        batch = ObservationBatch(
            messages,
            first_series.names,
            first_series.hashes,
            event_times.values,
            record_timestamps_ns,
            fields.matrix,
            np.logical_or.reduce([each.is_accepted for each in models]),
            is_filtered & has_value,
            is_first_row,
            {name: each.get_rows() for name, each in validators.items()},
            {
                row: (shared and shared.describe_error(row)) or classifier.classify_row(row)
                for row in rejected_rows.tolist()
            },
            event_times.is_ambiguous,
            _stack_unit_codes(columns, fields.columns),
            np.array([*restart_keys.values()]) if restart_keys else None,
        )
        return series.assign_to_rows(shared.assign_to_rows(batch) if shared else batch)

    def _convert_keys(self, name: str, columns: dict[str, Column], decoded: DecodedBatch) -> Floats:
        """Return the keys of a `restart.field`, which in long format may be a reading."""
        spec = self._spec
        keys = convert_to_keys(columns[name], spec.policy.get_sentinels(name))
        if spec.long_format and (column := decoded.columns.get(spec.restart_paths[name])):
            row_keys = convert_to_keys(column, spec.policy.get_sentinels(name))
            np.copyto(keys, row_keys, where=np.isnan(keys))
        return keys

    def _select_readings(
        self, decoded: DecodedBatch, pivot_keys: list[Ints]
    ) -> tuple[dict[str, Column], Mask]:
        """Return a column for each field and unit, and the mask of the rows to be validated.

        The mask excludes rows that fail `input.where`, or that have no reading for any model.
        """
        spec = self._spec
        is_selected = match_conditions(spec.conditions, decoded.columns, len(pivot_keys[0]))
        if decoded.is_ignored is not None:
            is_selected &= ~decoded.is_ignored
        paths = {**spec.field_paths, **spec.restart_paths}
        if spec.long_format is None:
            columns = {name: decoded.columns[path] for name, path in paths.items()}
            return columns, is_selected
        columns, field_indices = split_readings(spec.long_format, decoded.columns, paths)
        if (units := decoded.columns.get(UNIT_PATH)) is not None and units.kinds.any():
            columns |= {
                f"{UNIT_PATH}.{name}": units.keep_rows(field_indices == index)
                for index, name in enumerate(spec.field_paths)
            }
        # A row without a name is an error, not a reading for some other consumer.
        is_unnamed = decoded.columns[spec.long_format.name_path].has_kind(ValueKind.ABSENT)
        is_selected &= (field_indices != NO_FIELD_INDEX) | is_unnamed
        if decoded.message_indices is not None and not spec.is_pairing_enabled:
            field_indices = np.where(is_selected, field_indices, NO_FIELD_INDEX)
            keys = [*pivot_keys, decoded.message_indices]
            columns, is_emptied = pivot_readings(columns, field_indices, keys)
            is_selected &= ~is_emptied
        for name, path in spec.row_field_paths.items():
            if row_column := decoded.columns.get(path):
                rows = np.arange(len(is_selected))
                layers = [(rows, row_column), (rows, columns[name])]
                columns[name] = overlay_columns(len(rows), layers)
        return columns, is_selected

    def _validate_event_times(
        self, decoded: DecodedBatch, record_timestamps_ns: Ints
    ) -> ValidatedColumn[Ints]:
        path, default_times_ns = self._spec.time_path or "", None
        if path in ("", TIME_PATH):
            has_timestamp = (record_timestamps_ns >= 0) & self._spec.has_record_timestamps
            default_times_ns = np.where(has_timestamp, record_timestamps_ns, NO_TIME)
        column = decoded.columns[path] if path else Column.create_absent(len(record_timestamps_ns))
        return self._row_validator.validate_event_times(
            path, column, record_timestamps_ns, default_times_ns
        )


def _convert_timestamps(timestamps_ms: Ints) -> Ints:
    """Return Kafka timestamps in nanoseconds, with -1 for those that are absent or overflow."""
    is_valid = (timestamps_ms >= 0) & (timestamps_ms <= _MAX_TIMESTAMP_MS)
    return np.where(is_valid, timestamps_ms * MILLISECOND_NS, -1)


def _stack_unit_codes(columns: dict[str, Column], fields: FieldColumns) -> Ints | None:
    """Return the unit of each valid value, or None if `columns` has no units."""
    codes = [
        encode_units(units.texts) * (field.statuses == FieldStatus.VALID.value)
        for name, field in fields.items()
        if (units := columns.get(f"{UNIT_PATH}.{name}")) is not None
    ]
    return np.array(codes) if codes else None


def _combine_masks(masks: Iterable[Mask]) -> Mask:
    return functools.reduce(np.logical_or, masks)


def _broadcast_to_message(row_mask: Mask, message_indices: Ints | None) -> Mask:
    """Return, for each row, whether `row_mask` is set for any row of the same message."""
    if message_indices is None:
        return row_mask
    message_mask = np.zeros(len(message_indices), np.bool_)
    message_mask[message_indices[row_mask]] = True
    return message_mask[message_indices]
