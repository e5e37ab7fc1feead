"""The `input.where` filter, and the pivot of long-format readings to one column per field."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints, Mask
from streamreg.core.columns import Column, ValueKind
from streamreg.formats import float32, values
from streamreg.pipeline.validation_spec import LongFormatSpec, RowCondition

NO_FIELD_INDEX = -1


def match_conditions(
    conditions: Sequence[RowCondition], columns: Mapping[str, Column], row_count: int
) -> Mask:
    """Return the mask of the rows that satisfy every condition."""
    is_match = np.ones(row_count, np.bool_)
    for path, allowed_values, allows_any_value in conditions:
        column = columns[path]
        masks = [_match_value(column, value) for value in allowed_values]
        if allows_any_value:
            masks.append(~column.has_kind(ValueKind.ABSENT))
        is_match &= np.any(masks, axis=0)
    return is_match


def split_readings(
    spec: LongFormatSpec, columns: Mapping[str, Column], field_paths: Mapping[str, str]
) -> tuple[dict[str, Column], Ints]:
    """Return a sparse column for each field, and each row's field index or `NO_FIELD_INDEX`."""
    names, readings = values.to_labels(columns[spec.name_path]), columns[spec.value_path]
    field_columns, field_indices = {}, np.full(names.size, NO_FIELD_INDEX)
    for field_index, (field, path) in enumerate(field_paths.items()):
        has_name = binary_arrays.match_string(names, path.encode())
        field_columns[field], field_indices[has_name] = readings.keep_rows(has_name), field_index
    return field_columns, field_indices


def pivot_readings(
    field_columns: Mapping[str, Column], field_indices: Ints, keys: Sequence[Ints]
) -> tuple[dict[str, Column], Mask]:
    """Move the readings with equal `keys` into the last of their rows.

    If a field repeats within a key, the first occurrences of all fields form one row, the second
    occurrences the next, and so on. Returns the new columns and the mask of the emptied rows.
    """
    rows = np.flatnonzero(field_indices != NO_FIELD_INDEX)
    keys = [key[rows] for key in keys]
    order, is_group_start = _sort_into_groups([field_indices[rows], *keys])
    positions, occurrences = np.arange(len(rows)), np.empty(len(rows), np.int64)
    occurrences[order] = positions - np.maximum.accumulate(positions * is_group_start)
    order, is_group_start = _sort_into_groups([occurrences, *keys])
    source_rows, group_indices = rows[order], is_group_start.cumsum() - 1
    target_rows = source_rows[np.roll(is_group_start, -1)][group_indices]
    pivoted = {}
    for field, column in field_columns.items():
        has_field = ~column.has_kind(ValueKind.ABSENT)[source_rows]
        take_indices = np.arange(len(field_indices))
        take_indices[target_rows[has_field]] = source_rows[has_field]
        pivoted[field] = column.take(take_indices)
    is_emptied = np.zeros(len(field_indices), np.bool_)
    is_emptied[source_rows] = source_rows != target_rows
    return pivoted, is_emptied


def _sort_into_groups(keys: list[Ints]) -> tuple[Ints, Mask]:
    """Return the stable sort order by `keys`, and the mask of the positions that start a group."""
    order = np.lexsort(keys)
    is_group_start = np.ones(len(order), np.bool_)
    is_group_start[1:] = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return order, is_group_start


def _match_value(column: Column, value: bool | float | str | None) -> Mask:
    if value is None:
        return column.has_kind(ValueKind.ABSENT)
    if isinstance(value, bool):
        is_text_match = binary_arrays.match_string(column.texts, str(value).lower().encode())
        return is_text_match | (
            column.has_kind(ValueKind.BOOLEAN) & np.equal(column.integers, value)
        )
    if isinstance(value, str):
        return binary_arrays.match_string(values.to_labels(column), value.encode())
    if not float(value).is_integer():  # An integer is an identifier, and its neighbours differ.
        return float32.match_numbers(values.to_floats(column), [value])
    is_match: Mask = values.to_floats(column) == value
    return is_match
