"""Decoded columns before validation: the output of every input format."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import msgspec
import numpy as np

from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray

_MAX_QUOTED_BYTES = 60


class ValueKind(IntEnum):
    """The type of a decoded value."""

    ABSENT = 0  # or null
    FLOAT = 1
    INTEGER = 2
    TEXT = 3
    BOOLEAN = 4
    OBJECT = 5
    ARRAY = 6
    TIMESTAMP = 7  # Unix nanoseconds; only in the column of the event time


class Column(NamedTuple):
    """The values of one field. `kinds` says which of the other arrays holds each row's value."""

    kinds: Bytes
    integers: Ints  # also holds the bits of a float, or the start of a text in text_data
    text_lengths: Ints
    text_data: Bytes

    @classmethod
    def create_absent(cls, row_count: int) -> Column:
        integers, lengths = np.zeros((2, row_count), np.int64)
        return cls(np.zeros(row_count, np.uint8), integers, lengths, np.zeros(0, np.uint8))

    def has_kind(self, kind: ValueKind) -> Mask:
        matches: Mask = self.kinds == kind.value
        return matches

    def take(self, row_indices: Ints | slice) -> Column:
        return Column(
            self.kinds[row_indices],
            self.integers[row_indices],
            self.text_lengths[row_indices],
            self.text_data,
        )

    def keep_rows(self, mask: Mask) -> Column:
        """Return a column in which the rows outside `mask` are ABSENT."""
        return self._replace(kinds=self.kinds * mask)

    def merge_where(self, mask: Mask, other: Column) -> Column:
        """Take the rows in `mask` from this column, and the rest from `other`.

        If both columns contain text, they must share one text buffer.
        """
        return Column(
            np.where(mask, self.kinds, other.kinds),
            np.where(mask, self.integers, other.integers),
            np.where(mask, self.text_lengths, other.text_lengths),
            max(self.text_data, other.text_data, key=len),
        )

    @property
    def floats(self) -> Floats:
        return self.integers.view(np.float64)

    @property
    def texts(self) -> BinaryArray:
        """The text values, with nulls in rows of other kinds."""
        lengths = np.where(self.has_kind(ValueKind.TEXT), self.text_lengths, -1)
        return BinaryArray(self.text_data, self.integers, lengths)

    def format_value(self, row_index: int) -> str:
        """Format the value at `row_index` for an error message."""
        match self.kinds.item(row_index):
            case ValueKind.FLOAT:
                return repr(float(self.floats[row_index]))
            case ValueKind.INTEGER:
                return str(self.integers[row_index])
            case ValueKind.TEXT:
                content = self.text_data[self.integers[row_index] :][: self.text_lengths[row_index]]
                text = content[:_MAX_QUOTED_BYTES].tobytes().decode(errors="replace")
                ellipsis = "..." if len(content) > _MAX_QUOTED_BYTES else ""
                return msgspec.json.encode(text + ellipsis).decode()
            case ValueKind.BOOLEAN:
                return "true" if self.integers[row_index] else "false"
            case ValueKind.OBJECT | ValueKind.ARRAY:
                return "an array or object"
            case ValueKind.TIMESTAMP:
                return f"{self.integers[row_index].astype('datetime64[ns]')}Z"
        return "null"


class OversizedMessageDetail(str):
    """The error text of a message that was not decoded because it exceeds the size limit."""


class DecodedBatch(NamedTuple):
    """Columns with at least one row for each message. `errors` is keyed by row index."""

    columns: Mapping[str, Column]
    errors: Mapping[int, str]
    message_indices: Ints | None = (
        None  # each row's message index; None if rows and messages are 1:1
    )
    is_ignored: Mask | None = None  # rows that are not observations, such as an empty array

    def with_message_errors(self, errors_by_message: Mapping[int, str]) -> DecodedBatch:
        """Return a copy with each error on its message's first row, replacing any error there."""
        row_indices = list(errors_by_message)
        if self.message_indices is not None:
            row_indices = np.searchsorted(self.message_indices, row_indices).tolist()
        errors = dict(zip(row_indices, errors_by_message.values(), strict=True))
        return self._replace(errors={**self.errors, **errors})


def build_number_column(numbers: Floats | Ints) -> Column:
    """Wrap a float64 or int64 array without copying it."""
    kind = ValueKind.FLOAT if numbers.dtype == np.float64 else ValueKind.INTEGER
    column = Column.create_absent(len(numbers))
    return column._replace(kinds=column.kinds + np.uint8(kind), integers=numbers.view(np.int64))


def build_text_column(texts: BinaryArray) -> Column:
    """Wrap `texts` without copying them. Nulls are ABSENT."""
    kinds = np.where(texts.lengths < 0, ValueKind.ABSENT.value, ValueKind.TEXT.value).astype(
        np.uint8
    )
    return Column(kinds, texts.starts, texts.lengths, texts.data)


def overlay_columns(row_count: int, layers: Sequence[tuple[Ints, Column]]) -> Column:
    """Write each column of `layers` at its ascending, distinct row indices, except where ABSENT.

    The columns need not share a text buffer.
    """
    layers = [(rows, column) for rows, column in layers if column.kinds.any()]
    if layers and len(layers[-1][0]) == row_count and layers[-1][1].kinds.all():
        return layers[-1][1]
    result = Column.create_absent(row_count)
    buffers: list[Bytes] = []
    offsets_by_buffer_id: dict[int, int] = {}
    for rows, column in layers:
        if (is_text := column.has_kind(ValueKind.TEXT)).any():
            if id(column.text_data) not in offsets_by_buffer_id:
                offsets_by_buffer_id[id(column.text_data)] = sum(map(len, buffers))
                buffers.append(column.text_data)
            offset = offsets_by_buffer_id[id(column.text_data)]
            column = column._replace(integers=column.integers + offset * is_text)
        has_value = column.kinds != ValueKind.ABSENT.value
        target_rows = rows[has_value]
        result.kinds[target_rows] = column.kinds[has_value]
        result.integers[target_rows] = column.integers[has_value]
        result.text_lengths[target_rows] = column.text_lengths[has_value]
    text_data = buffers[0] if len(buffers) == 1 else np.concatenate([result.text_data, *buffers])
    return result._replace(text_data=text_data)
