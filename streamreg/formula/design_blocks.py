"""Evaluates a formula's variables in blocks, so that a factor is looked up once for all levels."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamreg.formula.expressions import BinaryOperation, Expression, ExpressionInputs, Field
from streamreg.formula.keys import find_keys
from streamreg.formula.term_columns import Factor, Indicator

# Double-doubles, with the low part as the imaginary one. NumPy is slow along an axis of length 2.
type _Complexes = NDArray[np.complex128]
type _Product = Sequence[Expression]


class DesignBlock:
    """Consecutive variables that differ only in the levels of their indicators."""

    def __init__(self, start: int, products: Sequence[_Product]) -> None:
        self._variables = slice(start, start + len(products))
        factors, numeric_parts = _split_product(products[0])
        self._numeric = multiply_expressions(numeric_parts) if numeric_parts else None
        indicators = ([each for each in row if isinstance(each, Indicator)] for row in products)
        tables = map(_tabulate_indicators, zip(*indicators, strict=True))
        self._lookups = list(zip(factors, tables, strict=True))

    def write_values(self, inputs: ExpressionInputs, values: _Complexes) -> None:
        """Fill its part of `values`, which has the shape (variables, rows)."""
        block = values[self._variables]
        for number, (factor, table) in enumerate(self._lookups):
            indices = find_keys(factor.levels.keys, factor.argument.evaluate_keys(inputs))
            if number:
                block *= table.take(indices, axis=1)
            else:
                table.take(indices, axis=1, out=block, mode="clip")  # which needs no buffer
        if self._numeric is None:
            return
        if self._lookups:
            block *= self._numeric.evaluate(inputs).view(np.complex128).T
            block += 0  # -0.0 becomes 0.0.
        elif isinstance(self._numeric, Field):
            block[:] = inputs.fields[self._numeric.name]
        else:
            block[:] = self._numeric.evaluate(inputs).view(np.complex128).T


def build_blocks(products: Sequence[_Product]) -> list[DesignBlock]:
    """Return the blocks of the variables that are the products of these expressions."""
    blocks, start = [], 0
    for _, group in itertools.groupby(products, _split_product):
        blocks.append(DesignBlock(start, members := list(group)))
        start += len(members)
    return blocks


def multiply_expressions(expressions: _Product) -> Expression:
    return functools.reduce(functools.partial(BinaryOperation, "*"), expressions)


def _split_product(product: _Product) -> tuple[list[Factor], list[Expression]]:
    """Return the factors of its indicators, and its other operands."""
    factors = [each.factor for each in product if isinstance(each, Indicator)]
    return factors, [each for each in product if not isinstance(each, Indicator)]


def _tabulate_indicators(indicators: Sequence[Indicator]) -> _Complexes:
    """Return the value of each of one factor's `indicators` at each level, and then at none."""
    level_indices = np.append(np.arange(len(indicators[0].factor.levels.values)), np.nan)
    return np.array([each.match_levels(level_indices) for each in indicators], np.complex128)
