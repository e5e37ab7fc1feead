"""The options for reading a table, and the batches that a read returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray
lazy import polars as pl

from streamreg.core.arrays import Ints
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, DecodedBatch

# Text stays UTF-8 bytes, and numbers without nulls stay an array, so that a table of plain cells
# does not import Polars.
type Cells = BinaryArray | NDArray[Any] | pl.Series


class DictionaryCells(NamedTuple):
    """Dictionary-encoded text: row i holds entry `codes[i]`. Entries may repeat or be unused."""

    entries: BinaryArray
    codes: Ints


class DictionaryColumn(NamedTuple):
    """`DictionaryCells` whose entries have been converted to labels."""

    entries: Column
    codes: Ints


def decode_dictionary(cells: Cells | DictionaryCells) -> Cells:
    """Return `cells` with a value for each row."""
    return cells.entries.take(cells.codes) if isinstance(cells, DictionaryCells) else cells


class ParseOptions(NamedTuple):
    """The encoding and locale of a file, for cases where its content is ambiguous."""

    encoding: str = "utf-8"
    decimal_mark: str | None = None
    date_order: str | None = None
    missing_texts: Sequence[str] = ()  # additional texts that mean a missing value
    time_zone: str | None = None  # of dates with no offset; None is UTC
    time_name: str | None = None  # the column of the event time
    time_unit: str | None = None  # of times that are numbers
    has_serial_dates: bool = False  # times that are numbers count days, as in a spreadsheet
    column_names: Sequence[str] = ()  # of a table with no header
    sheet_name: str | None = None  # of a workbook


class ColumnSelection(NamedTuple):
    """The names of the columns to read, by role."""

    number_names: Sequence[str]
    label_names: Sequence[str] = ()
    time_name: str | None = None
    factor_names: Sequence[str] = ()  # the labels in which a text such as NA is a missing value
    # Each name and text, such as NA, that stays text because `input.missing` lists it.
    text_sentinels: Sequence[tuple[str, str]] = ()

    @property
    def names(self) -> list[str]:
        return list(
            dict.fromkeys([*self.number_names, *self.label_names, *filter(None, [self.time_name])])
        )

    @property
    def measurement_names(self) -> list[str]:
        """The numeric columns that are not also a label or the time."""
        return [
            name for name in self.number_names if name not in (*self.label_names, self.time_name)
        ]


class CellBatch(NamedTuple):
    """Consecutive rows of a table, before conversion."""

    columns: Mapping[int, Cells | DictionaryCells]  # by column index
    line_numbers: Ints  # by row
    errors: Mapping[int, str]  # by row


class TableBatch(NamedTuple):
    """Consecutive decoded rows of a table, excluding empty rows."""

    decoded: DecodedBatch
    line_numbers: Ints  # row numbers for Parquet
    time_unit: str | None = None  # overrides the configured unit if dates were converted to numbers
    dictionaries: Mapping[str, DictionaryColumn] = {}  # the encoded form of some of the labels
