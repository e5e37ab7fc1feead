"""Detects a table's separator and header, and resolves column names."""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from streamreg.core.errors import StreamregError, UsageError, suggest_name

MAX_LINES_ABOVE_HEADER = 100
SAMPLE_LINE_COUNT = 2 * MAX_LINES_ABOVE_HEADER
PUNCTUATION_SEPARATORS = ",;\t|"
_SEPARATORS = PUNCTUATION_SEPARATORS + " "
COLUMNS_HINT = "name the columns with --columns a,b,c"
# Loggers end a row before these columns when they are empty.
_ANNOTATION_REGEX = re.compile(r"(?:comment|note|remark|event|flag|annotation|marker)s?", re.I)
_NUMBER_OR_DATE_REGEX = re.compile(r"[-+(\u2212]?[.,]?\d[-+\d\s.,:/')etz]*", re.IGNORECASE)


class TableLayout(NamedTuple):
    """The separator and header of a delimited table."""

    separator: str
    names: list[str]  # one for each header field; empty for an unnamed field
    header_line_count: int  # up to and including the header
    typical_field_count: int  # the most common field count below the header

    @property
    def named_field_count(self) -> int:
        return count_filled_fields(self.names)

    @property
    def min_field_count(self) -> int:
        """The fields that a row must have. It lacks the values of any further columns."""
        return min(self.typical_field_count, _count_required_fields(self.names))


class FileLayout(NamedTuple):
    """The first table of a file, and the columns that can be selected from its tables."""

    first_table: TableLayout
    names: list[str]


class SampleRow(NamedTuple):
    line_number: int  # of its last line
    cells: list[str]
    filled_count: int
    has_number: bool


class _HeaderCandidate(NamedTuple):
    score: tuple[int, ...]
    layout: TableLayout
    error: str


