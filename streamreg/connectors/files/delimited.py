"""Splits CSV and other delimited text into cells, one batch of lines at a time.

A kernel splits rows whose quotes enclose whole fields. The csv module first rewrites the other rows
in that form.
"""

import csv
import io
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from streamreg.connectors.files.later_headers import HeaderFinder, TextRows
from streamreg.connectors.files.layout import SAMPLE_LINE_COUNT, create_csv_reader, detect_layout
from streamreg.connectors.files.request import CellBatch
from streamreg.connectors.files.row_shapes import SplitText, split_text
from streamreg.connectors.files.table_sections import TableSections
from streamreg.connectors.files.text_batches import MAX_CELL_LENGTH, TextBatchReader
from streamreg.core.errors import StreamregError
lazy from streamreg.connectors.files.headerless import detect_named_layout


class DelimitedTextReader:
    """Reads delimited tables, each by its own header. `expected_names` helps to identify those."""

    def __init__(
        self,
        stream: BinaryIO,
        file_name: str,
        encoding: str,
        expected_names: Collection[str],
        column_names: Sequence[str] = (),
        separator: str | None = None,
    ) -> None:
        self._file_name, self._text_reader = file_name, TextBatchReader(stream, file_name, encoding)
        batch_text = self._text_reader.read_batch()
        line_count = SAMPLE_LINE_COUNT + len(batch_text) - len(batch_text.lstrip("\n"))
        sample = list(itertools.islice(io.StringIO(batch_text), line_count))
        self.layout, self.names = (
            detect_named_layout(file_name, sample, expected_names, column_names, separator)
            if column_names
            else detect_layout(file_name, sample, expected_names, separator)
        )
        known_names = [*expected_names, *self.names, *self.layout.names]
        self._header_finder = HeaderFinder(file_name, self.layout, known_names)
        header_length = sum(map(len, sample[: self.layout.header_line_count]))
        self._first_batch_text = batch_text[header_length:]
        self._next_line_number = 1 + self.layout.header_line_count

    def iter_batches(self, column_indices: list[int]) -> Iterator[CellBatch]:
        """Yield the cells of `column_indices` in each batch."""
        batch_text = self._first_batch_text or self._text_reader.read_batch()
        while batch_text:
            text, line_count = self._split_batch(batch_text)
            is_filled = text.shapes.filled_field_counts > 0
            text = text if is_filled.all() else text.take(is_filled)
            line_numbers = np.int64(self._next_line_number) + text.shapes.line_indices
            self._next_line_number += line_count
            rows = TextRows(text, line_numbers, self._text_reader.lookahead_line)
            first_layout = self._header_finder.layout
            sections = TableSections(rows, first_layout, self._header_finder.find_headers(rows))
            columns = {
                index: sections.extract_column(self._file_name, self.names[index])
                for index in column_indices
            }
            yield CellBatch(columns, sections.line_numbers, sections.find_row_errors())
            batch_text = self._text_reader.read_batch()

    def _split_batch(self, batch_text: str) -> tuple[SplitText, int]:
        """Return the rows of the batch, with standard quoting, and its line count."""
        separator, result = self.layout.separator, None
        if separator != " " or '"' not in batch_text:
            content = batch_text.encode()
            if separator == " ":
                content = _collapse_spaces(content)
            result = split_text(content, separator, MAX_CELL_LENGTH)
        if not result:
            content = self._requote_rows(batch_text).encode()
            result = split_text(content, separator, len(content))
        assert result
        return result

    def _requote_rows(self, batch_text: str) -> str:
        """Rewrite rows with standard quoting, reading further lines to complete the last row."""
        separator, lines, line_index = self.layout.separator, list(io.StringIO(batch_text)), 0

        def iter_lines() -> Iterator[str]:
            nonlocal line_index
            while line_index < len(lines) or not self._text_reader.is_at_end:
                if line_index == len(lines):
                    lines.append(self._text_reader.read_line())
                line_index += 1
                yield lines[line_index - 1]

        reader, output = create_csv_reader(iter_lines(), separator), io.StringIO()
        writer = csv.writer(output, delimiter=separator, lineterminator="\n")
        try:
            while (start := line_index) < len(lines):
                if separator != " " and '"' not in lines[line_index]:
                    output.write(lines[line_index])
                    line_index += 1
                    continue
                writer.writerow(row := next(reader))
                if "\n" in "".join(row):  # A stray quote must not absorb the following rows.
                    list(create_csv_reader(lines[start:line_index], separator, strict=True))
        except csv.Error:
            raise StreamregError(
                f"{self._file_name}, line {self._next_line_number + start}: a quote is not closed, "
                f"or a cell is longer than the limit of {MAX_CELL_LENGTH:,} characters"
            ) from None
        return output.getvalue()


def _collapse_spaces(content: bytes) -> bytes:
    """Remove each space that follows another space or starts a line."""
    data = np.frombuffer(content, np.uint8)
    is_space = data == ord(" ")
    is_redundant = is_space & np.roll(is_space | (data == ord("\n")), 1)
    return bytes(data[~is_redundant].data)
