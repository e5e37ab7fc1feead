"""Joins the columns that form one time, such as Date+Time or YY+MM+DD+hh+mm, into one text."""

import re
from collections.abc import Sequence

import polars as pl

from streamreg.core import binary_arrays
from streamreg.core.columns import DecodedBatch, build_text_column
from streamreg.core.messages import MessageBatch
from streamreg.formats.decoder import Decoder

_DAY_OF_YEAR_REGEX = re.compile(r"doy|jul|day|tag", re.IGNORECASE)
_YEAR_REGEX = re.compile(r"\W*(?:y|jahr)", re.IGNORECASE)
_HHMM_REGEX = re.compile(r"hhmm|h(?:ou)?r.?min(?:ute)?", re.IGNORECASE)
_UNIX_EPOCH_SERIAL = 25_569
_MIN_TWO_DIGIT_YEAR = 69  # as in POSIX: 69 is 1969, and 68 is 2068


class JoinedTimeDecoder:
    """A Decoder that adds the column `time_path`, from the text columns `part_names`."""

    def __init__(self, decoder: Decoder, time_path: str, part_names: Sequence[str]) -> None:
        self._decoder, self._time_path, self._part_names = decoder, time_path, part_names

    def decode(self, messages: MessageBatch) -> DecodedBatch:
        decoded = self._decoder.decode(messages)
        parts = [
            pl.Series(decoded.columns[name].texts.to_list(), dtype=pl.Binary).cast(pl.String)
            for name in self._part_names
        ]
        texts = join_time_parts(self._part_names, parts).cast(pl.Binary).to_list()
        column = build_text_column(binary_arrays.from_list(texts))
        return decoded._replace(columns={**decoded.columns, self._time_path: column})


def join_time_parts(names: Sequence[str], parts: Sequence[pl.Series]) -> pl.Series:
    """Return a text for each row. `parts` are the trimmed texts of the columns `names`.

    The date is a text or a serial, or a year with a month and a day, or with a day of the year.
    The time of day is a text, or else hhmm, or else an hour with optional minute and second.
    A row of another form has its parts joined with spaces.
    """
    # pandas and Parquet store whole numbers as floats where a column has a gap.
    columns = [
        pl.col(str(index)).str.replace(r"^(\d+)\.0+$", "${1}") for index in range(len(parts))
    ]
    date, date_part_count = _join_date(names, columns)
    text_date = columns[0].str.replace(r"[ T]00:00:00(?:\.0+)?$", "")
    # No year has five digits, so these are a spreadsheet's serial date.
    serial = text_date.str.extract(r"^(\d{5})$").cast(pl.Int32, strict=False)
    text_date = pl.coalesce((serial - _UNIX_EPOCH_SERIAL).cast(pl.Date).cast(pl.String), text_date)
    is_text_date = text_date.str.contains(r"\D|\d{8}")
    joined = pl.coalesce(
        _append_time(date, names[date_part_count:], columns[date_part_count:]),
        pl.when(is_text_date).then(_append_time(text_date, names[1:], columns[1:])),
        pl.concat_str(columns, separator=" "),
    )
    frame = pl.DataFrame({str(index): part for index, part in enumerate(parts)})
    return frame.lazy().select(joined).collect().to_series()


def _join_date(names: Sequence[str], columns: Sequence[pl.Expr]) -> tuple[pl.Expr, int]:
    """Return the date, or null unless it is in whole numbers, and its number of columns."""
    if len(names) > 2 and _YEAR_REGEX.match(names[2]):
        is_day_first = not names[0].lstrip("#").lower().startswith("m")
        day, month = columns[:2] if is_day_first else columns[1::-1]
        return _format_date(columns[2], month, day), 3
    if _DAY_OF_YEAR_REGEX.search(names[1]):
        day_number = columns[1].cast(pl.UInt16, strict=False).cast(pl.Int32)
        first_day = _format_date(columns[0], pl.lit("1"), pl.lit("1"))
        start = first_day.str.to_date("%Y-%m-%d", strict=False)
        date = (start.cast(pl.Int32) + day_number - 1).cast(pl.Date)
        return pl.when(date.dt.year() == start.dt.year()).then(date.cast(pl.String)), 2
    day = columns[2] if len(columns) > 2 else pl.lit("1")
    return _format_date(columns[0], columns[1], day), 3


def _format_date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    number = year.cast(pl.UInt16, strict=False).cast(pl.Int32)
    century = pl.when(number < _MIN_TWO_DIGIT_YEAR).then(2000).when(number < 100).then(1900)
    full_year = number + century.otherwise(0)
    return pl.concat_str(full_year, _pad_field(month), _pad_field(day), separator="-")


def _append_time(date: pl.Expr, names: Sequence[str], columns: Sequence[pl.Expr]) -> pl.Expr:
    if not columns:
        return date
    text = pl.concat_str(columns, separator=" ")
    if _HHMM_REGEX.fullmatch(names[0]):  # Only the name tells whether 15 is 00:15 or 15:00.
        digits = columns[0].str.zfill(4)
        columns = [digits.str.extract(r"^(\d\d)\d\d$"), digits.str.tail(2), *columns[1:]]
    fields = [*map(_pad_field, columns), pl.lit("00")][: max(len(columns), 2)]
    return date + " " + pl.coalesce(pl.concat_str(fields, separator=":"), text)


def _pad_field(field: pl.Expr) -> pl.Expr:
    """Return a number under 100 with two integer digits, or else null."""
    padded = pl.when(field.str.contains(r"^\d(?:[.,]|$)")).then("0" + field).otherwise(field)
    return pl.when(padded.str.contains(r"^\d\d(?:[.,]\d+)?$")).then(padded)
