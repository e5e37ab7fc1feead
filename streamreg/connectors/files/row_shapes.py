"""Finds the rows and fields of delimited text whose quotes enclose whole fields."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from streamreg.connectors.files.byte_masks import BLOCK_BYTES, count_bits, match_block
from streamreg.core.arrays import Bytes, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, read_byte
from streamreg.core.jit import helper, kernel

_LINE_FEED, _QUOTE, _SPACE = b'\n" '
_MIN_NUMBER_BYTE, _MAX_NUMBER_BYTE = b"(9"  # The range has the digits, signs and decimal marks.

type Int32s = NDArray[np.int32]


class RowShapes(NamedTuple):
    """The field counts and position of each row in a batch."""

    field_counts: Int32s
    filled_field_counts: Int32s  # excluding trailing empty fields
    number_field_counts: Int32s  # of the fields that start like a number or a date
    text_field_counts: Int32s  # of the other non-empty fields
    line_indices: Int32s  # of each row's first line
    first_fields: Int32s  # indices into `SplitText.field_starts`

    def take(self, rows: Mask | slice) -> RowShapes:
        return RowShapes._make(column[rows] for column in self)


class SplitText(NamedTuple):
    """A batch of delimited text, with the positions of its fields."""

    data: Bytes  # with BLOCK_BYTES zeros after the text, so that kernels can read ahead
    field_starts: Int32s  # in bytes; a field ends one byte before the next entry
    shapes: RowShapes

    def take(self, rows: Mask | slice) -> SplitText:
        return self._replace(shapes=self.shapes.take(rows))

    def get_rows(self, rows: Ints) -> BinaryArray:
        """Return the text of each of `rows`, without its line feed."""
        first_fields = self.shapes.first_fields[rows]
        starts = self.field_starts[first_fields].astype(np.int64)
        ends = self.field_starts[first_fields + self.shapes.field_counts[rows]] - 1
        return BinaryArray(self.data, starts, ends - starts)

    def get_cells(self, field_indices: Ints, layout_indices: Ints) -> tuple[BinaryArray, bool]:
        """Return field `field_indices[layout_indices[i]]` of each row i, and if any has quotes.

        Enclosing quotes and spaces are removed, and a quote inside a cell stays doubled. A field
        that is empty, or whose index is not in the row, is null.
        """
        cells = BinaryArray(self.data, *np.empty((2, len(layout_indices)), np.int64))
        return cells, _locate_cells(self, field_indices, layout_indices, cells)


def split_text(content: bytes, separator: str, max_cell_bytes: int) -> tuple[SplitText, int] | None:
    """Return the rows and the line count of `content`, which must end in a line feed.

    Returns None if a quote does not enclose a whole field, or if a quoted field has a line break
    after `max_cell_bytes`.
    """
    bitmap = np.empty(-(-len(content) // BLOCK_BYTES), np.int64)
    data = np.empty(len(content) + BLOCK_BYTES, np.uint8)
    data[: len(content)], data[len(content) :] = np.frombuffer(content, np.uint8), 0
    line_count, special_count = _mark_special_bytes(data, ord(separator), bitmap)
    shapes = RowShapes(*np.empty((len(RowShapes._fields), line_count), np.int32))
    text = SplitText(data, np.empty(special_count + 1, np.int32), shapes)
    row_count = _scan_rows(text, bitmap, ord(separator), max_cell_bytes)
    return (text.take(slice(row_count)), line_count) if row_count else None


@kernel
def _mark_special_bytes(data: Bytes, separator: int, bitmap: Ints) -> tuple[int, int]:
    """Set a bit for each line feed, separator or quote. Return the line count and the bit count."""
    line_count, special_count = 0, 0
    for index in range(len(bitmap)):
        start = BLOCK_BYTES * index
        line_feeds = match_block(data, start, _LINE_FEED)
        others = match_block(data, start, separator) | match_block(data, start, _QUOTE)
        bitmap[index] = line_feeds | others
        line_count += count_bits(line_feeds)
        special_count += count_bits(line_feeds | others)
    return line_count, special_count


@kernel
def _scan_rows(text: SplitText, bitmap: Ints, separator: int, max_cell_bytes: int) -> int:
    """Fill `text` and return the row count, or 0 if the quoting is irregular."""
    data, field_starts, shapes = text
    row, line, first_line, field, first_field = 0, 0, 0, 0, 0
    in_quotes, row_start, field_start = False, 0, 0
    number_count, text_count = 0, 0
    field_starts[0] = 0
    for block_index, bits in enumerate(bitmap):
        while bits:
            position = BLOCK_BYTES * block_index + trailing_zeros(bits)
            bits &= bits - 1
            byte = read_byte(data, position)
            if byte == _QUOTE:
                if in_quotes or position > 0:
                    adjacent_byte = read_byte(data, position + 1 if in_quotes else position - 1)
                    if adjacent_byte not in (separator, _LINE_FEED, _QUOTE):
                        return 0
                in_quotes = not in_quotes
            elif in_quotes:
                if byte == _LINE_FEED:
                    if position - field_start > max_cell_bytes:
                        return 0
                    line += 1
            else:
                is_number, is_text = _classify_field(data, field_start, position)
                number_count, text_count = number_count + is_number, text_count + is_text
                field, field_start = field + 1, position + 1
                field_starts[np.uint64(field)] = field_start
                if byte == _LINE_FEED:
                    index, filled_count = np.uint64(row), field - first_field
                    if not (is_number or is_text):
                        filled_count -= _count_trailing_empty_fields(
                            data, row_start, position, separator
                        )
                    shapes.field_counts[index] = field - first_field
                    shapes.filled_field_counts[index] = filled_count
                    shapes.number_field_counts[index] = number_count
                    shapes.text_field_counts[index] = text_count
                    shapes.line_indices[index] = first_line
                    shapes.first_fields[index] = first_field
                    number_count, text_count, first_field, row_start = 0, 0, field, field_start
                    row, line, first_line = row + 1, line + 1, line + 1
    return 0 if in_quotes else row


@kernel
def _locate_cells(
    text: SplitText, field_indices: Ints, layout_indices: Ints, cells: BinaryArray
) -> bool:
    data, field_starts, shapes = text
    has_quotes = False
    for row in range(len(layout_indices)):
        field_index = field_indices[np.uint64(layout_indices[row])]
        start, end = 0, 0
        if 0 <= field_index < shapes.field_counts[row]:
            field = shapes.first_fields[row] + field_index
            start = np.int64(field_starts[np.uint64(field)])  # type: ignore[assignment]
            end = field_starts[np.uint64(field + 1)] - 1
        if start == end:
            cells.starts[row], cells.lengths[row] = 0, -1
            continue
        if read_byte(data, start) == _QUOTE:
            start, end = start + 1, end - 1
            for position in range(start, end):
                has_quotes |= read_byte(data, position) == _QUOTE
        while start < end and read_byte(data, start) == _SPACE:
            start += 1
        while start < end and read_byte(data, end - 1) == _SPACE:
            end -= 1
        cells.starts[row], cells.lengths[row] = start, end - start
    return has_quotes


@helper
def _classify_field(data: Bytes, start: int, end: int) -> tuple[bool, bool]:
    """Return whether the field starts like a number, and whether it starts with other text."""
    for position in range(start, end):
        byte = read_byte(data, position)
        if byte != _QUOTE and byte != _SPACE:
            is_number = _MIN_NUMBER_BYTE <= byte <= _MAX_NUMBER_BYTE
            return is_number, not is_number
    return False, False


@helper
def _count_trailing_empty_fields(data: Bytes, start: int, end: int, separator: int) -> int:
    empty_count, in_quotes = 0, False
    for position in range(end - 1, start - 1, -1):
        if data[position] == _QUOTE:
            in_quotes = not in_quotes
        elif data[position] == separator and not in_quotes:
            empty_count += 1
        elif data[position] != _SPACE:
            return empty_count
    return empty_count + 1
