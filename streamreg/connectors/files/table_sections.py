"""Assigns each row of a batch to the header above it, and checks the row against that header."""

import re
from collections.abc import Mapping

import numpy as np

from streamreg.connectors.files.later_headers import TextRows
from streamreg.connectors.files.layout import TableLayout, find_column, match_columns
from streamreg.connectors.files.request import Cells
from streamreg.formats.string_series import to_string_series

_NO_FIELD_INDEX = -1
_TOTALS_PATTERN = r"(?:grand |sub)?totals?|sum|summe|gesamt"


class TableSections:
    """The data rows of a batch. `first_layout` applies to the rows above all of `headers`."""

    def __init__(
        self, rows: TextRows, first_layout: TableLayout, headers: Mapping[int, TableLayout]
    ) -> None:
        self._rows, row_count = rows, len(rows.line_numbers)
        self._is_data_row = np.ones(row_count, np.bool_)
        self._last_rows = [row_count - 1] if row_count and not rows.next_line else []
        for row in headers:
            # Comments above a header, such as InfluxDB's annotations, are part of it.
            start = row
            while start and rows.get_text(start - 1).startswith("#"):
                start -= 1
            self._is_data_row[start : row + 1] = False
            self._last_rows += [start - 1] if start else []
        selection = self._is_data_row if headers else slice(None)
        self._text, self.line_numbers = rows.text.take(selection), rows.line_numbers[selection]

        self._layouts, indices_by_key, section_indices = list[TableLayout](), {}, []
        for layout in (first_layout, *headers.values()):
            key = (*layout.names, layout.typical_field_count)
            if key not in indices_by_key:
                indices_by_key[key] = len(self._layouts)
                self._layouts.append(layout)
            section_indices.append(indices_by_key[key])
        section_sizes = np.diff([0, *headers, row_count])
        self._layout_indices = np.repeat(section_indices, section_sizes)[selection]

    def extract_column(self, file_name: str, name: str) -> Cells:
        """Return the cells of the column `name`, whose position depends on each row's header."""
        field_indices = np.array([_find_field(file_name, each, name) for each in self._layouts])
        cells, has_quotes = self._text.get_cells(field_indices, self._layout_indices)
        if has_quotes:
            return to_string_series(cells).str.replace_all('""', '"', literal=True)
        return cells

    def find_row_errors(self) -> dict[int, str]:
        """Return an error, by index among the data rows, for each that is no observation."""
        return self._find_field_count_errors() | self._find_totals_rows()

    def _find_field_count_errors(self) -> dict[int, str]:
        shapes = self._text.shapes
        counts = np.array(
            [
                (
                    len(each.names),
                    each.named_field_count,
                    each.typical_field_count,
                    each.min_field_count,
                )
                for each in self._layouts
            ]
        )
        field_counts = shapes.field_counts
        expected_counts = counts[self._layout_indices if len(counts) > 1 else 0, 0]
        rows = np.flatnonzero(field_counts != expected_counts)
        _, named_counts, typical_counts, min_counts = counts[self._layout_indices[rows]].T
        field_counts = field_counts[rows]
        # Writers differ on whether a row ends with a separator.
        is_invalid = (field_counts > named_counts) & (field_counts != typical_counts)
        is_invalid |= field_counts < min_counts
        is_invalid |= shapes.filled_field_counts[rows] > named_counts
        columns = (each[is_invalid].tolist() for each in (rows, named_counts, field_counts))
        return {
            row: f"the header has {named_count} fields, and this row {count}"
            for row, named_count, count in zip(*columns, strict=True)
        }

    def _find_totals_rows(self) -> dict[int, str]:
        """Find the totals that end tables. A label that also heads other rows is a series name."""
        separator = re.escape(self._layouts[0].separator)
        label_pattern = re.compile(
            rf'^[{separator}" ]*({_TOTALS_PATTERN}):?"? *(?:{separator}|$)', re.I | re.M
        )
        labels = {
            self._rows.line_numbers[row]: match[1]
            for row in self._last_rows
            if self._is_data_row[row] and (match := label_pattern.match(self._rows.get_text(row)))
        }
        if not labels or len(label_pattern.findall(str(self._text.data, "utf-8"))) > len(labels):
            return {}
        rows = self.line_numbers.searchsorted(list(labels)).tolist()
        return {
            row: f"the last row is headed {label!r}, so it is no observation"
            for row, label in zip(rows, labels.values(), strict=True)
        }


def _find_field(file_name: str, layout: TableLayout, name: str) -> int:
    if not match_columns(layout.names, name):
        return _NO_FIELD_INDEX
    return find_column(f"{file_name}, line {layout.header_line_count},", layout.names, name)[0]
