"""Converts a table's cells to the columns that the validator reads."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import polars as pl

from streamreg.connectors.files.dates import DateParser
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.numbers import NumberParser
from streamreg.connectors.files.numeric_dates import NumericDateParser
from streamreg.connectors.files.plain_cells import (
    CONFUSABLE_CHARACTERS,
    convert_plain_labels,
    convert_plain_numbers,
    convert_plain_words,
    parse_plain_integers,
    parse_plain_times,
)
from streamreg.connectors.files.request import (
    Cells,
    ColumnSelection,
    DictionaryCells,
    DictionaryColumn,
    ParseOptions,
    decode_dictionary,
)
from streamreg.connectors.files.units import UnitRemover
from streamreg.core.arrays import Ints, Mask
from streamreg.core.binary_arrays import BinaryArray
from streamreg.core.columns import Column, ValueKind, build_number_column, build_text_column
from streamreg.core.durations import MILLISECOND_NS, SECOND_NS
from streamreg.core.errors import UsageError
from streamreg.core.time_zones import load_time_zone, localize_times
from streamreg.core.timestamps import MAX_TIME_NS, NO_TIME, format_timestamps
from streamreg.formats.string_series import to_binary_array, to_series
from streamreg.formats.text_numbers import format_integers
lazy from streamreg.formats.time_parts import join_time_parts

_MISSING_TEXTS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null")
_NUMERIC_PATTERN = r"^[+-]?(?:[\d.,\uff0e]|[\s']\d{3}\b)+(?:[eE][+-]?\d+)?$"
# The zone in a name such as "Time, GMT-05:00" or "time_utc". Etc/GMT+5 has the opposite sign.
_NAME_OFFSET_REGEX = re.compile(
    r"(?<![a-z/])(?:utc|gmt)(?: ?(?P<sign>[-+\u2212]) ?(?P<hours>[01]?\d)"
    r"(?::?(?P<minutes>[0-5]\d))?h?)?(?![a-z\d]|[.,:]\d| ?[-+\u2212] ?\d)",
    re.IGNORECASE,
)
_MAX_TIME_MS = MAX_TIME_NS // MILLISECOND_NS


class ConvertedColumns(NamedTuple):
    columns: dict[str, Column]
    time_unit: str | None  # "ns" if dates were converted to numbers
    dictionaries: dict[str, DictionaryColumn]


class CellConverter:
    """Converts the batches of one table, and remembers its decimal marks and date order."""

    def __init__(
        self, file: InputFile, separator: str, selection: ColumnSelection, options: ParseOptions
    ) -> None:
        file_name = file.name
        self._file_name, self._selection = file_name, selection
        self._missing_levels = [*_MISSING_TEXTS, *options.missing_texts]
        self._missing_texts = [*self._missing_levels, "None"]  # a common name of a level
        self._number_parser = NumberParser(file_name, separator, options.decimal_mark)
        self._unit_remover = UnitRemover(file_name)
        self._numeric_date_parser = NumericDateParser(file_name, options)
        self._date_parser = DateParser(file_name, options.date_order, file.write_warning)
        self._time_zone = options.time_zone
        self._offset_ns = _parse_name_offset(selection.time_name or "")

    def convert_cells(
        self, cells: Mapping[str, Sequence[Cells | DictionaryCells]], line_numbers: Ints
    ) -> ConvertedColumns:
        """Convert `cells`, which maps each selected name to the table columns that form it."""
        selection = self._selection
        dictionaries = self._convert_label_dictionaries(cells)
        joined = {
            name: self._join_columns(name, list(map(decode_dictionary, parts)))
            for name, parts in cells.items()
            if name not in dictionaries
        }
        columns = self._convert_plain_measurements(joined)
        names = [name for name in selection.measurement_names if name not in columns]
        measurements = {name: to_series(joined[name]) for name in names}
        columns |= self._convert_measurements(measurements, line_numbers)
        for name in selection.label_names:
            if dictionary := dictionaries.get(name):
                columns[name] = dictionary.entries.take(dictionary.codes)
            else:
                columns[name] = self._convert_labels(name, joined[name])
        if selection.time_name is None:
            return ConvertedColumns(columns, None, dictionaries)
        columns[selection.time_name], unit = self._convert_times(
            selection.time_name, joined[selection.time_name], line_numbers
        )
        return ConvertedColumns(columns, unit, dictionaries)

    def _convert_label_dictionaries(
        self, cells: Mapping[str, Sequence[Cells | DictionaryCells]]
    ) -> dict[str, DictionaryColumn]:
        """Convert the dictionary-encoded labels that have fewer entries than rows."""
        dictionaries = {}
        for name in set(self._selection.label_names) - {self._selection.time_name}:
            match cells[name]:
                case [DictionaryCells(entries, codes)] if entries.size < len(codes):
                    labels = self._convert_labels(name, entries)
                    dictionaries[name] = DictionaryColumn(labels, codes)
        return dictionaries

    def _convert_plain_measurements(self, cells: Mapping[str, Cells]) -> dict[str, Column]:
        """Convert the columns that have had no unit or decimal comma, if all are plain.

        Otherwise none is converted, since one column's decimal mark is evidence for the others.
        """
        columns = {}
        for name in self._selection.measurement_names:
            if isinstance(numbers := cells[name], np.ndarray):
                dtype: type[Any] = np.int64 if numbers.dtype in (np.int64, np.int32) else np.float64
                columns[name] = build_number_column(numbers.astype(dtype, copy=False))
            elif (
                isinstance(texts := cells[name], BinaryArray)
                and self._number_parser.uses_decimal_point(name)
                and not self._unit_remover.has_unit(name)
            ):
                sentinels = self._list_sentinels(name)
                missing_texts = [text for text in self._missing_texts if text not in sentinels]
                column = None
                if not sentinels:
                    column = convert_plain_words(texts, missing_texts, self._missing_levels)
                if not (column := column or convert_plain_numbers(texts, missing_texts)):
                    return {}
                columns[name] = column
        for name, column in columns.items():
            if isinstance(cells[name], np.ndarray) or column.has_kind(ValueKind.FLOAT).any():
                self._unit_remover.record_plain_numbers(name)
        return columns

    def _convert_measurements(
        self, measurements: Mapping[str, pl.Series], line_numbers: Ints
    ) -> dict[str, Column]:
        texts = {}
        for name, series in measurements.items():
            if not series.dtype.is_numeric():
                trimmed = _trim_texts(series, self._missing_texts)
                texts[name] = self._unit_remover.remove_unit(name, trimmed, line_numbers)
            elif series.null_count() < len(series):
                self._unit_remover.record_plain_numbers(name)
        parsed = self._number_parser.parse_columns(texts, line_numbers)
        for name, numbers in parsed.items():
            may_be_factor = not (numbers.count() or self._unit_remover.has_unit(name))
            if may_be_factor and texts[name].count():
                texts[name] = _trim_texts(measurements[name], self._missing_levels)
        for name, series in measurements.items():
            if (sentinels := self._select_sentinels(name, series)) is not None:
                texts[name] = sentinels.fill_null(texts[name]) if name in texts else sentinels
        return {
            name: _to_number_column(parsed.get(name, series), texts.get(name))
            for name, series in measurements.items()
        }

    def _convert_labels(self, name: str, cells: Cells) -> Column:
        missing_texts = self._missing_levels if name in self._selection.factor_names else []
        has_sentinels = bool(missing_texts and self._list_sentinels(name))
        texts = _to_label_texts(cells)
        if not has_sentinels and (column := convert_plain_labels(texts, missing_texts)):
            return column
        sentinels = self._select_sentinels(name, to_series(cells)) if has_sentinels else None
        return _to_label_column(to_series(cells), missing_texts, sentinels)

    def _list_sentinels(self, name: str) -> list[str]:
        return [text for each, text in self._selection.text_sentinels if each == name]

    def _select_sentinels(self, name: str, cells: pl.Series) -> pl.Series | None:
        """Return the column's `text_sentinels` with nulls in other rows, or None if it has none."""
        sentinels = self._list_sentinels(name)
        if not sentinels or (cells.dtype.is_numeric() and not cells.has_nulls()):
            return None
        texts = _trim_texts(cells).fill_null("")
        return texts.set(~texts.is_in(sentinels), None)

    def _join_columns(self, name: str, parts: Sequence[Cells]) -> Cells:
        for part in parts:
            if isinstance(part, BinaryArray | np.ndarray):
                continue
            if part.dtype.is_nested() or part.dtype in (pl.Binary, pl.Duration):
                raise UsageError(
                    f"{self._file_name}: {name} holds {part.dtype}, not numbers or text"
                )
        if len(parts) == 1:
            return parts[0]
        texts = [_trim_texts(to_series(part)) for part in parts]
        if name == self._selection.time_name:
            return join_time_parts([part.strip() for part in name.split("+")], texts)
        return sum((" " + text for text in texts[1:]), texts[0])

    def _convert_times(
        self, name: str, cells: Cells, line_numbers: Ints
    ) -> tuple[Column, str | None]:
        if isinstance(cells, BinaryArray):
            if not self._time_zone and (times := parse_plain_times(cells)):
                return build_number_column(self._apply_name_offset(*times)[0]), "ns"
            has_unit = self._numeric_date_parser.has_time_unit
            if has_unit and (integers := parse_plain_integers(cells)) is not None:
                return build_number_column(integers), None
        cells = to_series(cells)
        if cells.dtype in (pl.Datetime, pl.Date):
            return self._convert_datetimes(cells), "ns"
        texts = None if cells.dtype.is_numeric() else _trim_texts(cells, self._missing_texts)
        numbers = cells if texts is None else self._parse_time_numbers(name, texts, line_numbers)
        numeric_times_ns = self._numeric_date_parser.parse_column(name, numbers, line_numbers)
        if texts is None or numbers.null_count() == texts.null_count():
            if numeric_times_ns is None:
                return _to_number_column(numbers, None), None
            times_ns, is_local = numeric_times_ns, numeric_times_ns != NO_TIME
        else:
            times_ns, is_local = self._date_parser.parse_column(name, texts, line_numbers)
            texts = self._date_parser.mark_other_orders(texts, times_ns)
        if numeric_times_ns is not None:
            is_number = numbers.is_not_null().to_numpy()
            times_ns = np.where(is_number, numeric_times_ns, times_ns)
            is_local = np.where(is_number, numeric_times_ns != NO_TIME, is_local)
            # Without the suffix, the validator would read an invalid date as nanoseconds.
            invalid_texts = (
                numbers.set(pl.Series(times_ns != NO_TIME), None).cast(pl.String) + " is no date"
            )
            texts = invalid_texts if texts is None else invalid_texts.fill_null(texts)
        elif texts is not None and numbers.count() and numbers.is_finite().any():
            # As text, numbers are later parsed in time_unit, and dates as ISO 8601.
            dates = _format_dates(*self._apply_name_offset(times_ns, is_local))
            return _to_text_column(dates.fill_null(texts)), None
        return self._build_date_column(times_ns, is_local, texts), "ns"

    def _parse_time_numbers(self, name: str, texts: pl.Series, line_numbers: Ints) -> pl.Series:
        """Return the numbers among `texts`, as integers if they all are."""
        if (integers := texts.cast(pl.Int64, strict=False)).null_count() == texts.null_count():
            return integers
        if not (is_numeric := texts.str.contains(_NUMERIC_PATTERN).fill_null(False)).any():
            return integers
        numeric_texts = texts.set(~is_numeric, None)
        return self._number_parser.parse_columns({name: numeric_texts}, line_numbers)[name]

    def _convert_datetimes(self, cells: pl.Series) -> Column:
        times_ms = cells.dt.epoch("ms")
        is_in_range = times_ms.is_between(-_MAX_TIME_MS, _MAX_TIME_MS).fill_null(False)
        times_ns = cells.dt.epoch("ns").set(~is_in_range, NO_TIME).to_numpy()
        is_local = is_in_range.to_numpy() & (getattr(cells.dtype, "time_zone", None) is None)
        texts = None
        if not is_in_range.all():  # numpy formats dates on which Polars panics.
            invalid_rows = (~is_in_range & cells.is_not_null()).arg_true()
            invalid_dates = times_ms.gather(invalid_rows).to_numpy().view("datetime64[ms]")
            texts = pl.Series(dtype=pl.String).clear(len(cells))
            texts.scatter(invalid_rows, np.datetime_as_string(invalid_dates).tolist())
        return self._build_date_column(times_ns, is_local, texts)

    def _apply_name_offset(self, times_ns: Ints, is_local: Mask) -> tuple[Ints, Mask]:
        """Convert the local times to UTC, if the column's name has their offset."""
        if self._offset_ns is None:
            return times_ns, is_local
        return times_ns - self._offset_ns * is_local, np.zeros_like(is_local)

    def _build_date_column(self, times_ns: Ints, is_local: Mask, texts: pl.Series | None) -> Column:
        """Return Unix nanoseconds, with `texts` in the rows that have NO_TIME."""
        times_ns, is_local = self._apply_name_offset(times_ns, is_local)
        if self._time_zone:
            zone = load_time_zone(self._time_zone)
            utc_times_ns, is_ambiguous = localize_times(zone, times_ns, is_local)
            if is_ambiguous.any():  # These stay local, as text, which the validator flags.
                iso_texts = _format_dates(np.where(is_ambiguous, times_ns, NO_TIME), is_local)
                texts = iso_texts if texts is None else iso_texts.fill_null(texts)
            times_ns = np.where(is_ambiguous, NO_TIME, utc_times_ns)
        dates = pl.Series(times_ns)
        return _to_number_column(dates.set(dates == NO_TIME, None), texts)


