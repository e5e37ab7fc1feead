"""Finds the headers of further tables in a file, such as one made by concatenating exports."""

import functools
import io
import re
from collections.abc import Collection
from itertools import zip_longest
from typing import NoReturn

import numpy as np
lazy import polars as pl

from streamreg.connectors.files.layout import (
    PUNCTUATION_SEPARATORS,
    TableLayout,
    count_filled_fields,
    create_csv_reader,
    is_number_or_date,
    normalize_name,
)
from streamreg.connectors.files.row_shapes import SplitText
from streamreg.connectors.files.text_batches import MAX_CELL_LENGTH
from streamreg.core.arrays import Ints
from streamreg.core.errors import StreamregError
from streamreg.formats.string_series import to_string_series

# What loggers and spreadsheets write in place of a reading.
_PLACEHOLDER_PATTERN = r"n/?a|nan|null|none|[+-]?inf(?:inity)?|err(?:or)?\d*|#\S*|[-?*_.]+"
_PLACEHOLDER_REGEX = re.compile(_PLACEHOLDER_PATTERN)
_MAX_SEARCHED_NAME_COUNT = 200
_MAX_UNFILTERED_ROW_COUNT = 50  # Below this, compiling the patterns costs more than it saves.
_LABEL_SAMPLE_ROW_COUNT = 1000


class TextRows:
    """The non-empty rows of a batch."""

    def __init__(self, text: SplitText, line_numbers: Ints, next_line: str) -> None:
        self.text, self.shapes, self.line_numbers = text, text.shapes, line_numbers
        self.next_line = next_line  # the line after the batch; empty at the end of the file

    @functools.cached_property
    def data_rows(self) -> Ints:
        """The rows that have a field which starts like a number or a date."""
        return np.flatnonzero(self.shapes.number_field_counts)

    def get_text(self, row: int) -> str:
        """Return the text of `row`, or `next_line` for the row after the last."""
        if row == len(self.line_numbers):
            return self.next_line
        first_field, field_starts = self.shapes.first_fields.item(row), self.text.field_starts
        end = field_starts.item(first_field + self.shapes.field_counts.item(row)) - 1
        return self.text.data[field_starts.item(first_field) : end].tobytes().decode()


