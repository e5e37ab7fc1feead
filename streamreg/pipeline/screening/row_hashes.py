"""Hashes of rows, by which a row that arrives again is recognized. They are stored."""

import math
from collections.abc import Callable

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel

_MULTIPLIER = 0x5851F42D4C957F2D  # odd, so that the product is a bijection


type RowHasher = Callable[[Ints | None, Floats], Ints]


class RowHashCache:
    """The hashes of one batch, which its filters share. Its arrays must not be modified."""

    def __init__(self, event_times_ns: Ints, fields: Floats) -> None:
        self._event_times_ns, self._fields = event_times_ns, fields
        self._hashes: Ints | None = None

    def hash_rows(self, event_times_ns: Ints | None, fields: Floats) -> Ints:
        """Return the result of `hash_rows`, which is computed once for the batch's own arrays."""
        if event_times_ns is not self._event_times_ns or fields is not self._fields:
            return hash_rows(event_times_ns, fields)
        if self._hashes is None:
            self._hashes = hash_rows(event_times_ns, fields)
        return self._hashes


def hash_rows(event_times_ns: Ints | None, fields: Floats) -> Ints:
    """Return an odd 64-bit hash of each row's time, if given, and of its readings."""
    hashes = np.empty(fields.shape[1], np.int64)
    _hash_rows(np.zeros_like(hashes) if event_times_ns is None else event_times_ns, fields, hashes)
    return hashes


@kernel
def _hash_rows(event_times_ns: Ints, fields: Floats, hashes: Ints) -> None:
    """Each loop is over the rows, so that it is vectorized."""
    for row in range(len(hashes)):
        hashes[row] = _mix_bits(event_times_ns[row])
    for field in range(len(fields)):
        for row in range(len(hashes)):
            value, row_hash = fields[field, row], hashes[row]
            mixed = _mix_bits((row_hash ^ int(np.float64(value).view(np.int64))) + field + 1)
            # An absent field adds nothing, so a model that is added later changes few hashes.
            hashes[row] = row_hash if math.isnan(value) else mixed
    for row in range(len(hashes)):
        hashes[row] |= 1


@helper
def wrap_index(index: int, size: int) -> int:
    """Return `index % size` for a `size` that is a power of two, without the sign checks of `%`."""
    return index & (size - 1)


@helper
def _mix_bits(value: int) -> int:
    value = (value ^ ((value >> 32) & 0xFFFFFFFF)) * _MULTIPLIER
    return value ^ ((value >> 29) & 0x7FFFFFFFF)
