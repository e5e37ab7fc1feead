"""Samples a file for `init`: its first messages, or the first rows of a table as plain CSV."""

import contextlib
import itertools
import re
import statistics

import numpy as np
import polars as pl

from streamreg.connectors.files.headerless import SEPARATORS_BY_PRECEDENCE
from streamreg.connectors.files.input_file import TABLE_SUFFIXES, InputFile
from streamreg.connectors.files.layout import (
    SAMPLE_LINE_COUNT,
    detect_layout,
    is_number_or_date,
    split_rows,
)
from streamreg.connectors.files.numbers import NumberParser
from streamreg.connectors.files.numeric_dates import NumericDateParser
from streamreg.connectors.files.request import ParseOptions, decode_dictionary
from streamreg.connectors.files.tables import open_cell_reader, rewrite_as_text
from streamreg.connectors.files.text_batches import TextBatchReader
from streamreg.connectors.files.units import UnitRemover
from streamreg.core.errors import StreamregError, UsageError
from streamreg.core.timestamps import format_timestamps
from streamreg.formats.string_series import to_series

_MAX_LINE_BYTES = 2**20
# JSON, line protocol or binary data
_MESSAGE_REGEX = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*[\[{\0]|(?s:.*?)^[^#\s"](?:\\.|[^\s\\])*+ \S+=\S', re.M
)
_TIME_NAME_REGEX = re.compile(r"time|stamp|date|datum|zeit", re.IGNORECASE)


def sample_file(path: str, options: ParseOptions, line_count: int) -> list[bytes]:
    """Return up to `line_count` non-blank lines. A table gives its header and rows."""
    with InputFile(path, rereadable=True) as file:
        is_messages = file.looks_like_json or _MESSAGE_REGEX.match(file.head[:4096])
        is_binary_table = file.is_parquet or file.is_workbook
        if is_binary_table or file.is_labview or file.suffix in TABLE_SUFFIXES or not is_messages:
            return _sample_table(file, options, line_count)
        with file.open() as stream:
            lines = filter(bytes.strip, iter(lambda: stream.readline(_MAX_LINE_BYTES), b""))
            return list(itertools.islice(lines, line_count))


def _sample_table(file: InputFile, options: ParseOptions, line_count: int) -> list[bytes]:
    rewrite_as_text(file, options, ())
    names = list(options.column_names)
    if not names and not file.is_parquet:
        names, has_header = _infer_names(file, options.encoding)
        options = options if has_header else options._replace(column_names=names)
    with open_cell_reader(file, options, names) as reader:
        indices = [
            index
            for index, name in enumerate(reader.names)
            if name and reader.names.count(name) == 1
        ]
        batch = next(reader.iter_batches(indices), None) if indices else None
        if not batch:
            return []
        rows = np.setdiff1d(np.arange(min(len(batch.line_numbers), line_count)), list(batch.errors))
        # A column that cannot be selected keeps its position, which a message of CSV needs.
        columns = {
            str(index): pl.Series([None] * len(rows), dtype=pl.String)
            for index in range(len(reader.names))
        }
        for index in batch.columns:
            cells = to_series(decode_dictionary(batch.columns[index]))
            if not (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration)):
                columns[str(index)] = _normalize_cells(
                    file, options, reader.names[index], cells.gather(rows)
                )
        header = pl.DataFrame([reader.names], list(columns), orient="row")
    # A row of units would be taken for the header.
    has_number = pl.any_horizontal(pl.all().str.contains(r"^[-+.]*\d")).fill_null(False)
    table = pl.concat([header, pl.DataFrame(columns).filter(has_number)])
    cleaned = table.select(pl.all().str.replace_all(r"[\t\r\n]+", " ").replace("", None))
    return cleaned.write_csv(separator="\t", include_header=False).encode().splitlines()


def _infer_names(file: InputFile, encoding: str) -> tuple[list[str], bool]:
    """Return the names of the header and True, or else numbered names and False."""
    with file.open() as stream:
        reader = TextBatchReader(stream, file.name, "utf-8" if file.is_rewritten else encoding)
        lines = reader.read_batch().lstrip("\n").split("\n", SAMPLE_LINE_COUNT)[:-1]
    for separator in SEPARATORS_BY_PRECEDENCE:
        rows = split_rows(lines, separator)
        data_rows = [row for row in rows if any(map(_starts_with_number, row.cells))]
        field_count = statistics.mode([len(row.cells) for row in data_rows] or [0])
        if field_count < 2:
            continue
        first_row = next(row for row in data_rows if len(row.cells) == field_count)
        # Of the title, name and unit lines above the data, the header has the most distinct cells.
        candidates = [
            row.cells
            for row in rows
            if row.line_number < first_row.line_number
            and not row.has_number
            and (row.filled_count > 1 or first_row.filled_count == 1)
            and (separator != " " or abs(row.filled_count - first_row.filled_count) <= 1)
        ]
        if header := max(candidates, key=lambda cells: len(set(cells) - {""}), default=None):
            with contextlib.suppress(StreamregError):  # It may not fit the rows.
                detect_layout(file.name, lines, header, separator)
                return header, True
        return [f"column{number + 1}" for number in range(first_row.filled_count)], False
    raise UsageError(
        f"{file.name} is not JSON, line protocol or a table with numbers in two or more columns"
    )


def _starts_with_number(cell: str) -> bool:
    return is_number_or_date(cell.strip().partition(" ")[0].rstrip("%"))


def _normalize_cells(
    file: InputFile, options: ParseOptions, name: str, cells: pl.Series
) -> pl.Series:
    """Return `cells` as text, with plain numbers for those that have a locale or a unit."""
    texts, line_numbers = cells.cast(pl.String).str.strip_chars(), np.zeros(len(cells), np.int64)
    with contextlib.suppress(StreamregError):  # The configuration need not use this column.
        bare_texts = UnitRemover(file.name).remove_unit(name, texts, line_numbers)
        parser = NumberParser(file.name, "\t", options.decimal_mark)
        numbers = parser.parse_columns({name: bare_texts}, line_numbers)[name]
        is_plain = texts.cast(pl.Float64, strict=False).is_not_null()
        texts = texts.zip_with(is_plain | numbers.is_null(), numbers.cast(pl.String))
        if _TIME_NAME_REGEX.search(name):
            times_ns = NumericDateParser(file.name, options).parse_column(
                name, numbers, line_numbers
            )
            if times_ns is not None:
                dates = pl.Series(format_timestamps(times_ns), dtype=pl.String)
                return dates.str.strip_suffix("Z").fill_null(texts)
    return texts
