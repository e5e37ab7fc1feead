"""The expression tree of a formula, with each node's R notation and evaluation."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import special

from streamreg.core import double_double_arrays
from streamreg.core.arrays import Floats, Ints
from streamreg.core.double_double_arrays import Operation
from streamreg.core.durations import SECOND_NS, parse_duration
from streamreg.core.time_zones import convert_to_local, load_time_zone
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.keys import mask_text_keys
from streamreg.formula.levels import format_r_number

FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
IDENTIFIER_PATTERN = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_OPERATIONS = {
    "+": Operation.ADD,
    "-": Operation.SUBTRACT,
    "*": Operation.MULTIPLY,
    "/": Operation.DIVIDE,
}
ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_DOUBLE_DOUBLE_EXPONENTS = range(1, 65)
_HOUR_NS = 3600 * SECOND_NS
_EPOCH_WEEKDAY = 4  # 1970-01-01 was a Thursday.


class ExpressionInputs(NamedTuple):
    """The columns on which expressions are evaluated."""

    row_count: int
    fields: Mapping[str, Floats]
    event_times_ns: Ints | None = None  # Unix nanoseconds


class Expression:
    """A node of the expression tree. `str()` returns its R notation.

    A subclass overrides `evaluate`, `evaluate_floats` or both.
    """

    uses_time = False  # whether the node itself reads the event time

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        """Return a double-double column of shape (rows, 2)."""
        return double_double_arrays.from_floats(self.evaluate_floats(inputs))

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        """Return a float64 column, which may be read-only or one of `inputs`."""
        return _round_to_floats(self.evaluate(inputs))

    def evaluate_keys(self, inputs: ExpressionInputs) -> Floats:
        """Return a column of keys, in which text is a value and not NaN."""
        return self.evaluate_floats(inputs)

    @property
    def source_field(self) -> str | None:
        """The field whose values this node passes on unchanged, if there is one."""
        return None

    @property
    def key_operands(self) -> tuple[Expression, ...]:
        """The children that may be text or logicals."""
        return ()

    @property
    def children(self) -> list[Expression]:
        values = list(vars(self).values())  # Another thread may add a cached property.
        members = (value if isinstance(value, tuple) else [value] for value in values)
        return [child for member in members for child in member if isinstance(child, Expression)]

    def iter_nodes(self) -> Iterator[Expression]:
        """Yield this node and its descendants in preorder."""
        yield self
        for child in self.children:
            yield from child.iter_nodes()


@dataclass(frozen=True)
class Number(Expression):
    value: float
    uses_r_notation: bool = field(default=False, compare=False)  # 1e+05 in place of 100000

    def __str__(self) -> str:
        if self.uses_r_notation and float(text := format_r_number(self.value)) == self.value:
            return text
        return repr(self.value).removesuffix(".0")

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        return np.full(inputs.row_count, self.value, np.float64)

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        return double_double_arrays.make_constant(self.value, inputs.row_count)


@dataclass(frozen=True)
class Field(Expression):
    name: str

    def __str__(self) -> str:
        return self.name if re.fullmatch(IDENTIFIER_PATTERN, self.name) else f"`{self.name}`"

    @property
    def source_field(self) -> str:
        return self.name

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        return mask_text_keys(self.evaluate_keys(inputs))

    def evaluate_keys(self, inputs: ExpressionInputs) -> Floats:
        return inputs.fields[self.name]


@dataclass(frozen=True)
class Lag(Expression):
    """The value of `argument`, `row_count` rows earlier in the series.

    The caller has the series' history, and supplies the column under `input_name`.
    """

    argument: Expression
    row_count: int
    count_text: str = field(default="", compare=False)  # the second argument as written

    def __str__(self) -> str:
        return f"lag({self.argument}{self.count_text})"

    @functools.cached_property
    def input_name(self) -> str:
        return f"lag({self.argument}, {self.row_count})"

    @property
    def source_field(self) -> str | None:
        return self.argument.source_field

    def evaluate_argument(self, inputs: ExpressionInputs) -> Floats:
        """Return the column to shift. `inputs` must have the lags that are nested in this one."""
        with np.errstate(all="ignore"):
            return self.argument.evaluate_keys(inputs)

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        return mask_text_keys(self.evaluate_keys(inputs))

    def evaluate_keys(self, inputs: ExpressionInputs) -> Floats:
        return inputs.fields[self.input_name]


@dataclass(frozen=True)
class Difference(Expression):
    """`diff(x)`: the change since the series' previous row."""

    previous: Lag

    def __str__(self) -> str:
        return f"diff({self.previous.argument})"

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        previous = self.previous
        return previous.argument.evaluate_floats(inputs) - previous.evaluate_floats(inputs)


