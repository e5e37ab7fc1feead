"""Converts the library's input (mappings, data frames and arrays) to numeric columns."""

import contextlib
import datetime
import decimal
import functools
import numbers
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.api.categories import convert_to_keys, to_value_array
from streamreg.api.lag_columns import add_own_lags
from streamreg.api.time_values import to_times_ns
from streamreg.core.arrays import Floats, Ints, Mask
from streamreg.core.durations import NANOSECONDS_PER_UNIT
from streamreg.core.errors import UsageError, suggest_name
from streamreg.core.time_zones import validate_time_zone_name
from streamreg.formula.absent_levels import LevelColumns, build_level_columns
from streamreg.formula.condition import Condition, parse_condition
from streamreg.formula.design_rows import DesignRows, split_into_batches
from streamreg.formula.expressions import ExpressionInputs, Field, Lag
from streamreg.formula.formula import Formula, collect_field_names
from streamreg.formula.keys import Level
from streamreg.formula.parser import parse_formula
from streamreg.formula.spellings import Spellings, find_spellings
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.row_validator import RowValidator, ValidationPolicy

TIME_UNITS = ("s", "ms", "us", "ns")
_NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)
_PLAIN_ITEM_TYPES = frozenset([float, int, type(None), np.float64])


@dataclass(frozen=True)
class InputSchema:
    """The fields that a library model reads: those of its formula and its `where`, and the time."""

    formula: Formula
    time_field: str | None = None
    time_unit: str | None = None
    is_ordered: bool = False
    rejects_outliers: bool = False
    condition: Condition | None = None
    time_zone: str | None = None  # None is UTC

    def __post_init__(self) -> None:
        for part in (self.formula, self.condition):
            if part and part.uses_time and self.time_field is None:
                raise UsageError(f'{part.text!r} needs times: name their field, as time="ts"')
        if self.time_unit not in (None, *TIME_UNITS):
            raise UsageError(f"time_unit is {self.time_unit!r}; expected s, ms, us or ns")
        _ = self.spellings  # It raises for conflicting uses of a field.

    @functools.cached_property
    def model_inputs(self) -> ModelInputs:
        return ModelInputs(self.formula, self.condition)

    @functools.cached_property
    def fields(self) -> tuple[str, ...]:
        """The formula's fields, followed by those that only the condition has."""
        return self.formula.fields + self.model_inputs.condition_only_fields

    @property
    def key_fields(self) -> tuple[str, ...]:
        return self.model_inputs.key_fields

    @functools.cached_property
    def _key_names(self) -> frozenset[str]:
        """The columns that are converted to keys."""
        return frozenset([*self.key_fields, *self.lags_by_name])

    @functools.cached_property
    def spellings(self) -> dict[str, Spellings]:
        """By the name of a field, or of a lag of it."""
        spellings = find_spellings(self.model_inputs.expressions)
        lag_fields = {name: lag.source_field for name, lag in self.lags_by_name.items()}
        return spellings | {
            name: spellings[field] for name, field in lag_fields.items() if field in spellings
        }

    @functools.cached_property
    def bare_fields(self) -> tuple[str, ...]:
        """The field of each variable, or nothing unless every variable is only a field."""
        names = tuple(each.name for each in self.formula.variables if isinstance(each, Field))
        return names if len(names) == len(self.formula.variables) else ()

    @functools.cached_property
    def point_fields(self) -> tuple[str, ...]:
        """The fields that a prediction reads from its own row."""
        return tuple(name for name in self.formula.fields if name in self.formula.predictor_inputs)

    @functools.cached_property
    def lags(self) -> tuple[Lag, ...]:
        return self.model_inputs.lags

    @functools.cached_property
    def lags_by_name(self) -> dict[str, Lag]:
        """The formula's lags, by each name under which a prediction may be given one."""
        return {name: lag for lag in self.formula.lags for name in (str(lag), lag.input_name)}

    @functools.cached_property
    def level_columns(self) -> LevelColumns | None:
        return build_level_columns(self.formula)

    @functools.cached_property
    def refuses_weights(self) -> bool:
        return self.is_ordered or self.rejects_outliers

    @functools.cached_property
    def depends_on_order(self) -> bool:
        """Whether the order of the rows affects the fit."""
        return self.refuses_weights or bool(self.lags)

    @functools.cached_property
    def requires_time(self) -> bool:
        """Whether a row must have a time to be added to the model."""
        orders_by_time = self.depends_on_order and self.time_field is not None
        return self.model_inputs.uses_time or orders_by_time

    @property
    def time_unit_ns(self) -> int | None:
        return NANOSECONDS_PER_UNIT[self.time_unit] if self.time_unit else None

    @functools.cached_property
    def validator(self) -> RowValidator:
        """The validator for rows that are added to the model."""
        return RowValidator(ValidationPolicy(requires_time=self.requires_time))

    @functools.cached_property
    def response_field(self) -> str | None:
        """The field that the `y` argument supplies, if exactly one occurs only in the response."""
        fields = set(collect_field_names([self.formula.response])) - set(self.point_fields)
        return fields.pop() if len(fields) == 1 else None

    def read_rows(self, x: Any, y: Any, w: Any) -> tuple[ExpressionInputs, Floats | None]:
        """Convert the arguments of `learn_many`. Return the columns and the weights."""
        if y is not None and self.response_field is None:
            raise UsageError(
                f"response {self.formula.response} is not a single field: omit y, and pass it in x"
            )
        overrides = {} if y is None else {str(self.response_field): y}
        inputs, raw = self._read_inputs(x, self.fields, overrides, self.requires_time)
        if inputs.row_count > 1 and not isinstance(y, np.ndarray) and np.isscalar(y):
            raise UsageError(f"y is a single value, but there are {inputs.row_count:,} rows")
        if type(x) is not dict or w is not None:  # Otherwise only y can have an index.
            _require_equal_indexes(x, y, w)
        self._require_declared_levels(inputs, raw, self.fields, skips_filtered=True)
        return inputs, None if w is None else _read_weights(w, x, inputs.row_count)

    def evaluate_batches(self, x: Any, y: Any, w: Any) -> Iterator[tuple[DesignRows, Mask]]:
        """Return batches of evaluated rows with their validity masks, for residuals and plots."""
        inputs, weights = self.read_rows(x, y, w)
        validator = RowValidator(ValidationPolicy())
        for batch, batch_weights in split_into_batches(add_own_lags(self.lags, inputs), weights):
            rows, is_valid = validator.validate_rows(self.formula, batch, batch_weights)
            yield rows, is_valid & self.condition.evaluate(batch) if self.condition else is_valid

    def read_points(self, x: Any, includes_time: bool = False) -> ExpressionInputs:
        """Convert the argument of a prediction. Every field that it does not need is NaN.

        A field that is only lagged is needed from the second row on, and may be absent if it is
        the response. A lag that `x` has as a column is among the result's fields.
        """
        lagged_fields = set(self.formula.predictor_fields) - set(self.point_fields)
        available = _get_column_names(x) if self.lags else None
        absent_fields = {
            name
            for name in lagged_fields
            if (name == self.response_field if available is None else name not in available)
        }
        needed_fields = set(self.formula.predictor_fields) - absent_fields
        fields = [name for name in self.formula.fields if name in needed_fields]
        given_lags = [] if available is None else [n for n in self.lags_by_name if n in available]
        includes_time |= self.formula.uses_time
        inputs, raw = self._read_inputs(x, fields + given_lags, {}, includes_time)
        if not raw:
            inputs = inputs._replace(row_count=_count_rows(x))
        if inputs.row_count > 1 and not given_lags:
            select_columns(x, [name for name in absent_fields if name != self.response_field])
        # `where` may exist to exclude a level, and rows that it filters may still be predicted.
        checked_fields = set(fields) - set(self.condition.fields if self.condition else ())
        self._require_declared_levels(inputs, raw, checked_fields, skips_filtered=False)
        if not self.lags:
            return inputs
        unread_columns = dict.fromkeys(self.fields, np.full(inputs.row_count, np.nan))
        return inputs._replace(fields={**unread_columns, **inputs.fields})

    def _read_inputs(
        self, x: Any, fields: Sequence[str], overrides: Mapping[str, Any], includes_time: bool
    ) -> tuple[ExpressionInputs, dict[str, Any]]:
        """Return `fields` from `overrides` or else from `x`, converted and as given.

        A scalar is broadcast to all rows.
        """
        time_field = self.time_field if includes_time else None
        names_in_x = [name for name in fields if name not in overrides]
        raw = select_columns(x, [*names_in_x, time_field] if time_field else names_in_x)
        raw.update(overrides)
        key_names, response_field = self._key_names, self.response_field
        columns: dict[str, Floats] = {}
        shapes = set()
        for name in fields:
            column = columns[name] = (
                convert_to_keys(name, raw[name], self.spellings.get(name))
                if name in key_names
                else _convert_to_floats(name, raw[name], name != response_field)
            )
            shapes.add(column.shape)
        times_ns = None
        if time_field:
            times_ns = to_times_ns(time_field, raw[time_field], self.time_unit_ns, self.time_zone)
            shapes.add(times_ns.shape)
        if len(shapes) == 1 and (shape := shapes.pop()):
            return ExpressionInputs(shape[0], columns, times_ns), raw
        return _broadcast_scalars(columns, time_field, times_ns), raw

    def _require_declared_levels(
        self,
        inputs: ExpressionInputs,
        raw: Mapping[str, Any],
        fields: Collection[str],
        skips_filtered: bool,
    ) -> None:
        """Raise UsageError if one of `fields` has a level that is not declared."""
        for name, levels in self.formula.field_levels.items():
            if name not in fields:
                continue
            is_undeclared = ~(levels.contains(keys := inputs.fields[name]) | np.isnan(keys))
            if skips_filtered and is_undeclared.any():
                is_undeclared &= ~self.model_inputs.find_filtered(inputs)
            if is_undeclared.any():
                values = np.broadcast_to(to_value_array(name, raw[name]), inputs.row_count)
                value_text = f"{values.item(int(is_undeclared.argmax()))!r:.60}"
                raise UsageError(levels.describe_undeclared(name, value_text))


