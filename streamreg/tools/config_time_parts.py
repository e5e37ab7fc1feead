"""Finds a time that is split over columns of a table, for `init`."""

import re

import polars as pl

from streamreg.formats.time_parts import join_time_parts
from streamreg.tools.config_values import Row, find_time_columns

# A letter for each role. "m" is a month or a minute.
_NAME_PATTERNS_BY_ROLE = {
    "Y": r"y|yy|yyyy|yr|year|jahr",
    "M": r"mo|mon|month|monat",
    "m": r"mm?",
    "D": r"dd?|dy|day|tag",
    "J": r"doy|julian.*|day.?of.?year",
    "H": r"hh?|hr|hour|stunde",
    "N": r"mn|min|minute",
    "S": r"ss?|sec|second|sekunde",
    "C": r"hhmm",
}
_VALUE_PATTERNS_BY_ROLE = {
    "T": r"(?=.*\d{4}|\d\d?([-/.])\w+\1)[^:]{6,}?(?:[ T]00:00:00(?:\.0+)?)?",  # a date
    "C": r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?",  # a time of day
}
_CLOCK_ROLES = r"(?:C|H(?:[Nm]S?)?)"
_ROLES_REGEX = re.compile(rf"(?:Y[Mm]D|D[Mm]Y|[Mm]DY|YJ){_CLOCK_ROLES}?|T{_CLOCK_ROLES}")


def join_time_columns(rows: list[Row], column_names: list[str]) -> list[Row]:
    """Return `rows` with one field such as `Date+Time` in place of its parts, if there are any."""
    roles = "".join(_infer_role(name, rows) for name in column_names)
    candidates = [column_names[slice(*match.span())] for match in _ROLES_REGEX.finditer(roles)]
    if roles.count("T") == roles.count("C") == 1:  # Only these two need not be adjacent.
        candidates.append([column_names[roles.index(role)] for role in "TC"])
    for names in candidates:
        parts = [pl.Series([row[name] for row in rows], dtype=pl.String) for name in names]
        path, texts = "+".join(names), join_time_parts(names, parts).to_list()
        if any(texts) and find_time_columns({path: list(filter(None, texts))}):
            return [
                {path: text} | {name: row[name] for name in row if name not in names}
                for row, text in zip(rows, texts, strict=True)
            ]
    return rows


def _infer_role(name: str, rows: list[Row]) -> str:
    """Return the role of the column `name`, or a space if it has none."""
    if "+" in name:
        return " "
    for role, pattern in _NAME_PATTERNS_BY_ROLE.items():
        if re.fullmatch(pattern, name.lstrip("# "), re.IGNORECASE):
            return role
    cells = [row[name][:40] for row in rows if row[name]]
    for role, pattern in _VALUE_PATTERNS_BY_ROLE.items():
        if 2 * sum(bool(re.fullmatch(pattern, cell, re.IGNORECASE)) for cell in cells) > len(cells):
            return role
    return " "