@dataclass(frozen=True)
class CalendarPart(Expression):
    """`hour()`, from 0 to 23, or `weekday()`, from 1 for Monday to 7 as in ISO 8601."""

    function: str
    time_zone: str | None
    uses_time = True

    def __str__(self) -> str:
        return f"{self.function}()"

    @property
    def possible_values(self) -> range:
        return range(24) if self.function == "hour" else range(1, 8)

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        assert inputs.event_times_ns is not None
        hours = convert_to_local(load_time_zone(self.time_zone), inputs.event_times_ns) // _HOUR_NS
        part = hours % 24 if self.function == "hour" else (hours // 24 + _EPOCH_WEEKDAY - 1) % 7 + 1
        return np.where(inputs.event_times_ns == NO_TIME, np.nan, part)


@dataclass(frozen=True)
class Trend(Expression):
    """Event time since the Unix epoch, in seconds or in the given unit."""

    unit: str | None
    uses_time = True

    def __str__(self) -> str:
        return "trend()" if self.unit is None else f'trend("{self.unit}")'

    @functools.cached_property
    def unit_ns(self) -> int:
        return SECOND_NS if self.unit is None else parse_duration(self.unit)

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        assert inputs.event_times_ns is not None
        unit = double_double_arrays.make_constant(self.unit_ns, inputs.row_count)
        return double_double_arrays.apply_operation(
            Operation.DIVIDE, double_double_arrays.from_integers(inputs.event_times_ns), unit
        )


@dataclass(frozen=True)
class FourierTerm(Expression):
    """One sine or cosine of `fourier()`. Its phase is zero at the Unix epoch."""

    function: str
    period: str
    harmonic: int
    uses_time = True

    def __str__(self) -> str:
        return f'{self.function}{self.harmonic}("{self.period}")'

    @functools.cached_property
    def _period_ns(self) -> int:
        return parse_duration(self.period)

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        assert inputs.event_times_ns is not None
        period_ns = self._period_ns
        # In degrees, a term sampled only at its zeros is exactly 0, and is detected as aliased.
        degrees = (inputs.event_times_ns % period_ns / period_ns * 360 * self.harmonic).round(10)
        trig_function = special.sindg if self.function == "sin" else special.cosdg
        return double_double_arrays.from_floats(trig_function(degrees))


@dataclass(frozen=True)
class Call(Expression):
    """A function of one argument. `I` and the empty name (parentheses) are the identity."""

    function: str
    argument: Expression

    def __str__(self) -> str:
        return f"{self.function}({self.argument})"

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        if self.function in ("I", ""):
            return self.argument.evaluate(inputs)
        if isinstance(self.argument, Field):  # It has no low part to round.
            return super().evaluate(inputs)
        argument = _round_to_floats(self.argument.evaluate(inputs))
        return double_double_arrays.from_floats(FUNCTIONS[self.function](argument))

    @property
    def source_field(self) -> str | None:
        return None if self.function in FUNCTIONS else self.argument.source_field

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        argument = self.argument.evaluate_floats(inputs)
        return FUNCTIONS[self.function](argument) if self.function in FUNCTIONS else argument

    def evaluate_keys(self, inputs: ExpressionInputs) -> Floats:
        if self.function in FUNCTIONS:
            return self.evaluate_floats(inputs)
        return self.argument.evaluate_keys(inputs)


@dataclass(frozen=True)
class Extremum(Expression):
    """`pmax` or `pmin`. It is missing if any argument is."""

    function: str
    arguments: tuple[Expression, ...]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.arguments))})"

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        columns = (argument.evaluate_floats(inputs) for argument in self.arguments)
        return functools.reduce(np.maximum if self.function == "pmax" else np.minimum, columns)


@dataclass(frozen=True)
class Negation(Expression):
    operand: Expression

    def __str__(self) -> str:
        return f"-{self.operand}"

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        return -self.operand.evaluate(inputs)

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        return -self.operand.evaluate_floats(inputs)


@dataclass(frozen=True)
class BinaryOperation(Expression):
    operator: str
    left: Expression
    right: Expression

    def __str__(self) -> str:
        separator = "" if self.operator in "/^" else " "
        return f"{self.left}{separator}{self.operator}{separator}{self.right}"

    def evaluate(self, inputs: ExpressionInputs) -> Floats:
        left = self.left.evaluate(inputs)
        if self.operator != "^":
            right = self.right.evaluate(inputs)
            return double_double_arrays.apply_operation(_OPERATIONS[self.operator], left, right)
        match self.right:
            case Number(value) if value in _DOUBLE_DOUBLE_EXPONENTS:
                return double_double_arrays.raise_to_power(left, int(value))
        base, exponent = _round_to_floats(left), _round_to_floats(self.right.evaluate(inputs))
        return double_double_arrays.from_floats(self._apply_operator(base, exponent))

    def evaluate_floats(self, inputs: ExpressionInputs) -> Floats:
        left, right = self.left.evaluate_floats(inputs), self.right.evaluate_floats(inputs)
        return self._apply_operator(left, right)

    def _apply_operator(self, left: Floats, right: Floats) -> Floats:
        result: Floats = ARITHMETIC[self.operator](left, right)
        # 1 ** NaN and NaN ** 0 are both 1, which would turn a missing reading into a value.
        return np.where(np.isnan(left + right), np.nan, result) if self.operator == "^" else result


def find_nodes[T: Expression](expressions: Iterable[Expression], node_type: type[T]) -> list[T]:
    """Return the nodes of `expressions` that are instances of `node_type`, in preorder."""
    nodes = (node for expression in expressions for node in expression.iter_nodes())
    return [node for node in nodes if isinstance(node, node_type)]


def _round_to_floats(double_doubles: Floats) -> Floats:
    return double_doubles[:, 0] + double_doubles[:, 1]  # `sum` is slow along so short an axis.