def parse_schema(
    formula: str,
    time: str | None,
    time_unit: str | None,
    is_ordered: bool,
    rejects_outliers: bool,
    where: str | None,
    time_zone: str | None,
    levels: Mapping[str, Sequence[Level]] | None,
) -> InputSchema:
    """Return the schema of a model's arguments. Raises UsageError if one is invalid."""
    if not isinstance(levels, Mapping | None):
        raise UsageError(f'levels is {levels!r:.60}; expected a mapping, as {{"mode": ["a", "b"]}}')
    if not isinstance(where, str | None):
        raise UsageError(f'where is {where!r:.60}; expected text, as "x > 0"')
    time_zone = None if time_zone in (None, "UTC") else validate_time_zone_name(str(time_zone))
    parsed = parse_formula(formula, levels=levels, time_zone=time_zone)
    condition = None if where is None else parse_condition(where, time_zone)
    return InputSchema(parsed, time, time_unit, is_ordered, rejects_outliers, condition, time_zone)


def _broadcast_scalars(
    columns: Mapping[str, Floats], time_field: str | None, times_ns: Ints | None
) -> ExpressionInputs:
    """Repeat each scalar for the rows of the other columns, which must be of equal length."""
    named_times = {} if times_ns is None else {str(time_field): times_ns}
    lengths = {name: len(each) for name, each in {**columns, **named_times}.items() if each.ndim}
    if len(set(lengths.values())) > 1:
        details = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise UsageError(f"the columns differ in length: {details}")
    row_count = max(lengths.values(), default=1)
    if times_ns is not None and not times_ns.ndim:
        times_ns = np.full(row_count, times_ns)
    fields = {
        name: each if each.ndim else np.full(row_count, each) for name, each in columns.items()
    }
    return ExpressionInputs(row_count, fields, times_ns)


