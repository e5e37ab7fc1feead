"""Parses the locale number formats of tables: 1234.5, 1234,5, 1,234.5, 1.234,5 or 1 234,5."""

import re
from collections.abc import Mapping

lazy import polars as pl

from streamreg.core.arrays import Ints
from streamreg.core.errors import UsageError

_GROUP_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
# In these values the mark may be a decimal mark or a thousands separator.
_AMBIGUOUS_PATTERN = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class NumberParser:
    """Parses number columns. Each column's first unambiguous values fix its decimal mark."""

    def __init__(self, file_name: str, separator: str, decimal_mark: str | None) -> None:
        self._file_name, self._configured_mark = file_name, decimal_mark
        # Spreadsheets write semicolons in locales where the comma is the decimal mark.
        self._default_mark = None if separator == ";" else "."
        self._inferred_marks: dict[str, str] = {}

    def uses_decimal_point(self, name: str) -> bool:
        """Return whether the column's decimal mark is "."."""
        default_mark = None if "," in self._inferred_marks.values() else self._default_mark
        return (self._configured_mark or self._inferred_marks.get(name, default_mark)) == "."

    def parse_columns(
        self, columns: Mapping[str, pl.Series], line_numbers: Ints
    ) -> dict[str, pl.Series]:
        """Return floats from trimmed text, with nulls where a cell is not a number."""
        for name, cells in columns.items():
            if (
                not self._configured_mark
                and name not in self._inferred_marks
                and (decimal_mark := infer_decimal_mark(cells))
            ):
                self._inferred_marks[name] = decimal_mark
        return {
            name: _parse_numbers(cells, self._resolve_decimal_mark(name, cells, line_numbers))
            for name, cells in columns.items()
        }

    def _resolve_decimal_mark(self, name: str, cells: pl.Series, line_numbers: Ints) -> str:
        """Return the column's decimal mark. Raises UsageError if a value remains ambiguous."""
        if decimal_mark := self._configured_mark or self._inferred_marks.get(name):
            return decimal_mark
        other_column_marks = set(self._inferred_marks.values())
        if other_column_marks == {"."} or (other_column_marks == {","} and not self._default_mark):
            return other_column_marks.pop()
        decimal_mark = "," if "," in other_column_marks else "."
        is_ambiguous = _normalize_text(cells).str.contains(_AMBIGUOUS_PATTERN)
        if self._default_mark:
            is_ambiguous &= cells.str.contains(_GROUP_SEPARATORS[decimal_mark], literal=True)
        for row in is_ambiguous.arg_true().head(1):
            raise UsageError(
                f"{self._file_name}, line {line_numbers[row]}: {name} is {cells[row]}, "
                "which may have decimals or thousands; name the decimal mark, "
                "with --decimal . or --decimal ,"
            )
        return decimal_mark


def infer_decimal_mark(cells: pl.Series) -> str | None:
    """Return the decimal mark of the majority of unambiguous values, or None for a tie."""
    for sample in (cells.head(1000), cells):
        normalized = _normalize_text(sample.filter(sample.str.contains("[.,]")))
        unambiguous = normalized.filter(~normalized.str.contains(_AMBIGUOUS_PATTERN))
        votes = {
            decimal_mark: unambiguous.str.contains(_build_number_pattern(decimal_mark)).sum()
            for decimal_mark in _GROUP_SEPARATORS
        }
        if votes["."] != votes[","]:
            return max(votes, key=votes.__getitem__)
    return None


def _parse_numbers(cells: pl.Series, decimal_mark: str) -> pl.Series:
    texts = cells
    if decimal_mark == ",":
        texts = cells.set(cells.str.contains(".", literal=True).fill_null(False), None)
        texts = texts.str.replace(",", ".", literal=True)
    numbers = texts.cast(pl.Float64, strict=False)
    unparsed_rows = (numbers.is_null() & cells.is_not_null()).arg_true()
    if unparsed_rows.is_empty():
        return numbers
    normalized = _normalize_text(cells.gather(unparsed_rows))
    ungrouped = normalized.str.replace_all(
        f"[{_GROUP_SEPARATORS[decimal_mark]} ']", ""
    ).str.replace(decimal_mark, ".", literal=True)
    is_valid = normalized.str.contains(_build_number_pattern(decimal_mark))
    return numbers.scatter(
        unparsed_rows, ungrouped.set(~is_valid, None).cast(pl.Float64, strict=False)
    )


def _build_number_pattern(decimal_mark: str) -> str:
    integer_part = rf"\d*|[1-9]\d{{0,2}}(?:[{_GROUP_SEPARATORS[decimal_mark]} ']\d{{3}})+"
    return rf"^[+-]?(?:{integer_part})(?:{re.escape(decimal_mark)}\d*)?(?:[eE][+-]?\d+)?$"


def _normalize_text(cells: pl.Series) -> pl.Series:
    """Return `cells` with ASCII digits and spaces, and each negative sign as a leading hyphen."""
    # NFKC would turn a power such as 10² into 102.
    texts = cells.str.replace(r"\p{No}", "?").str.normalize("NFKC")
    texts = texts.str.replace_many(["\u2212", "\u2019"], ["-", "'"])
    return texts.str.replace(r"^(?:\(([\d.,' ]+)\)|([\d.,' ]+)-)$", "-${1}${2}")