class HeaderFinder:
    """Follows the headers of one file, batch by batch. `layout` is that of the latest one."""

    def __init__(self, file_name: str, layout: TableLayout, known_names: Collection[str]) -> None:
        self._file_name, self.layout = file_name, layout
        self._known_names = dict.fromkeys(filter(None, map(normalize_name, known_names)))
        self._has_numeric_names = any(map(is_number_or_date, layout.names))
        self._has_data_rows = False  # since the latest header
        self._labels: set[str] = set()  # of the current batch
        self._parse_header = functools.lru_cache(256)(self._parse_header_uncached)

    def find_headers(self, rows: TextRows) -> dict[int, TableLayout]:
        """Return the layout of each header in the next batch, by row.

        Raises StreamregError for a row that appears to be a header, but cannot be read as one.
        """
        headers: dict[int, TableLayout] = {}
        unknown_header_row, checked_row_count = None, 0
        self._labels = set()
        number_counts = rows.shapes.number_field_counts
        for row in [*self._select_candidates(rows).tolist(), len(number_counts)]:
            if number_counts[checked_row_count:row].any():
                if unknown_header_row is not None:
                    break
                self._has_data_rows = True
            checked_row_count = row
            if row == len(number_counts):
                break
            names = self._parse_header(rows.get_text(row))
            if names and (self._has_data_rows or not self._is_subheading(names)):
                self.layout = headers[row] = self._build_layout(names, rows, row)
                unknown_header_row, checked_row_count = None, row + 1
                self._has_data_rows = False
            elif self._has_data_rows and unknown_header_row is None:
                self._require_separate_header(rows, row)
                unknown_header_row = row if self._is_unknown_header(rows, row) else None
        if unknown_header_row is not None:
            self._reject_header(rows, unknown_header_row, "with other column names")
        return headers

    def _select_candidates(self, rows: TextRows) -> Ints:
        """Return a superset of the headers that omits nearly all data rows, even invalid ones."""
        text_counts, has_no_number = (
            rows.shapes.text_field_counts,
            rows.shapes.number_field_counts == 0,
        )
        has_extra_text = text_counts > np.append(text_counts[1:], np.int32(0))
        candidates = np.flatnonzero((has_no_number & (text_counts > 0)) | has_extra_text)
        if len(candidates) <= _MAX_UNFILTERED_ROW_COUNT:
            return candidates
        texts = to_string_series(rows.text.get_rows(candidates))
        names = list(self._known_names)[:_MAX_SEARCHED_NAME_COUNT]
        has_name = texts.str.contains(_build_cell_pattern("|".join(map(pl.escape_regex, names))))
        has_placeholder = texts.str.contains(_build_cell_pattern(_PLACEHOLDER_PATTERN))
        has_only_words = (has_no_number & (text_counts > 1))[
            candidates
        ] & ~has_placeholder.to_numpy()
        return candidates.compress(has_name.to_numpy() | has_only_words)

    def _parse_header_uncached(self, text: str) -> list[str] | None:
        """Return the names in `text` if it has two known ones, or is the only column's header."""
        cells = _split_cells(text, self.layout.separator)
        names = set(filter(None, map(normalize_name, cells)))
        new_names = names - self._known_names.keys()
        if text.startswith("# ") and new_names - {"#"}:
            return None  # a comment that mentions some columns
        if len(names) - len(new_names) < min(2, len(self._known_names)) or any(
            _PLACEHOLDER_REGEX.fullmatch(name)
            or (is_number_or_date(name) and not self._has_numeric_names)
            for name in new_names
        ):
            return None
        return cells

    def _is_subheading(self, names: list[str]) -> bool:
        """Return whether `names` only annotates the header above it, as a row of units does."""
        return names != self.layout.names and all(
            name not in self._known_names or name == normalize_name(above)
            for name, above in zip_longest(
                map(normalize_name, names), self.layout.names, fillvalue=""
            )
        )

    def _build_layout(self, names: list[str], rows: TextRows, row: int) -> TableLayout:
        separator = self.layout.separator
        next_cells = _split_cells(rows.get_text(row + 1), separator)
        next_count = len(next_cells)
        # A header may lack a field for row names, or have one for its "#".
        if (
            self.layout.names[:1] == [""]
            and names[0]
            and count_filled_fields(next_cells) == len(names) + 1
        ):
            names = ["", *names]
        elif names[0] == "#" and separator == " " and next_count == len(names) - 1:
            names = names[1:]
        if names == self.layout.names:
            return self.layout
        # Writers differ on whether a row ends with a separator.
        field_count = max(next_count, count_filled_fields(names))
        return TableLayout(separator, names, rows.line_numbers.item(row), field_count)

    def _require_separate_header(self, rows: TextRows, row: int) -> None:
        """Raise StreamregError if `row` is a header with another separator, or ends in a header."""
        text, next_text = rows.get_text(row), rows.get_text(row + 1)
        for separator in PUNCTUATION_SEPARATORS.replace(self.layout.separator, ""):
            if separator in text and separator in next_text:
                cells = _split_cells(text, separator)
                if self._count_known_names(cells) > 1:
                    self._reject_header(rows, row, f"with the separator {separator!r}")
        # The last row of a file with no final line break is joined to the next file's header.
        names, separator = self.layout.names, self.layout.separator
        if rows.shapes.field_counts.item(row) > len(names):
            extra_cells = _split_cells(text, separator)[len(names) :]
            if (
                self._count_known_names(extra_cells)
                and extra_cells != names[1:]
                and len(_split_cells(next_text, separator)) == len(extra_cells) + 1
            ):
                self._reject_header(rows, row, "on the same line as a row")

    def _is_unknown_header(self, rows: TextRows, row: int) -> bool:
        """Return whether `row` has a distinct word above each field of the next data row."""
        separator = self.layout.separator
        cells = _split_cells(rows.get_text(row), separator)
        names = list(filter(None, map(normalize_name, cells)))
        if (
            not 2 <= len(names) == len(set(names))
            or any(is_number_or_date(name) or _PLACEHOLDER_REGEX.fullmatch(name) for name in names)
            or any(cell.startswith("#") for cell in cells)
        ):
            return False
        data_rows = rows.data_rows
        position = data_rows.searchsorted(row, side="right")
        next_row = data_rows.item(position) if position < len(data_rows) else len(rows.line_numbers)
        next_cells = _split_cells(rows.get_text(next_row), separator)
        if count_filled_fields(cells) > len(next_cells) or count_filled_fields(next_cells) > len(
            cells
        ):
            return False
        replacements = [
            name for name, below in zip(cells, next_cells, strict=False) if is_number_or_date(below)
        ]
        if sum(map(bool, replacements)) < max(len(replacements) - (not cells[0]), 1):
            return False
        if self._count_known_names(cells):
            return True
        if not self._labels:
            sample = data_rows[:: len(data_rows) // _LABEL_SAMPLE_ROW_COUNT + 1].tolist()
            self._labels = {
                cell for each in sample for cell in _split_cells(rows.get_text(each), separator)
            }
        # A row that has the series name of other rows is one of them, with invalid readings.
        return len(replacements) > 1 and not any(
            cell in self._labels or cell in next_cells for cell in cells if cell
        )

    def _count_known_names(self, cells: list[str]) -> int:
        return sum(normalize_name(cell) in self._known_names for cell in cells)

    def _reject_header(self, rows: TextRows, row: int, difference: str) -> NoReturn:
        raise StreamregError(
            f"{self._file_name}, line {rows.line_numbers[row]}: {rows.get_text(row)[:80]!r} "
            f"appears to be the header of another table, {difference}; "
            "split the file there, or delete the line if it is not a header"
        )


def _split_cells(text: str, separator: str) -> list[str]:
    if '"' in text and len(text) <= MAX_CELL_LENGTH:
        cells = next(create_csv_reader(io.StringIO(text), separator))
    else:
        cells = text.split(None if separator == " " else separator)
    return [cell.strip() for cell in cells]


def _build_cell_pattern(content_pattern: str) -> str:
    boundary = f'[{PUNCTUATION_SEPARATORS}" #]'
    return f"(?i)(?:^|{boundary})(?:{content_pattern})(?:$|{boundary})"
