"""Converts a decoded column to the keys of `streamreg.formula.keys`."""

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats
from streamreg.core.columns import Column, ValueKind
from streamreg.formats import values
from streamreg.formula.keys import (
    LOGICAL_TEXTS,
    MAX_EXACT_INTEGER,
    hash_texts,
    is_text_key,
)
from streamreg.formula.spellings import Spellings

# By a text's first byte.
_MAY_START_NUMBER = np.isin(np.arange(256), list(b"0123456789+-. \t\n\r\f\v"))
_MAY_START_LOGICAL = np.isin(np.arange(256), list(b"tTfF"))


def convert_to_category_keys(column: Column, spellings: Spellings | None = None) -> Floats:
    """Return each row's key, which is NaN for null, empty text, an array or an object."""
    is_text = column.has_kind(ValueKind.TEXT) & (column.text_lengths > 0)
    if is_text.all():
        return _convert_texts(column, spellings)
    numbers = values.to_floats(column.keep_rows(~column.has_kind(ValueKind.TEXT)))
    keys = np.where(np.isfinite(numbers) & ~is_text_key(numbers), numbers, np.nan)
    np.copyto(keys, column.integers, where=column.has_kind(ValueKind.BOOLEAN))
    is_inexact = column.has_kind(ValueKind.INTEGER) & (np.abs(keys) >= MAX_EXACT_INTEGER)
    if len(rows := np.flatnonzero(is_inexact)):
        keys[rows] = hash_texts(values.to_labels(column.take(rows)))
    if spellings:
        keys = spellings.convert_numbers(keys)
    if len(rows := np.flatnonzero(is_text)):
        keys[rows] = _convert_texts(column.take(rows), spellings)
    return keys


def _convert_texts(column: Column, spellings: Spellings | None) -> Floats:
    """Return the keys of a column in which every row has text that is not empty."""
    texts = column.texts
    keys = hash_texts(texts)
    first_bytes = texts.data[texts.starts]
    rows = np.flatnonzero(_MAY_START_NUMBER[first_bytes])
    if spellings:
        _, first_indices, inverse = np.unique(keys[rows], return_index=True, return_inverse=True)
        distinct_texts = (texts.get_bytes(row) or b"" for row in rows[first_indices].tolist())
        distinct_keys = [
            spellings.compute_key(text.decode(errors="replace")) for text in distinct_texts
        ]
        keys[rows] = np.array(distinct_keys)[inverse]
    elif len(rows):
        numbers = values.to_floats(column.take(rows))
        keys[rows] = np.where(np.abs(numbers) < MAX_EXACT_INTEGER, numbers, keys[rows])
    if _MAY_START_LOGICAL[first_bytes].any():
        logical_keys = hash_texts(binary_arrays.from_list(list(map(str.encode, LOGICAL_TEXTS))))
        for key, value in zip(logical_keys, LOGICAL_TEXTS.values(), strict=True):
            np.putmask(keys, keys == key, value)
    return keys
