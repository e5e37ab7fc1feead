"""Keys: numbers, logicals and text as floats that are equal if the values are.

A number is its own key, also when written as text, and a logical is 0 or 1. Other text is hashed
to 57 bits, in a range of floats that no reading reaches. NaN is a missing value. Keys are stored in
reorder buffers and joins, so the hash must not change. `formula.spellings` says where text that
reads as a number is hashed too.
"""

import functools
import re
from typing import TypeGuard

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.binary_arrays import BinaryArray, get_slice
from streamreg.core.jit import kernel

type Level = str | int | float | bool

MAX_EXACT_INTEGER = 2**53
LOGICAL_TEXTS = {
    spelling: value
    for value in (False, True)
    for spelling in (str(value), str(value).lower(), str(value).upper())
}
_MIN_TEXT_KEY, _MAX_TEXT_KEY = 2.0**960, 2.0**992
_MIN_TEXT_KEY_BITS = (1023 + 960) << 52
_HASH_MASK = 2**57 - 1
_FNV_OFFSET, _FNV_PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3
_NUMBER_PATTERN = re.compile(r"\s*[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?\s*", re.ASCII)


class NumberSpelling(str):
    """The label of a level that stands for a number, and so equals any spelling of it."""

    __slots__ = ()


@functools.lru_cache(maxsize=4096, typed=True)
def compute_key(value: Level) -> float:
    """Return the key of one value."""
    if isinstance(value, int) and abs(value) >= MAX_EXACT_INTEGER:
        value = str(value)
    if not isinstance(value, str):
        return float(value) if abs(value) < _MIN_TEXT_KEY else np.nan
    if value in LOGICAL_TEXTS:
        return float(LOGICAL_TEXTS[value])
    if _NUMBER_PATTERN.fullmatch(value) and abs(float(value)) < MAX_EXACT_INTEGER:
        return float(value)
    return _hash_text(value) if value else np.nan


@functools.lru_cache(maxsize=4096, typed=True)
def compute_exact_key(value: Level) -> float:
    """Return the key of one value, where text is a number only in that number's shortest form."""
    key = compute_key(value)
    is_other_form = is_number_text(value) and value != repr(key + 0.0).removesuffix(".0")
    return _hash_text(str(value)) if is_other_form else key


def is_number_text(value: Level) -> TypeGuard[str]:
    """Return whether `value` is text that reads as a number."""
    is_text = isinstance(value, str) and not isinstance(value, NumberSpelling)
    return is_text and bool(_NUMBER_PATTERN.fullmatch(str(value)))


def hash_texts(texts: BinaryArray) -> Floats:
    """Return the text key of each of `texts`, none of which may be null."""
    key_bits = np.empty(texts.size, np.int64)
    _hash_texts(texts, key_bits)
    return key_bits.view(np.float64)


def is_text_key(keys: Floats) -> Mask:
    return (keys >= _MIN_TEXT_KEY) & (keys < _MAX_TEXT_KEY)


def mask_text_keys(keys: Floats) -> Floats:
    """Return the numbers among `keys`, with NaN for text. A column of numbers is not copied."""
    may_have_text = np.count_nonzero(keys >= _MIN_TEXT_KEY)  # On few rows, `any` is slower.
    return np.where(is_text_key(keys), np.nan, keys) if may_have_text else keys


def find_keys(known_keys: Floats, keys: Floats) -> Ints:
    """Return the index of each of `keys` in `known_keys`, or their count if it is not there."""
    indices = np.empty(len(keys), np.int64)
    _find_keys(known_keys, keys.copy(), indices)  # A view would need another compilation.
    return indices


def _hash_text(text: str) -> float:
    return float(hash_texts(binary_arrays.from_list([text.encode(errors="replace")]))[0])


@kernel
def _find_keys(known_keys: Floats, keys: Floats, indices: Ints) -> None:
    """A linear search, which unlike a binary one has no branch to mispredict."""
    indices[:] = len(known_keys)
    for index, known_key in enumerate(known_keys):
        for row in range(len(keys)):
            indices[row] = index if keys[row] == known_key else indices[row]


@kernel
def _hash_texts(texts: BinaryArray, key_bits: Ints) -> None:
    """64-bit FNV-1a, folded to 57 bits."""
    for index in range(len(key_bits)):
        state = _FNV_OFFSET
        for byte in texts.data[get_slice(texts, index)]:
            state = (state ^ int(byte)) * _FNV_PRIME
        key_bits[index] = _MIN_TEXT_KEY_BITS + ((state ^ (state >> 57 & 127)) & _HASH_MASK)
