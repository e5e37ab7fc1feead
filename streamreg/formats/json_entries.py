"""The selected values of JSON messages, as both the templates and the JSON library give them."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Bytes, Ints
from streamreg.core.columns import Column, DecodedBatch, ValueKind
from streamreg.formats.json_paths import KeyTree

NO_ARRAY, ARRAY_ELEMENT = -1, -2


class JsonEntries(NamedTuple):
    """An entry for each message, followed by one for each row of its array.

    The first three arrays are those of `Column`, with the shape (columns, entries).
    """

    kinds: Bytes
    integers: Ints
    text_lengths: Ints
    array_lengths: Ints  # NO_ARRAY for a message without an array, and ARRAY_ELEMENT for a row
    text_data: Bytes

    @classmethod
    def allocate(cls, column_count: int, entry_count: int, text_data: Bytes) -> JsonEntries:
        """Return entries whose values are all ABSENT."""
        integers, text_lengths = np.empty((2, column_count, entry_count), np.int64)
        kinds = np.zeros((column_count, entry_count), np.uint8)
        return cls(kinds, integers, text_lengths, np.empty(entry_count, np.int64), text_data)

    def list_arrays(self) -> list[NDArray[Any]]:
        """Return the arrays whose last axis is the entry."""
        return [self.kinds, self.integers, self.text_lengths, self.array_lengths]


def fill_in_messages(entries: JsonEntries, indices: Ints, other: JsonEntries) -> JsonEntries:
    """Replace the empty entries of the messages at `indices` with those of `other`.

    Both arguments are overwritten.
    """
    other.integers[other.kinds == ValueKind.TEXT.value] += len(entries.text_data)
    targets = np.flatnonzero(entries.array_lengths != ARRAY_ELEMENT)[indices]
    is_row = other.array_lengths == ARRAY_ELEMENT
    row_targets = targets[(~is_row).cumsum()[is_row] - 1] + 1
    arrays = []
    for array, source in zip(entries.list_arrays(), other.list_arrays(), strict=True):
        array[..., targets] = source[..., ~is_row]
        arrays.append(
            np.insert(array, row_targets, source[..., is_row], axis=-1) if is_row.any() else array
        )
    return JsonEntries._make([*arrays, np.concatenate([entries.text_data, other.text_data])])


def build_batch(entries: JsonEntries, tree: KeyTree, errors: dict[int, str]) -> DecodedBatch:
    """Return a column for each path of `tree`. `errors` is keyed by message index."""
    columns = [Column(*parts, entries.text_data) for parts in zip(*entries[:3], strict=True)]
    columns_by_path = {
        path: functools.reduce(_merge_columns, [columns[index] for index in indices])
        for path, indices in tree.column_indices_by_path.items()
    }
    decoded, array_lengths = DecodedBatch(columns_by_path, errors), entries.array_lengths
    return decoded if (array_lengths == NO_ARRAY).all() else _expand_arrays(decoded, array_lengths)


def _merge_columns(column: Column, preferred: Column) -> Column:
    return column.merge_where(preferred.has_kind(ValueKind.ABSENT), preferred)


def _expand_arrays(decoded: DecodedBatch, array_lengths: Ints) -> DecodedBatch:
    """Replace each message with the rows of its array, which inherit the fields that they lack."""
    is_message = array_lengths != ARRAY_ELEMENT
    rows = np.flatnonzero(array_lengths <= 0)
    message_indices = is_message.cumsum()[rows] - 1
    parent_rows = np.flatnonzero(is_message)[message_indices]
    # Two paths may share a column, which must be changed only once.
    for column in {id(column): column for column in decoded.columns.values()}.values():
        source_rows = np.where(column.has_kind(ValueKind.ABSENT)[rows], parent_rows, rows)
        for array in column[:3]:  # In place, since a copy of every column would double the memory.
            array[: len(rows)] = array[source_rows]
    columns = {path: column.take(slice(len(rows))) for path, column in decoded.columns.items()}
    error_rows = np.searchsorted(message_indices, list(decoded.errors)).tolist()
    errors = dict(zip(error_rows, decoded.errors.values(), strict=True))
    return DecodedBatch(columns, errors, message_indices, is_ignored=array_lengths[rows] == 0)