def create_csv_reader(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def count_filled_fields(cells: Sequence[str]) -> int:
    """Return the number of `cells`, excluding trailing blank ones."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE_REGEX.fullmatch(cell.strip()))


def detect_layout(
    file_name: str,
    lines: Sequence[str],
    expected_names: Collection[str],
    known_separator: str | None = None,
) -> FileLayout:
    """Choose as header the row that has the most `expected_names` and fits the rows below it.

    The lines above it are titles, unless they hold a table with some of the same columns.
    """
    normalized_names = set(map(normalize_name, expected_names))
    candidates: list[_HeaderCandidate] = []
    for separator in known_separator or _SEPARATORS:
        min_match_count = max((candidate.score[0] for candidate in candidates), default=0)
        candidates += _iter_header_candidates(lines, separator, normalized_names, min_match_count)
    if not candidates:
        raise StreamregError(f"{file_name} is empty")
    best = max(candidates, key=lambda candidate: candidate.score)
    if best.error:
        raise StreamregError(f"{file_name}: {best.error}")
    matched_names = normalized_names.intersection(map(normalize_name, best.layout.names))
    known_names = normalized_names.union(map(normalize_name, filter(None, best.layout.names)))
    first_table, names, extra_names = best.layout, best.layout.names, set[str]()
    for separator in known_separator or dict.fromkeys(
        [best.layout.separator, *PUNCTUATION_SEPARATORS]
    ):
        for table in _iter_tables(lines, separator):
            table_names = set(map(normalize_name, table.names))
            has_matched_names = bool(matched_names) and matched_names <= table_names
            if has_matched_names or len(table_names & known_names) > 1:
                extra_names |= table_names & normalized_names
                if table.header_line_count < first_table.header_line_count:
                    first_table, names = table, table.names if has_matched_names else names
    return FileLayout(first_table, names + sorted(extra_names - set(map(normalize_name, names))))


def match_columns(names: Sequence[str], name: str) -> list[int]:
    """Return the indices of `name`, ignoring letter case and spacing unless it matches exactly."""
    exact_indices = [index for index, other in enumerate(names) if other == name]
    return exact_indices or [
        index for index, other in enumerate(names) if normalize_name(other) == normalize_name(name)
    ]


def find_column(file_name: str, names: Sequence[str], name: str) -> list[int]:
    """Return the index of column `name`, or both indices for a name such as `Date+Time`."""
    if len(indices := match_columns(names, name)) > 1:
        raise UsageError(
            f"{file_name} has {len(indices)} columns named {name!r}; rename all but one"
        )
    if indices:
        return indices
    known_names = set(map(normalize_name, names))
    if "+" in name and all(normalize_name(part) in known_names for part in name.split("+")):
        return [index for part in name.split("+") for index in find_column(file_name, names, part)]
    remedy = suggest_name(name, filter(None, names))
    if any(map(is_number_or_date, names)):
        remedy += f". If it has no header, {COLUMNS_HINT}"
    elif len(names) == 1 and name in names[0].split():
        remedy = f"if its header has more or fewer names than its rows have fields, {COLUMNS_HINT}"
    elif all(normalize_name(part) in known_names for part in re.split("[, ]+", name)):
        remedy = f"to join columns, write {re.sub('[, ]+', '+', name)}"
    raise UsageError(f"{file_name} has no column {name!r}; {remedy}")


def _iter_header_candidates(
    lines: Sequence[str], separator: str, normalized_names: set[str], min_match_count: int
) -> Iterator[_HeaderCandidate]:
    """Yield the rows that match the most names, if they match at least `min_match_count`."""
    rows = split_rows(lines, separator)
    first_line_number = next((index for index, line in enumerate(lines, 1) if line != "\n"), 1)
    leading_rows = [
        row.cells for row in rows if row.line_number <= first_line_number + MAX_LINES_ABOVE_HEADER
    ]
    match_counts = [
        len(normalized_names.intersection(map(normalize_name, cells))) for cells in leading_rows
    ]
    for row_index, match_count in enumerate(match_counts):
        if match_count < max(min_match_count, *match_counts):
            continue
        line_number, cells, named_count, _ = rows[row_index]
        later_rows = rows[row_index + 1 :]
        if match_count:
            later_rows = _select_table_rows(later_rows, normalized_names)
        field_count_frequencies = Counter(len(row.cells) for row in later_rows)
        typical_count = max(
            field_count_frequencies,
            key=lambda count: (field_count_frequencies[count], count == len(cells)),
            default=len(cells),
        )
        typical_rows = [row for row in later_rows if len(row.cells) == typical_count]
        if match_count and len(cells) == typical_count + 1 and cells[0] == "#" and separator == " ":
            cells, named_count = cells[1:], named_count - 1
        elif match_count and _has_row_names(lines, separator, cells, typical_rows):
            cells, named_count = ["", *cells], named_count + 1
        overflow_count = sum(row.filled_count > named_count for row in typical_rows)
        is_overflowing = 2 * overflow_count > len(typical_rows)
        fits_rows = typical_count == len(cells) or (
            typical_count >= named_count and not is_overflowing
        )
        if match_count and separator != " " and typical_count < named_count:
            has_full_rows = any(
                row.has_number and row.filled_count == named_count for row in later_rows
            )
            # Unless every name is quoted, one may have been split at the separator.
            is_quoted = lines[line_number - 1].count('"') >= 2 * named_count
            fits_rows = has_full_rows or is_quoted or typical_count >= _count_required_fields(cells)
        error = ""
        if not fits_rows:
            error = (
                f"the header on line {line_number} has {named_count} names, but rows such as line "
                f"{typical_rows[0].line_number} have {typical_count} fields; "
                f"give each field a name and quote any that holds {separator!r}, or {COLUMNS_HINT}"
            )
        names = [cell.strip() for cell in cells]
        if separator == " " and not (fits_rows and match_count):
            continue  # Any line of prose would split at its spaces.
        # If no name matches, the header is the first row that is as wide as the table.
        score = (
            match_count,
            match_count > 0 and fits_rows,
            typical_count if match_count else min(typical_count, named_count),
            -line_number,
        )
        yield _HeaderCandidate(
            score, TableLayout(separator, names, line_number, typical_count), error
        )


def _count_required_fields(names: Sequence[str]) -> int:
    count = count_filled_fields(names)
    while count > 1 and _ANNOTATION_REGEX.fullmatch(names[count - 1].strip()):
        count -= 1
    return count


def _has_row_names(
    lines: Sequence[str], separator: str, names: list[str], rows: list[SampleRow]
) -> bool:
    """Return whether `rows` start with a name that the header lacks, as R's write.table has it."""
    row_names = [row.cells[0] for row in rows]
    if not any(row.filled_count == len(row.cells) == len(names) + 1 for row in rows):
        return False
    if all(lines[row.line_number - 1].startswith('"') for row in rows):
        # If every cell is quoted, the quotes do not show which field is the extra one.
        quote_counts = (lines[row.line_number - 1].count('"') for row in rows)
        if any(count < 2 * (len(names) + 1) for count in quote_counts):
            return len(set(row_names)) == len(rows)
    # Between commas, the extra field may come from a decimal comma.
    if separator == ",":
        return False
    if all(name.isdecimal() and len(name) < 10 for name in row_names):
        return all(left < right for left, right in itertools.pairwise(map(int, row_names)))
    return len(set(row_names)) == len(rows) > 1 and all(name[:1].isalpha() for name in row_names)


def split_rows(lines: Sequence[str], separator: str) -> list[SampleRow]:
    """Return the non-empty rows of `lines`."""
    reader, rows = create_csv_reader(lines, separator), []
    try:
        for cells in reader:
            if filled_count := count_filled_fields(cells):
                has_number = any(map(is_number_or_date, cells))
                rows.append(SampleRow(reader.line_num, cells, filled_count, has_number))
    except csv.Error:
        pass  # An unterminated field; the preceding rows are a sufficient sample.
    return rows


def _iter_tables(lines: Sequence[str], separator: str) -> Iterator[TableLayout]:
    """Yield the layout of each row of words that is directly above as wide a row with numbers."""
    for header, row in itertools.pairwise(split_rows(lines, separator)):
        fits_row = max(row.filled_count, 2) <= header.filled_count <= len(row.cells)
        if fits_row and row.has_number and not header.has_number:
            names = [cell.strip() for cell in header.cells]
            yield TableLayout(separator, names, header.line_number, len(row.cells))


def _select_table_rows(rows: list[SampleRow], normalized_names: set[str]) -> list[SampleRow]:
    """Return `rows` without those of a second table, which may have another width."""
    row_count = 0
    for index, row in enumerate(rows):
        if row.has_number:
            row_count = index + 1
        elif row_count and normalized_names.intersection(map(normalize_name, row.cells)):
            return rows[:row_count]
    return rows


def normalize_name(name: str) -> str:
    """Return `name` without differences of letter case, spacing, Unicode form and a leading #."""
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    is_error_value = text.endswith(("!", "?", "/a"))  # such as #VALUE!, #NAME? or #N/A
    return text if is_error_value else text.lstrip("# ") or text
