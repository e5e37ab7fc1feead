"""Removes the unit from cells such as `21.5 °C`, `45%` or `$12`, if a column has only one."""

import re
import unicodedata

lazy import polars as pl

from streamreg.core.arrays import Ints
from streamreg.core.errors import StreamregError

_SAMPLE_CELL_COUNT = 1000
_NUMBER_PATTERN = r"[.,]?\d(?:[\d.,'\u2019]|\s\d)*(?:[eE][+-]?\d+)?"
_UNIT_PATTERN = r"""(?:deg\s|°\s)?/?[\p{L}\p{Sc}\p{So}%‰"]\S{0,15}"""
_CELL_PATTERN = (
    rf"^(?<sign>[-+\u2212(]?)(?<currency>\p{{Sc}})?\s?(?<number>[-\u2212]?{_NUMBER_PATTERN}\)?)"
    rf"(?<space>\s*)(?<unit>{_UNIT_PATTERN})?$"
)
# Tells a unit from the end of a label, such as 1st or 2B. Any other word can be a unit too.
_KNOWN_UNIT_REGEX = re.compile(
    r"(?:[pnuμmcdhkKMGT]?(?:[mgsAVWJNKCFlLΩt]|Wh|Ah|VA|var|Pa|bar|Hz|[oO]hm|lx|mol|S)|[kKMGT]i?B"
    r"|min|h|in|ft|mi|lbs?|psi|rpm|pp[mb]|dB\w?|[mk]ph|gal|mmHg|inHg|deg.*|\W.*)[23]?(?:/.+)?"
)
_MIN_KNOWN_UNIT_SHARE = 0.9


class UnitRemover:
    """Follows the columns of one table. The first cells of each decide whether it has a unit."""

    def __init__(self, file_name: str) -> None:
        self._file_name = file_name
        self._units: dict[str, str | None] = {}  # by column name

    def has_unit(self, name: str) -> bool:
        return bool(self._units.get(name))

    def record_plain_numbers(self, name: str) -> None:
        """Record that the column has had numbers, so that a later unit is stray text."""
        self._units.setdefault(name, None)

    def remove_unit(self, name: str, cells: pl.Series, line_numbers: Ints) -> pl.Series:
        """Return the trimmed `cells` without the column's unit. Raises on a second unit."""
        if name not in self._units:
            for row in cells.str.contains(r"\d").arg_true().head(1):
                self._units[name] = _infer_unit(cells[row:].drop_nulls().head(_SAMPLE_CELL_COUNT))
        if not (unit := self._units.get(name)):
            return cells
        parts = _split_cells(cells)
        has_unit = (parts["unit"] == unit).fill_null(False)
        is_other_unit = (parts["unit"] != unit) & (parts["is_known"] | parts["is_spaced"])
        for row in is_other_unit.arg_true().head(1):
            raise StreamregError(
                f"{self._file_name}, line {line_numbers[row]}: {name} has mixed units, {unit} and "
                f"{parts['unit'][row]}; convert it to one unit, or write factor({name}) for labels"
            )
        # A number with no unit may be on another scale, unless it is 0.
        lacks_unit = parts["unit"].is_null() & parts["number"].str.contains("[1-9]")
        others = (cells + f" without {unit}").zip_with(lacks_unit.fill_null(False), cells)
        return parts["number"].zip_with(has_unit, others)


def _infer_unit(cells: pl.Series) -> str | None:
    """Return the most common unit, or None if most `cells` are plain numbers or are labels."""
    quantities = _split_cells(cells).drop_nulls("number")
    parts = quantities.drop_nulls("unit")
    plain_count = quantities.filter(pl.col("unit").is_null())["number"].str.contains("[1-9]").sum()
    if len(parts) <= plain_count or 2 * len(quantities) <= len(cells):
        return None
    if (
        parts["is_known"].sum() >= _MIN_KNOWN_UNIT_SHARE * len(parts)
        or parts["number"].str.contains(r"\D").any()
        or (parts["is_spaced"].all() and parts["unit"].n_unique() == 1)
    ):
        counts = parts.group_by("unit", maintain_order=True).len()
        return str(counts.sort("len", descending=True, maintain_order=True)["unit"][0])
    return None


def _split_cells(cells: pl.Series) -> pl.DataFrame:
    """Return each cell's number and unit, and whether that is known or follows a space."""
    parts = cells.str.extract_groups(_CELL_PATTERN).struct.unnest()
    units = parts["currency"].fill_null("") + parts["unit"].fill_null("")
    spellings = [text for text in units.unique() if text]
    normalized = [unicodedata.normalize("NFKC", text.replace("º", "°")) for text in spellings]
    normalized = [text.replace(" ", "") for text in normalized]
    units = units.replace_strict(spellings, normalized, default=None, return_dtype=pl.String)
    return pl.DataFrame(
        {
            "number": parts["sign"] + parts["number"],
            "unit": units,
            "is_known": units.is_in(list(filter(_KNOWN_UNIT_REGEX.fullmatch, normalized))),
            "is_spaced": parts["space"] != "",
        }
    )
