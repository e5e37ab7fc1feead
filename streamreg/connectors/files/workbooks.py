"""Rewrites a sheet of an .xlsx workbook as tab-separated text, with a line for each row."""

import logging
from collections.abc import Collection, Iterator
from typing import Literal

import fastexcel
import polars as pl

from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.layout import MAX_LINES_ABOVE_HEADER, normalize_name
from streamreg.connectors.files.numbers import infer_decimal_mark
from streamreg.connectors.files.request import ParseOptions
from streamreg.connectors.files.workbook_limits import check_workbook
from streamreg.core.errors import StreamregError, UsageError, suggest_name

_BATCH_ROW_COUNT = 2**14
# fastexcel writes a time of day with the date of day 0, and a date with the time of midnight.
_DATE_PADDING_PATTERN = r"^(?:1899-12-31|1904-01-01) (\d\d:.*)$|^(\d{4}-\d\d-\d\d) 00:00:00$"

logging.getLogger("calamine").setLevel(logging.ERROR)  # It warns of each chart sheet.


def iter_sheet_text(
    file: InputFile, options: ParseOptions, expected_names: Collection[str]
) -> Iterator[str]:
    """Yield the text of `options.sheet_name`, or else of the sheet that has `expected_names`."""
    check_workbook(file.path, file.name)
    try:
        # Given a path, fastexcel would choose the format by its suffix.
        workbook = fastexcel.read_excel(file.path.read_bytes())
        sheet_name, texts = _select_sheet(workbook, file.name, options.sheet_name, expected_names)
        cells = _restore_numbers(workbook, sheet_name, texts, options.decimal_mark)
    except BaseException as error:
        # A panic in fastexcel has a class that cannot be imported.
        if not isinstance(error, fastexcel.FastExcelError) and "Panic" not in type(error).__name__:
            raise
        reason = str(error).partition("\n")[0]
        raise StreamregError(f"cannot read {file.name} as a workbook: {reason}") from None
    cleaned = (
        pl.all().str.replace(_DATE_PADDING_PATTERN, "${1}${2}").str.replace_all("[\r\n]+", " ")
    )
    for rows in cells.iter_slices(_BATCH_ROW_COUNT):
        yield rows.select(cleaned).write_csv(separator="\t", include_header=False)


def _select_sheet(
    workbook: fastexcel.ExcelReader,
    file_name: str,
    sheet_name: str | None,
    expected_names: Collection[str],
) -> tuple[str, pl.DataFrame]:
    """Return the name of the sheet to read, and its cells as text."""
    if sheet_name is not None and sheet_name not in workbook.sheet_names:
        suggestion = suggest_name(sheet_name, workbook.sheet_names)
        raise UsageError(f"{file_name} has no sheet {sheet_name!r}; {suggestion}")
    normalized_names = set(map(normalize_name, expected_names))
    best_score, best_names, best_texts = (0, False), list[str](), pl.DataFrame()
    for name in workbook.sheet_names if sheet_name is None else [sheet_name]:
        sheet = _load_sheet(workbook, name, "string")
        if not sheet.width:
            continue
        texts = sheet.to_polars()
        # With no names to look for, a sheet of notes loses to one that can hold a table.
        match_count = (
            _count_header_names(texts, normalized_names) if normalized_names else sheet.width > 1
        )
        score = int(match_count), sheet.visible == "visible"
        if score > best_score or not best_names:
            best_score, best_names, best_texts = score, [name], texts
        elif score == best_score:
            best_names.append(name)
    if not best_names:
        raise StreamregError(f"{file_name} is empty")
    if len(best_names) > 1:
        raise UsageError(
            f"{file_name} has the sheets {', '.join(map(repr, best_names))}, and "
            f"{'each has' if best_score[0] else 'none has'} the columns; choose one with --sheet"
        )
    return best_names[0], best_texts


def _count_header_names(texts: pl.DataFrame, normalized_names: set[str]) -> int:
    return max(
        (
            len(normalized_names.intersection(map(normalize_name, filter(None, row))))
            for row in texts.head(MAX_LINES_ABOVE_HEADER + 1).iter_rows()
        ),
        default=0,
    )


def _restore_numbers(
    workbook: fastexcel.ExcelReader, sheet_name: str, texts: pl.DataFrame, decimal_mark: str | None
) -> pl.DataFrame:
    """Return the non-empty columns, with exact numbers in the decimal mark of their text cells.

    As text, fastexcel rounds a number to nine decimals.
    """
    numbers = _load_sheet(workbook, sheet_name, "float").to_polars()
    booleans: pl.DataFrame | None = None
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        if text.null_count() == len(text):
            continue
        is_rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        column = number.cast(pl.String).zip_with(is_rounded, text) if is_rounded.any() else text
        if (decimal_mark or infer_decimal_mark(text.filter(number.is_null()))) == ",":
            # Only this type tells the number 1.234 from the text, which it loads as null.
            if booleans is None:
                booleans = _load_sheet(workbook, sheet_name, "boolean").to_polars()
            is_number = booleans[text.name].is_not_null()
            column = column.str.replace(".", ",", literal=True).zip_with(is_number, column)
        columns.append(column)
    return pl.DataFrame(columns or [texts.to_series()])


def _load_sheet(
    workbook: fastexcel.ExcelReader, name: str, dtype: Literal["string", "float", "boolean"]
) -> fastexcel.ExcelSheet:
    """Load every row from the first, with null for an error or a cell of another type."""
    return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