def select_columns(x: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return the columns `names` of `x`. The columns of a plain array are matched by position."""
    try:
        if type(x) is dict:
            return {name: x[name] for name in names}
        if _is_record_list(x) and set(map(type, x)) == {dict}:
            return {name: [row[name] for row in x] for name in names}
    except KeyError:
        pass  # The general path raises an error that suggests a name.
    names = list(dict.fromkeys(names))
    if hasattr(x, "collect"):
        raise UsageError("x is a lazy frame: collect it, or pass its batches one at a time")
    if _is_record_list(x):
        return {name: [select_columns(row, [name])[name] for row in x] for name in names}
    if (available := _get_column_names(x)) is not None:
        for name in names:
            if name not in available:
                raise UsageError(f"x has no {name!r}; {suggest_name(name, map(str, available))}")
        return {name: x[name] for name in names}
    if len(names) == 1 and np.ndim(x) < 2:
        return {names[0]: x}
    array = np.asarray(x)
    if array.dtype.kind == "U":  # NumPy has converted any numbers among the texts.
        array = np.asarray(x, object)
    if array.ndim != 2 or array.shape[1] != len(names):
        raise UsageError(f"x has shape {array.shape}; expected a column for each of {names}")
    return dict(zip(names, array.T, strict=True))


def _is_record_list(x: Any) -> bool:
    return isinstance(x, (list, tuple)) and bool(x) and isinstance(x[0], Mapping)


def _get_column_names(x: Any) -> Any:
    """Return the names of the columns of `x`, or None if it has none."""
    if type(x) is dict:
        return x
    if _is_record_list(x):
        return x[0]
    available = getattr(x, "columns", x if isinstance(x, Mapping) else None)
    if available is None and hasattr(x, "keys") and any(isinstance(k, str) for k in x.index[:1]):
        return x.index  # a row of a pandas frame
    return x.dtype.names if available is None and isinstance(x, np.ndarray) else available


def _count_rows(x: Any) -> int:
    """Return the length of the first named column of `x`, or 1 if it has none or is a scalar."""
    names = _get_column_names(x)
    columns = select_columns(x, [] if names is None else list(names)[:1]).values()
    return next((len(column) for column in columns if np.ndim(column)), 1)


def _convert_to_floats(name: str, values: Any, allows_booleans: bool = True) -> Floats:
    """Return a scalar or a column as float64, with NaN for missing values."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype == np.float64:
        return values
    # NumPy would silently convert a True among numbers to 1.
    hides_booleans = (
        isinstance(values, list | tuple) and not allows_booleans and bool in set(map(type, values))
    )
    array = np.asarray(values, object if hides_booleans else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim > 1:
        raise UsageError(f"{name} has shape {array.shape}; expected one column")
    if array.dtype.kind in "fiu" or (allows_booleans and array.dtype.kind == "b"):
        floats = array.astype(np.float64, copy=False)
    else:
        items = array.ravel() if array.dtype.kind in "mM" else array.ravel().tolist()
        floats = _convert_items(name, items, allows_booleans).reshape(array.shape)
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values).reshape(floats.shape), np.nan, floats)
    return floats