def _parse_name_offset(name: str) -> int | None:
    """Return the UTC offset in nanoseconds that the column `name` states, or None."""
    if not (match := _NAME_OFFSET_REGEX.search(name)):
        return None
    minutes = 60 * int(match["hours"] or 0) + int(match["minutes"] or 0)
    return (minutes if match["sign"] == "+" else -minutes) * 60 * SECOND_NS


def _format_dates(times_ns: Ints, is_local: Mask) -> pl.Series:
    """Return ISO 8601 text, with no offset in the rows of `is_local`."""
    texts = pl.Series(format_timestamps(times_ns), dtype=pl.String)
    return texts.str.strip_suffix("Z").zip_with(pl.Series(is_local), texts)


def _trim_texts(cells: pl.Series, missing_texts: Sequence[str] = ()) -> pl.Series:
    """Return `cells` as text without surrounding whitespace, and null for `missing_texts`."""
    texts = cells.cast(pl.String).str.strip_chars()
    return texts.set(texts.is_in(missing_texts).fill_null(False), None) if missing_texts else texts


def _to_number_column(numbers: pl.Series, texts: pl.Series | None) -> Column:
    """Rows without a number keep their text, so that an error message can quote it."""
    dtype = pl.Int64 if numbers.dtype in (pl.Int64, pl.Int32) else pl.Float64
    numbers = numbers if numbers.dtype == dtype else numbers.cast(dtype)
    if not numbers.has_nulls():
        return build_number_column(numbers.to_numpy(writable=True))
    column = build_number_column(numbers.fill_null(0).to_numpy(writable=True))
    is_present = numbers.is_not_null()
    if texts is None or texts.null_count() == numbers.null_count():
        return column.keep_rows(is_present.to_numpy())
    return column.merge_where(is_present.to_numpy(), _to_text_column(texts.set(is_present, None)))


def _to_label_texts(cells: Cells) -> BinaryArray:
    if isinstance(cells, BinaryArray):
        return cells
    if isinstance(cells, np.ndarray) and np.can_cast(cells.dtype, np.int64):
        return format_integers(cells.astype(np.int64, copy=False))
    return to_binary_array(_format_labels(to_series(cells)))


def _format_labels(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float() and (cells == cells.floor()).all():
        cells = cells.cast(pl.Int64, strict=False)  # pandas saves nullable integers as floats.
    return cells.cast(pl.String)


def _to_label_column(
    cells: pl.Series, missing_texts: list[str], sentinels: pl.Series | None
) -> Column:
    texts = _trim_texts(_format_labels(cells), missing_texts)
    if (texts.str.len_bytes() != texts.str.len_chars()).any():
        texts = texts.str.normalize("NFC").str.replace_many(CONFUSABLE_CHARACTERS)
    texts = texts.set((texts == "").fill_null(False), None)
    return _to_text_column(texts if sentinels is None else texts.fill_null(sentinels))


def _to_text_column(texts: pl.Series) -> Column:
    return build_text_column(to_binary_array(texts))
