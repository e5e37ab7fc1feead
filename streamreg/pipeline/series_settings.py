"""Names the series of each row, under every distinct `series` setting of the models.

A row belongs to one series. So where the models of several settings accept it, it is repeated for
each, and a copy is accepted only by the models of its setting. Routing and merging then need not
know of the settings.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import DecodedBatch
from streamreg.core.hashing import hash_keys
from streamreg.formats.field_paths import is_envelope_path
from streamreg.pipeline.field_validation import (
    FieldStatus,
    ValidatedColumn,
    join_series_names,
    validate_series_names,
    validate_utf8,
)
from streamreg.pipeline.observations import ModelRows, ObservationBatch
from streamreg.pipeline.validation_spec import ValidationSpec
from streamreg.reporting.snapshot import DEFAULT_SERIES_NAME

type _Paths = tuple[str, ...]

_FIRST_HASH_RANGE, _SECOND_HASH_RANGE = 2**31, 2**21  # Their product is exact as a float.


class SeriesNames(NamedTuple):
    """The series of each row under one setting."""

    parts: list[ValidatedColumn[BinaryArray]]  # one for each field of the setting
    names: BinaryArray
    hashes: Ints
    is_valid: Mask


class BatchSeries:
    """The series of the rows of one decoded batch."""

    def __init__(self, spec: ValidationSpec, decoded: DecodedBatch, row_count: int) -> None:
        self._spec = spec
        parts = {path: _validate_part(spec, path, decoded) for path in spec.series_paths}
        settings = [model.series_paths for model in spec.models.values()]
        if spec.source_paths:
            settings.append(spec.source_paths)
        self._names_by_setting = {
            paths: _join_parts([parts[path] for path in paths], row_count)
            for paths in dict.fromkeys(settings)
        }

    def get_names(self, model: str) -> SeriesNames:
        return self._names_by_setting[self._spec.models[model].series_paths]

    def list_hashes(self) -> list[Ints]:
        """Return the hashes under each setting. Rows of one device agree in all of them."""
        return [each.hashes for each in self._names_by_setting.values()]

    def assign_to_rows(self, batch: ObservationBatch) -> ObservationBatch:
        """Return `batch`, which has the first model's names, with a row for each setting."""
        if self._spec.source_paths:
            sources = self._names_by_setting[self._spec.source_paths]
            batch = batch._replace(source_keys=_compute_source_keys(sources))
        model_settings = {name: model.series_paths for name, model in self._spec.models.items()}
        if len(set(model_settings.values())) == 1:
            return batch
        return _repeat_rows(batch, model_settings, self._names_by_setting)


def list_decoded_rows(batch: ObservationBatch) -> Ints:
    """Return the row of the decoded batch that each row of `batch` comes from."""
    rows = np.arange(len(batch.is_accepted))
    return rows if batch.is_copy is None else rows - batch.is_copy.cumsum()


def _validate_part(
    spec: ValidationSpec, path: str, decoded: DecodedBatch
) -> ValidatedColumn[BinaryArray]:
    names = validate_series_names(path, decoded.columns[path])
    is_raw_bytes = is_envelope_path(path) or spec.format.format == "influx"
    return validate_utf8(names) if is_raw_bytes else names


def _join_parts(parts: list[ValidatedColumn[BinaryArray]], row_count: int) -> SeriesNames:
    names = (
        join_series_names([part.values for part in parts])
        if parts
        else binary_arrays.repeat_string(DEFAULT_SERIES_NAME.encode(), row_count)
    )
    is_valid = np.ones(row_count, np.bool_)
    for part in parts:
        is_valid &= part.statuses == FieldStatus.VALID.value
    return SeriesNames(parts, names, hash_keys(names), is_valid)


def _compute_source_keys(sources: SeriesNames) -> Floats:
    """Return a 52-bit hash of each name. Kafka's 31 bits would collide in a large fleet."""
    names = sources.names
    suffixes = names._replace(
        starts=names.starts + (names.lengths > 0), lengths=np.maximum(names.lengths - 1, 0)
    )
    # The low bits select a device's state, so they must depend on the whole name.
    keys = sources.hashes + hash_keys(suffixes) % _SECOND_HASH_RANGE * _FIRST_HASH_RANGE
    return keys.astype(np.float64)


def _repeat_rows(
    batch: ObservationBatch,
    model_settings: Mapping[str, _Paths],
    names_by_setting: Mapping[_Paths, SeriesNames],
) -> ObservationBatch:
    # The setting with the most fields comes first, so a rejection names the narrowest series.
    settings = sorted(set(model_settings.values()), key=lambda paths: (-len(paths), paths))
    row_count = len(batch.is_accepted)
    is_needed = np.zeros((row_count, len(settings)), np.bool_)
    for model, paths in model_settings.items():
        is_needed[:, settings.index(paths)] |= batch.models[model].is_accepted
    is_needed[:, 0] |= ~batch.is_accepted
    rows, setting_indices = np.divmod(np.flatnonzero(is_needed), len(settings))
    is_original = np.diff(rows, prepend=-1) != 0

    columns: dict[str, Any] = {
        name: member.take(rows, axis=-1)
        for name, member in batch._asdict().items()
        if isinstance(member, np.ndarray)
    }
    all_names = [names_by_setting[paths] for paths in settings]
    name_indices = setting_indices * row_count + rows
    columns["series_hashes"] = np.concatenate([each.hashes for each in all_names])[name_indices]
    columns["is_first_row"] = is_original & columns.get("is_first_row", True)
    columns["is_copy"] = ~is_original
    models = {}
    for model, (is_accepted, *counted_masks) in batch.models.items():
        has_setting = setting_indices == settings.index(model_settings[model])
        counts = [None if mask is None else mask[rows] & is_original for mask in counted_masks]
        models[model] = ModelRows._make([is_accepted[rows] & has_setting, *counts])
    # Every copy has the error, so that no instance rejects the message a second time.
    error_rows = np.flatnonzero(np.isin(rows, list(batch.row_errors)))
    errors = map(batch.row_errors.__getitem__, rows[error_rows].tolist())
    return batch._replace(
        messages=batch.messages.expand_to_rows(rows),
        series_names=binary_arrays.concatenate([e.names for e in all_names]).take(name_indices),
        models=models,
        row_errors=dict(zip(error_rows.tolist(), errors, strict=True)),
        **columns,
    )
