"""Finds the values that mean "no reading": those of `input.missing` and `fit --na`."""

from collections.abc import Sequence

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Mask
from streamreg.core.columns import Column, ValueKind
from streamreg.formats import float32, values

# These texts also match the float that they name.
_NON_FINITE_TEXTS = ("nan", "inf", "-inf", "infinity", "-infinity")


def match_sentinels(
    column: Column, sentinels: Sequence[float | str], numbers: Floats | None = None
) -> Mask:
    """Return the mask of the rows that equal a sentinel. `numbers` is `to_floats(column)`.

    A number also matches a text that holds it. A text must match exactly.
    """
    is_match = np.zeros(len(column.kinds), np.bool_)
    if numeric_sentinels := [value for value in sentinels if not isinstance(value, str)]:
        numbers = values.to_floats(column) if numbers is None else numbers
        is_match = float32.match_numbers(numbers, numeric_sentinels)
    for text in (value for value in sentinels if isinstance(value, str)):
        is_match |= binary_arrays.match_string(column.texts, text.encode())
        if text.lower() in _NON_FINITE_TEXTS:
            is_equal = (
                np.isnan(column.floats) if text.lower() == "nan" else column.floats == float(text)
            )
            is_match |= is_equal & column.has_kind(ValueKind.FLOAT)
    return is_match
