"""Names what has changed in a state-defining setting, since one stored key may hold several."""

import re

_LEVELS_PATTERN = re.compile(r"; ([^;]+ in \[.*?\])")


def narrow_change(setting: str, value: str, other: str) -> tuple[str, str, str]:
    """Return the user's name for the part of `setting` that differs, and both its values."""
    if setting == "input.series":
        return "input.series or its own series", value, other
    if setting == "formula":
        (formula, _, where), (other_formula, _, other_where) = (
            text.partition("; where ") for text in (value, other)
        )
        if formula == other_formula:
            return "where", where, other_where
        levels, other_levels = map(_LEVELS_PATTERN.findall, (formula, other_formula))
        if levels != other_levels and len(levels) == len(other_levels):
            return "levels", "; ".join(levels), "; ".join(other_levels)
    return setting, value, other
