"""The levels of a factor, with R's labels and R's order."""

import functools
import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streamreg.core.arrays import Floats, Mask
from streamreg.core.errors import UsageError
from streamreg.formula.keys import Level, compute_exact_key, find_keys

MAX_LEVELS = 101
MAX_LEVEL_LENGTH = 256
_MAX_LISTED_LEVELS = 12
# The Unicode collation order of ASCII punctuation, which precedes digits and letters.
_PUNCTUATION_ORDER = "\t _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


class LogicalLetter(str):
    """`T` or `F` in a column that has nothing else, which R reads as logical."""

    __slots__ = ()


@dataclass(frozen=True)
class Levels:
    """The values that a factor may take. The first is the reference level."""

    values: tuple[Level, ...]

    @functools.cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(map(format_level, self.values))

    @functools.cached_property
    def keys(self) -> Floats:
        return np.array([compute_exact_key(value) for value in self.values])

    def contains(self, keys: Floats) -> Mask:
        return find_keys(self.keys, keys) < len(self.values)

    def find_indices(self, keys: Floats) -> Floats:
        """Return the index of each key's level, or NaN if it has none."""
        indices = find_keys(self.keys, keys)
        return np.where(indices < len(self.values), indices, np.nan)

    def format_key(self, key: float) -> str:
        """Return the label of the level that has `key`."""
        return self.labels[int(np.flatnonzero(self.keys == key)[0])]

    def describe_undeclared(self, name: str, value_text: str) -> str:
        """Return the error detail for a value of the field `name` that is not a level."""
        labels = ", ".join(self.labels[:_MAX_LISTED_LEVELS])
        ellipsis = ", ..." if len(self.labels) > _MAX_LISTED_LEVELS else ""
        return f"{name} is {value_text}, which is not one of its levels ({labels}{ellipsis})"


def build_levels(name: str, values: Sequence[Level]) -> Levels:
    """Return the levels of the factor `name`. Raises UsageError if `values` cannot be levels."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise UsageError(f"the levels of {name} must be a list, not {values!r}")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not 2 <= len(values) <= MAX_LEVELS:
        raise UsageError(
            f"a factor needs 2 to {MAX_LEVELS} levels, but {name} has {len(values):,}"
            + (f": {values[0]!r}" if len(values) == 1 else "")
        )
    seen: dict[float | str, Level] = {}
    for value in values:
        if not isinstance(value, str | int | float) or math.isnan(key := compute_exact_key(value)):
            raise UsageError(
                f"{value!r} cannot be a level of {name}; expected text, a number, true or false"
            )
        if len(label := format_level(value)) > MAX_LEVEL_LENGTH:
            raise UsageError(f"a level of {name} is longer than {MAX_LEVEL_LENGTH} characters")
        if (other := seen.get(key, seen.get(label))) is not None:
            raise UsageError(f"{other!r} and {value!r} are the same level of {name}")
        seen[key] = seen[label] = value
    return Levels(tuple(values))


def sort_levels(values: Iterable[Level]) -> list[Level]:
    """Sort as R's `factor` does: numbers by value, and text as in an English locale."""
    values = list(values)
    if any(isinstance(value, str) for value in values):
        return sorted(values, key=lambda value: _compute_collation_key(format_level(value)))
    return sorted(values)


def format_level(value: Level) -> str:
    """Return `value` as R's `as.character` does."""
    if isinstance(value, bool | LogicalLetter):
        return str(value in (True, "T")).upper()
    return format_r_number(value) if isinstance(value, float) else str(value)


def format_r_number(value: float) -> str:
    """Return up to 15 significant digits, in scientific notation only if that is shorter."""
    if not math.isfinite(value):
        return "Inf"
    rounded = float(f"{value:.15g}") + 0.0
    fixed = np.format_float_positional(rounded, trim="-")
    return min(fixed, np.format_float_scientific(rounded, trim="-"), key=len)


def _compute_collation_key(text: str) -> tuple[list[int], str, str]:
    """Compare base characters first, then accents, and then case, with lower case first."""
    folded = unicodedata.normalize("NFD", text.casefold())
    weights = [
        _PUNCTUATION_ORDER.find(character) - len(_PUNCTUATION_ORDER)
        if character in _PUNCTUATION_ORDER
        else ord(character)
        for character in folded
        if not unicodedata.combining(character)
    ]
    return weights, folded, text.swapcase()
