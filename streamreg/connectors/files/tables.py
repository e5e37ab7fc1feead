"""Reads a table of any format in row order, with bounded memory."""

import contextlib
import functools
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol

lazy import polars as pl

from streamreg.connectors.files.conversion import CellConverter
from streamreg.connectors.files.delimited import DelimitedTextReader
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.layout import find_column
from streamreg.connectors.files.request import (
    CellBatch,
    ColumnSelection,
    ParseOptions,
    TableBatch,
)
from streamreg.core.columns import DecodedBatch
from streamreg.core.errors import StreamregError, UsageError
lazy from streamreg.connectors.files.labview import iter_labview_text
lazy from streamreg.connectors.files.parquet import ParquetReader
lazy from streamreg.connectors.files.workbooks import iter_sheet_text


class CellReader(Protocol):
    """Reads the cells of a table without conversion."""

    names: list[str]

    def iter_batches(self, column_indices: list[int]) -> Iterator[CellBatch]: ...


class Table(Protocol):
    """A table that is open for one pass over its rows."""

    @property
    def names(self) -> list[str]: ...

    def iter_batches(self, selection: ColumnSelection) -> Iterator[TableBatch]: ...


@contextlib.contextmanager
def open_table(
    file: InputFile, options: ParseOptions, expected_names: Collection[str]
) -> Iterator[Table]:
    """Open `file` as a table. `expected_names` helps to identify the header."""
    expected_names = [part for name in expected_names for part in {name, *name.split("+")}]
    rewrite_as_text(file, options, expected_names)
    with open_cell_reader(file, options, expected_names) as reader, ThreadPoolExecutor(2) as pool:
        yield _PrefetchingTable(file, reader, options, pool)


def rewrite_as_text(
    file: InputFile, options: ParseOptions, expected_names: Collection[str]
) -> None:
    """Replace the content of a workbook or a LabVIEW file with delimited text, once."""
    if file.is_workbook:
        file.replace_content(iter_sheet_text(file, options, expected_names))
    elif options.sheet_name is not None and not file.is_rewritten:
        raise UsageError(f"--sheet is for a workbook, which {file.name} is not")
    elif file.is_labview and not file.is_parquet:
        file.replace_content(iter_labview_text(file, options))


@contextlib.contextmanager
def open_cell_reader(
    file: InputFile, options: ParseOptions, expected_names: Collection[str]
) -> Iterator[CellReader]:
    """Open Parquet or delimited text, to read cells without conversion."""
    if file.is_parquet:
        with contextlib.ExitStack() as cleanup:
            yield ParquetReader(file, cleanup)
        return
    encoding, separator = ("utf-8", "\t") if file.is_rewritten else (options.encoding, None)
    with file.open() as stream:
        yield DelimitedTextReader(
            stream, file.name, encoding, expected_names, options.column_names, separator
        )


@dataclass
class _PrefetchingTable:
    file: InputFile
    reader: CellReader
    options: ParseOptions
    executor: ThreadPoolExecutor

    @property
    def names(self) -> list[str]:
        return self.reader.names

    def iter_batches(self, selection: ColumnSelection) -> Iterator[TableBatch]:
        """Return the non-empty batches. Two threads read and parse ahead of the caller."""
        indices_by_name = {
            name: find_column(self.file.name, self.names, name) for name in selection.names
        }
        separator = (
            self.reader.layout.separator if isinstance(self.reader, DelimitedTextReader) else ","
        )
        converter = CellConverter(self.file, separator, selection, self.options)

        @_translate_errors(self.file.name)
        def parse_batch(cells: CellBatch) -> TableBatch:
            cells_by_name = {
                name: [cells.columns[index] for index in indices]
                for name, indices in indices_by_name.items()
            }
            columns, time_unit, dictionaries = converter.convert_cells(
                cells_by_name, cells.line_numbers
            )
            decoded = DecodedBatch(columns, cells.errors)
            return TableBatch(decoded, cells.line_numbers, time_unit, dictionaries)

        cell_batches = self.reader.iter_batches(
            sorted({index for indices in indices_by_name.values() for index in indices})
        )
        # Unlike `map`, a generator does not take a StopIteration in `parse_batch` for the end.
        batches = (parse_batch(cells) for cells in self._prefetch_items(cell_batches))
        return (batch for batch in self._prefetch_items(batches) if len(batch.line_numbers))

    def _prefetch_items[T](self, items: Iterator[T]) -> Iterator[T]:
        """Yield `items`, computing the next one on the executor while the caller uses the last."""
        get_next = functools.partial(next, items, None)
        future = self.executor.submit(get_next)
        while (item := future.result()) is not None:
            future = self.executor.submit(get_next)
            yield item


@contextlib.contextmanager
def _translate_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise StreamregError(f"cannot read {file_name}: {reason}") from None
