"""Detects the layout of a table whose column names the user gives."""

import contextlib
import statistics
from collections.abc import Collection, Sequence

from streamreg.connectors.files.layout import (
    FileLayout,
    TableLayout,
    count_filled_fields,
    detect_layout,
    normalize_name,
    split_rows,
)
from streamreg.core.errors import StreamregError, UsageError

# A comma may be a decimal mark between any of the first three, and a space may be in any cell.
SEPARATORS_BY_PRECEDENCE = "\t;|, "


def detect_named_layout(
    file_name: str,
    lines: Sequence[str],
    expected_names: Collection[str],
    column_names: Sequence[str],
    known_separator: str | None,
) -> FileLayout:
    """Apply `column_names` by position, unless a header has all of them that are expected.

    Lines above the first row that has a number or a date are skipped.
    """
    used_names = set(map(normalize_name, column_names)) & set(map(normalize_name, expected_names))
    with contextlib.suppress(StreamregError):
        layout = detect_layout(file_name, lines, expected_names, known_separator)
        if used_names and used_names <= set(map(normalize_name, layout.names)):
            return layout
    names, mismatches = list(column_names), []
    for separator in known_separator or SEPARATORS_BY_PRECEDENCE:
        rows = [row for row in split_rows(lines, separator) if _has_digit(row.cells)]
        if not rows:
            continue
        field_count = statistics.mode(len(row.cells) for row in rows)
        typical_rows = [row for row in rows if len(row.cells) == field_count]
        filled_count = statistics.mode(row.filled_count for row in typical_rows)
        if filled_count == len(names) + 1 and not any(row.cells[0] for row in typical_rows):
            names = ["", *names]  # A column that is always empty needs no name.
        if filled_count <= len(names) and count_filled_fields(names) <= field_count:
            first_row = next((row for row in rows if row.has_number), rows[0])
            skipped_line_count = first_row.line_number - 1 - "".join(first_row.cells).count("\n")
            table = TableLayout(separator, names, skipped_line_count, field_count)
            return FileLayout(table, names)
        mismatches.append(typical_rows[0])
    if not mismatches:
        raise StreamregError(f"{file_name} has no row with a number")
    row = next((row for row in mismatches if len(row.cells) > 1), mismatches[0])
    raise UsageError(
        f"{file_name}: --columns or input.columns has {len(names)} names, "
        f"but rows such as line {row.line_number} have {row.filled_count} fields"
    )


def _has_digit(cells: list[str]) -> bool:
    return any(map(str.isdigit, "".join(cells)))
