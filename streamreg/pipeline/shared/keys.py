"""Keys of shared readings, and references to them.

A key is a nonzero 51-bit hash. A row that lacks a shared field has a reference in its place: a
quiet NaN whose payload is the key. So the key passes through every buffer with no column of its
own, and the stages before the join see an absent value.
"""

from collections.abc import Sequence

import numpy as np

from streamreg.core.arrays import Floats, Ints
from streamreg.core.binary_arrays import BinaryArray, get_slice
from streamreg.core.jit import kernel

NO_KEY = 0
_KEY_MASK, _QUIET_NAN_BITS = 2**51 - 1, 0x7FF8 << 48
_MULTIPLIER = 0x5851F42D4C957F2D


def compute_keys(parts: Sequence[BinaryArray], row_count: int) -> Ints:
    """Return each row's key from its labels. The result is stored, so it must never change."""
    hashes = np.ones(row_count, np.int64)
    for part in parts:
        _update_hashes(part, hashes)
    keys: Ints = np.maximum(hashes & _KEY_MASK, 1)
    return keys


def encode_references(keys: Ints) -> Floats:
    """Return a reference to each of `keys`, and a plain NaN for NO_KEY."""
    references: Floats = (keys | _QUIET_NAN_BITS).view(np.float64)
    return references


def decode_references(values: Floats) -> Ints:
    """Return the key of each reference, and NO_KEY for any other value."""
    keys: Ints = (values.view(np.int64) & _KEY_MASK) * np.isnan(values)
    return keys


@kernel
def _update_hashes(labels: BinaryArray, hashes: Ints) -> None:
    for row in range(len(hashes)):
        state = (hashes[row] + labels.lengths[row]) * _MULTIPLIER
        for byte in labels.data[get_slice(labels, row)]:
            state = (state ^ ((state >> 32) & 0xFFFFFFFF) ^ np.int64(byte)) * _MULTIPLIER
        hashes[row] = state ^ ((state >> 32) & 0xFFFFFFFF)
