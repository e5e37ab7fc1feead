"""Compares readings with configured numbers, which a source may have rounded to 32 bits.

A 32-bit -999.9 arrives as -999.9000244140625 from Avro or Parquet, and as one of several decimal
texts from JSON. Only those exact values match: there is no tolerance, and no reading is changed.
"""

import functools
from collections.abc import Sequence

import numpy as np

from streamreg.core.arrays import Floats, Mask

_LIMITS = np.finfo(np.float32)


def match_numbers(readings: Floats, numbers: Sequence[float]) -> Mask:
    """Return the mask of the `readings` that equal one of `numbers`, in 64 or in 32 bits."""
    return np.isin(readings, [form for number in numbers for form in _list_forms(number)])


def match_range(readings: Floats, minimum: float, maximum: float) -> Mask:
    """Return the mask of the `readings` that are between the bounds, or match either."""
    is_in_range = (readings >= minimum) & (readings <= maximum)
    if not is_in_range.all():
        is_in_range |= match_numbers(readings, (minimum, maximum))
    return is_in_range


@functools.cache
def _list_forms(number: float) -> frozenset[float]:
    """Return `number`, and the values that it can have after it is stored in 32 bits."""
    if not float(_LIMITS.smallest_normal) <= abs(number) < 2.0**128 - 2.0**103:
        return frozenset([number])  # It would underflow or overflow.
    widened = float(np.float32(number))
    # C's round-trip precision, and the default precision of its %f.
    forms = {number, widened, float(f"{widened:.9g}")}
    if np.float32(fixed_point := float(f"{widened:f}")) == widened:
        forms.add(fixed_point)
    if number == widened and not float(number).is_integer():
        forms.add(float(str(np.float32(number))))  # the shortest text, which Java writes
    return frozenset(forms)
