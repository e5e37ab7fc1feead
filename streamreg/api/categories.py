"""Converts the library's columns of text, logicals and numbers to keys, and finds their levels."""

import decimal
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamreg.core.arrays import Floats
from streamreg.core.errors import UsageError
from streamreg.formula.keys import MAX_EXACT_INTEGER, Level, compute_key
from streamreg.formula.levels import sort_levels
from streamreg.formula.spellings import Spellings


def convert_to_keys(name: str, values: Any, spellings: Spellings | None = None) -> Floats:
    """Return a scalar or a column as the keys of `formula.keys`, with NaN for missing values."""
    array = to_value_array(name, values)
    if array.dtype.kind in "fiub":
        numbers = array.astype(np.float64)
        if not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return spellings.convert_numbers(numbers) if spellings else numbers
    items = array.ravel().tolist()
    try:
        keys = {item: _compute_key(name, item, spellings) for item in dict.fromkeys(items)}
    except TypeError:  # An item is not hashable, and so is no level.
        keys = {item: _compute_key(name, item, spellings) for item in items}
    return np.fromiter(map(keys.__getitem__, items), np.float64, len(items)).reshape(array.shape)


def to_value_array(name: str, values: Any) -> NDArray[Any]:
    """Return a scalar or one column as an array, in which each value keeps its type."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    # NumPy would convert a NaN among the texts of a list to "nan".
    array = np.asarray(values, None if hasattr(values, "dtype") else object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim > 1 or array.dtype.kind in "mM":
        raise UsageError(
            f"{name} has shape {array.shape} and dtype {array.dtype}; expected one column of "
            "text, numbers or booleans"
        )
    return array


def has_categories(column: Any) -> bool:
    """Return whether R would treat `column` as a factor: it is categorical, or has only text."""
    if _get_categories(column) is not None:
        return True
    if (array := np.asarray(column)).dtype.kind not in "OUT":
        return False
    values = [value for value in array.tolist() if not _is_missing(value)]
    return bool(values) and all(isinstance(value, str) for value in values)


def find_levels(name: str, column: Any) -> list[Level]:
    """Return the categories of `column` in their order, or else its values sorted as in R."""
    if (categories := _get_categories(column)) is not None:
        return list(categories)
    values = dict.fromkeys(to_value_array(name, column).tolist())
    return sort_levels(value for value in values if not np.isnan(_compute_key(name, value)))


def _get_categories(column: Any) -> Any:
    """Return the declared values of a pandas categorical or a Polars enum, or None."""
    categories: Any = getattr(getattr(column, "dtype", None), "categories", None)
    return categories.to_list() if hasattr(categories, "to_list") else None


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _compute_key(name: str, value: Any, spellings: Spellings | None = None) -> float:
    convert_value = spellings.compute_key if spellings else compute_key
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or type(value).__name__ == "NAType":
        return np.nan
    if isinstance(value, str | int):
        return convert_value(value)
    if isinstance(value, numbers.Real | decimal.Decimal) and not isinstance(value, np.generic):
        return convert_value(float(value))
    raise UsageError(f"{name} has the value {value!r:.60}; expected text, a number or a boolean")