def _convert_items(name: str, items: Collection[Any], allows_booleans: bool) -> Floats:
    if _PLAIN_ITEM_TYPES.issuperset(map(type, items)):
        with contextlib.suppress(OverflowError):
            return np.array(items, np.float64)
    return np.array([_convert_to_float(name, item, allows_booleans) for item in items])


def _convert_to_float(name: str, value: Any, allows_booleans: bool) -> float:
    if value is None or type(value).__name__ == "NAType":
        return np.nan
    if isinstance(value, datetime.date | np.datetime64):
        raise UsageError(f'{name} holds times: use trend() in the formula, with time="{name}"')
    excluded_types = np.timedelta64 if allows_booleans else (np.timedelta64, bool, np.bool_)
    if not isinstance(value, _NUMBER_TYPES) or isinstance(value, excluded_types):
        hint = "; for a factor, declare its levels" if isinstance(value, str) else ""
        raise UsageError(f"{name} has the value {value!r:.60}, which is not a number{hint}")
    try:
        return float(value)
    except OverflowError:
        return np.inf


def _read_weights(w: Any, x: Any, row_count: int) -> Floats:
    weights = _convert_to_floats("w", select_columns(x, [w])[w] if isinstance(w, str) else w)
    if weights.ndim and len(weights) != row_count:
        raise UsageError(f"w has {len(weights):,} weights for {row_count:,} rows")
    if (weights < 0).any():
        raise UsageError(f"w has the weight {np.nanmin(weights):g}, but none may be negative")
    return np.array(np.broadcast_to(weights, row_count))


def _require_equal_indexes(*arguments: Any) -> None:
    """Reject pandas objects with different indexes: rows are matched by position, not by label."""
    indexes = [
        argument.index
        for argument in arguments
        if hasattr(getattr(argument, "index", None), "equals")
    ]
    if len(indexes) > 1 and not all(indexes[0].equals(index) for index in indexes[1:]):
        raise UsageError("x, y and w have different indexes: align them, or pass arrays")
