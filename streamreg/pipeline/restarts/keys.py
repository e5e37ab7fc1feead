"""Keys: the values of a `restart.field` as floats that are equal if the values are."""

from collections.abc import Sequence

import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Floats
from streamreg.core.columns import Column, ValueKind
from streamreg.core.hashing import hash_keys
from streamreg.formats import values
from streamreg.formats.sentinels import match_sentinels

_MAX_EXACT_INTEGER = 2.0**53
_HASH_RANGE = 2.0**32
_MISSING_TEXTS = (b"", b"NA", b"N/A", b"NaN", b"nan", b"null")


def convert_to_keys(column: Column, missing_sentinels: Sequence[float | str]) -> Floats:
    """Return a key for each row, or NaN if it has no value.

    A number is its own key, also if it is written as text. Other texts, and integers that a float
    cannot hold, are hashed to a key of at least 2**64.
    """
    numbers = values.to_floats(column)
    keys = np.where(np.isfinite(numbers), numbers, np.nan)
    np.copyto(keys, column.integers, where=column.has_kind(ValueKind.BOOLEAN))
    is_label = column.has_kind(ValueKind.TEXT) | column.has_kind(ValueKind.INTEGER)
    if len(rows := np.flatnonzero(is_label & ~(np.abs(keys) < _MAX_EXACT_INTEGER))):
        labels = values.to_labels(column.take(rows))
        keys[rows] = (_HASH_RANGE + hash_keys(labels) % _HASH_RANGE) * _HASH_RANGE
        for text in _MISSING_TEXTS:
            keys[rows[binary_arrays.match_string(labels, text)]] = np.nan
    if missing_sentinels:
        keys[match_sentinels(column, missing_sentinels, numbers)] = np.nan
    return keys


def format_key_change(field_name: str, previous_key: float, key: float) -> str:
    """Describe a change of the field, with its values unless one is a hash."""
    if max(abs(previous_key), abs(key)) >= _MAX_EXACT_INTEGER:
        return f"{field_name} changed"
    return f"{field_name} changed from {previous_key:.16g} to {key:.16g}"
