"""Rejects a reading whose unit differs from the first that its series gave for that field."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints
from streamreg.core.jit import kernel
from streamreg.formats.unit_codes import NO_UNIT, format_unit
from streamreg.pipeline.merged_batch import MergedBatch
from streamreg.pipeline.observations import PartitionSlice
from streamreg.reporting.rejections import RejectionReason
from streamreg.stats.moments import NO_SERIES_INDEX

_UNCHANGED = -1


class UnitState(NamedTuple):
    unit_codes: Ints  # (series, the model's fields)


class UnitFilter:
    """The units of one model's fields, for each series."""

    def __init__(self, field_names: Sequence[str], field_indices: Sequence[int]) -> None:
        self._field_names, self._field_indices = field_names, list(field_indices)
        self.series_state = UnitState(np.zeros((0, len(field_names)), np.int64))

    def find_changes(self, series_indices: Ints, unit_codes: Ints) -> dict[int, str]:
        """Record the units that are new, and describe each row that has a different one."""
        unit_codes, stored_codes = unit_codes[self._field_indices], self.series_state.unit_codes
        changed_fields = np.full(len(series_indices), _UNCHANGED)
        _compare_units(stored_codes, series_indices, unit_codes, changed_fields)
        rows = np.flatnonzero(changed_fields != _UNCHANGED)
        fields = changed_fields[rows]
        changes = [fields, unit_codes[fields, rows], stored_codes[series_indices[rows], fields]]
        distinct_changes, change_indices = np.unique(changes, axis=1, return_inverse=True)
        details = [
            f"{self._field_names[field]} is in {format_unit(code)}, "
            f"but earlier readings of its series are in {format_unit(stored_code)}"
            for field, code, stored_code in distinct_changes.T.tolist()
        ]
        return dict(zip(rows.tolist(), map(details.__getitem__, change_indices), strict=True))


def reject_unit_changes(merged: MergedBatch, filters: Mapping[str, UnitFilter]) -> MergedBatch:
    """Return `merged` with each model's rows in a changed unit rejected, by that model only."""
    if not filters or (unit_codes := merged.gather_unit_codes()) is None:
        return merged
    details_by_slice: dict[int, dict[int, str]] = {id(each): {} for each in merged.slices}
    for model, unit_filter in filters.items():
        details = unit_filter.find_changes(merged.gather_series_indices(model), unit_codes)
        rows, texts = np.fromiter(details, np.int64, len(details)), list(details.values())
        for partition_slice, indices, batch_rows in merged.group_by_slice(rows):
            partition_slice.batch.models[model].is_accepted[batch_rows] = False
            for index, row in zip(indices.tolist(), batch_rows.tolist(), strict=True):
                details_by_slice[id(partition_slice)].setdefault(row, texts[index])
    return merged._replace(
        slices=[_add_errors(each, details_by_slice[id(each)]) for each in merged.slices]
    )


def _add_errors(partition_slice: PartitionSlice, details: Mapping[int, str]) -> PartitionSlice:
    """Add an error for the first of the rows in `details` of each message."""
    if not details:
        return partition_slice
    batch, rows = partition_slice.batch, np.array(sorted(details))
    # A null message is one that the instance that forwarded it has already rejected.
    rows = rows[batch.messages.values.lengths[rows] >= 0]
    rows = rows[np.unique(batch.messages.offsets[rows], return_index=True)[1]]
    errors = {row: (RejectionReason.UNIT_CHANGE, details[row]) for row in rows.tolist()}
    row_errors = dict(sorted((errors | dict(batch.row_errors)).items()))
    return partition_slice._replace(batch=batch._replace(row_errors=row_errors))


@kernel
def _compare_units(
    stored_codes: Ints, series_indices: Ints, unit_codes: Ints, changed_fields: Ints
) -> None:
    """Set a changed field for each row that has one. The other rows' units are stored."""
    for row, series in enumerate(series_indices):
        if series == NO_SERIES_INDEX:
            continue
        for field in range(len(unit_codes)):
            code, stored_code = unit_codes[field, row], stored_codes[series, field]
            if code != NO_UNIT and stored_code not in (NO_UNIT, code):
                changed_fields[row] = field
        for field in range(len(unit_codes)):
            if changed_fields[row] == _UNCHANGED and unit_codes[field, row] != NO_UNIT:
                stored_codes[series, field] = unit_codes[field, row]
