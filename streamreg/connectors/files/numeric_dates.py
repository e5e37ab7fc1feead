"""Parses dates that are numbers: a spreadsheet's serial dates, and digits such as 202701311800."""

import re
from collections.abc import Callable

import numpy as np
lazy import polars as pl

from streamreg.connectors.files.request import ParseOptions
from streamreg.core.arrays import Floats, Ints
from streamreg.core.durations import MILLISECOND_NS
from streamreg.core.errors import UsageError
from streamreg.core.timestamps import NO_TIME, parse_timestamps
from streamreg.formats.string_series import to_binary_array

_SAMPLE_VALUE_COUNT, _MIN_MATCH_SHARE = 1000, 0.9
_DAY_SECONDS = 86_400
_UNIX_EPOCH_SERIAL = 25_569
# From March 1900, before which spreadsheets disagree, to 2261.
_MIN_SERIAL, _MAX_SERIAL = 61, 132_000
_MIN_PLAUSIBLE_SERIAL, _MAX_PLAUSIBLE_SERIAL = 32_874, 73_051  # 1990 to 2100
_MIN_TOLERANCE_SECONDS = 0.0005
_DATE_NAME_REGEX = re.compile(r"(?<![a-z])date|datum", re.IGNORECASE)


class NumericDateParser:
    """Follows the time column of one table. Its first numbers decide whether they are dates."""

    def __init__(self, file_name: str, options: ParseOptions) -> None:
        self._file_name, self._options = file_name, options
        self._is_decided = bool(options.time_unit) and not options.has_serial_dates
        self._parse_numbers: Callable[[Floats], Ints] | None = None

    @property
    def has_time_unit(self) -> bool:
        """Whether the numbers are known to be in a time unit, and not dates."""
        return self._is_decided and not self._parse_numbers

    def parse_column(self, name: str, numbers: pl.Series, line_numbers: Ints) -> Ints | None:
        """Return local times or NO_TIME, or None if the numbers are in a time unit."""
        if not self._parse_numbers and (self._is_decided or not numbers.count()):
            return None
        values = numbers.cast(pl.Float64).to_numpy()
        if not self._is_decided and len(rows := np.flatnonzero(np.isfinite(values))):
            sample = values[rows[:_SAMPLE_VALUE_COUNT]]
            self._parse_numbers = self._select_parser(name, sample, line_numbers[rows[0]])
            self._is_decided = True
        return self._parse_numbers(values) if self._parse_numbers else None

    def _select_parser(
        self, name: str, sample: Floats, line_number: int
    ) -> Callable[[Floats], Ints] | None:
        has_date_name = bool(_DATE_NAME_REGEX.search(name))
        serials = sample[(sample >= _MIN_PLAUSIBLE_SERIAL) & (sample < _MAX_PLAUSIBLE_SERIAL)]
        if self._options.has_serial_dates or len(serials) >= _MIN_MATCH_SHARE * len(sample):
            tolerance_seconds = _compute_tolerance_seconds(serials)
            if (
                self._options.has_serial_dates
                or has_date_name
                or _has_round_times(serials, tolerance_seconds)
            ):
                return lambda values: _parse_serials(values, tolerance_seconds)
            raise UsageError(
                f"{self._file_name}, line {line_number}: {name} is {sample[0]:.15g}, which may be "
                "a spreadsheet's serial date or an elapsed time; add --serial-dates, "
                "or name the unit with --time-unit or input.time_unit"
            )
        is_date = _parse_digits(sample) != NO_TIME
        if not has_date_name:  # yyyymmddhh is also a plausible Unix time in seconds.
            is_date &= (sample < 1e9) | (sample >= 1e10)
        return _parse_digits if is_date.mean() >= _MIN_MATCH_SHARE else None


def _compute_tolerance_seconds(serials: Floats) -> float:
    """Return the greatest error of rounding to the decimals that `serials` have."""
    decimal_counts = (count for count in range(9) if (serials.round(count) == serials).all())
    return max(0.5 * _DAY_SECONDS / 10.0 ** next(decimal_counts, 9), _MIN_TOLERANCE_SECONDS)


def _has_round_times(serials: Floats, tolerance_seconds: float) -> bool:
    """Return whether all are whole minutes or seconds, with too many decimals for chance."""
    seconds = serials % 1 * _DAY_SECONDS
    return any(
        10 * tolerance_seconds < step
        and (np.abs(seconds - (seconds / step).round() * step) <= 1.01 * tolerance_seconds).all()
        for step in (60, 1)
    )


def _parse_serials(serials: Floats, tolerance_seconds: float) -> Ints:
    """Round to the second where that is within `tolerance_seconds`, or else to the millisecond."""
    is_valid = (serials >= _MIN_SERIAL) & (serials < _MAX_SERIAL)
    seconds = (np.where(is_valid, serials, 0) - _UNIX_EPOCH_SERIAL) * _DAY_SECONDS
    is_whole = np.abs(seconds - seconds.round()) <= tolerance_seconds
    times_ms = (np.where(is_whole, seconds.round(), seconds) * 1000).round().astype(np.int64)
    return np.where(is_valid, times_ms * MILLISECOND_NS, NO_TIME)


def _parse_digits(values: Floats) -> Ints:
    """Parse yyyymmdd[hh[mm[ss]]], in the years 1900 to 2099."""
    numbers = pl.Series(values)
    digits = numbers.set(numbers != numbers.floor(), None).cast(pl.Int64, strict=False)
    texts = digits.cast(pl.String).str.extract(r"^((?:19|20)\d{6}(?:\d\d){0,3})$").fill_null("")
    iso_texts = texts.str.slice(0, 8) + "T" + texts.str.slice(8).str.pad_end(6, "0")
    return parse_timestamps(to_binary_array(iso_texts))
