"""Parses a table's column of dates, and infers from it the order of day, month and year."""

from collections.abc import Callable

import numpy as np
lazy import polars as pl

from streamreg.core.arrays import Ints, Mask
from streamreg.core.date_formats import DATE_ORDERS, match_any_date_order, parse_times
from streamreg.core.errors import UsageError
from streamreg.core.timestamps import NO_TIME
from streamreg.formats.string_series import to_binary_array

# Only these dates depend on the order.
_ORDER_DEPENDENT_PATTERN = r"^\D*\d\d?(?:[-/]\d\d?[-/]\d\d|\.\d\d?\.\d\d(?:\D|$))"
_SAMPLE_CELL_COUNT, _MAX_STRAY_DATE_SHARE = 1000, 0.1
_MIN_SPAN_RATIO = 4


class DateParser:
    """Parses date columns. Unless `date_order` is given, the first unambiguous dates fix it."""

    def __init__(
        self, file_name: str, date_order: str | None, on_warning: Callable[[str], object] = str
    ) -> None:
        self._file_name, self._date_order, self._on_warning = file_name, date_order, on_warning

    def parse_column(
        self, column_name: str, cells: pl.Series, line_numbers: Ints
    ) -> tuple[Ints, Mask]:
        """Parse each trimmed text in `cells`. The result is that of `parse_times`."""
        if not self._date_order and _depends_on_order(cells):
            self._date_order = self._infer_date_order(column_name, cells, line_numbers)
        return parse_times(to_binary_array(cells), self._date_order)

    def mark_other_orders(self, cells: pl.Series, times_ns: Ints) -> pl.Series:
        """Annotate the unparsed dates of another order, which the validator would parse."""
        rows = np.flatnonzero(times_ns == NO_TIME)
        if not (self._date_order and len(rows)):
            return cells
        rows = rows[match_any_date_order(to_binary_array(cells.gather(rows)))]
        return cells.clone().scatter(rows, cells.gather(rows) + f" is not {self._date_order}")

    def _infer_date_order(
        self, column_name: str, cells: pl.Series, line_numbers: Ints
    ) -> str | None:
        """Return the order, or None if it makes no difference. Raises UsageError if ambiguous."""
        rows = cells.str.contains(_ORDER_DEPENDENT_PATTERN).arg_true().to_numpy()
        texts, line_numbers = cells.gather(rows), line_numbers[rows]
        packed = to_binary_array(texts)
        all_times = {order: parse_times(packed, order)[0] for order in DATE_ORDERS}
        is_date = np.any([times != NO_TIME for times in all_times.values()], axis=0)
        if not is_date.any():
            return None
        candidates = {
            order: times[is_date]
            for order, times in all_times.items()
            if (times[is_date] != NO_TIME).all()
        }
        if len(candidates) > 1 and "ymd" in candidates:
            # A day that is read as a year stretches the dates' span. If the spans are alike,
            # convention puts the year last with slashes and points. Hyphens have no convention.
            spans = {order: np.ptp(times / 1e9) for order, times in candidates.items()}
            year_first_span, year_last_span = spans.pop("ymd"), min(spans.values())
            if year_first_span > _MIN_SPAN_RATIO * year_last_span:
                del candidates["ymd"]
            elif _MIN_SPAN_RATIO * year_first_span >= year_last_span and "-" not in texts[0][:8]:
                del candidates["ymd"]
                if len(candidates) == 1:
                    self._on_warning(
                        f"line {line_numbers[0]}: {column_name} is {texts[0]!r}, which is read "
                        "with the year last. If the year is first, add --date-order ymd"
                    )
        if len(candidates) == 1:
            return next(iter(candidates))
        alternatives = candidates or {order: times[is_date] for order, times in all_times.items()}
        times_by_order = np.array(list(alternatives.values()))
        for row in np.flatnonzero(is_date)[(times_by_order != times_by_order[0]).any(axis=0)][:1]:
            raise UsageError(
                f"{self._file_name}, line {line_numbers[row]}: {column_name} is {texts[int(row)]}, "
                "and the dates do not show the order of day, month and year; "
                f"add --date-order {' or '.join(alternatives)}"
            )
        return None


def _depends_on_order(cells: pl.Series) -> bool:
    """Return whether more than a few stray `cells` do, which are no reason to refuse a file."""
    sample = cells.gather_every(len(cells) // _SAMPLE_CELL_COUNT + 1)
    return (
        sample.str.contains(_ORDER_DEPENDENT_PATTERN).sum() > _MAX_STRAY_DATE_SHARE * sample.count()
    )
