"""Gathers double-doubles from four rows of an array into the lanes of SIMD vectors, and back.

One update of an accumulator is a long chain of dependent operations, so a CPU runs four of them
in the lanes of a vector in little more than the time of one. Nothing here checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamreg.core import double_double as dd
from streamreg.core import simd
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper

LANE_COUNT = 4

type LaneInts = tuple[int, int, int, int]

_PAIR, _VECTOR = simd.make_vector_type(2), simd.make_vector_type(LANE_COUNT)
_VECTOR_PAIR = types.UniTuple(simd.Vector(LANE_COUNT), 2)


def allocate_buffer(count: int) -> Floats:
    """Return space for `count` double-doubles in each lane, for `load_buffered`."""
    return np.empty((count, 2, LANE_COUNT))


@helper
def get_lane_ints(values: Ints, start: int) -> LaneInts:
    return values[start], values[start + 1], values[start + 2], values[start + 3]


@helper
def are_distinct(indices: LaneInts) -> bool:
    """Return whether `indices` differ from each other, and none is negative."""
    a, b, c, d = indices
    return (a != b) & (a != c) & (a != d) & (b != c) & (b != d) & (c != d) & (a | b | c | d >= 0)


@helper
def get_rows(array: NDArray[Any], indices: LaneInts) -> LaneInts:
    """Return the address of `array[index]` for each lane, as `load` and `store` take them."""
    start, stride = int(np.int64(array.ctypes.data)), array.strides[0]
    a, b, c, d = indices
    return start + a * stride, start + b * stride, start + c * stride, start + d * stride


@helper
def to_double_double(vector: float) -> dd.DoubleDouble:
    """Return the floats of `vector` as double-doubles."""
    return vector, simd.broadcast(0.0, simd.VECTOR_SIZE_4)


@helper
def add_to(rows: LaneInts, position: int, amount: dd.DoubleDouble) -> None:
    store(rows, position, dd.add(load(rows, position), amount))


def _get_pair_pointers(builder: Any, addresses: Any, position: Any) -> list[Any]:
    starts = (builder.extract_value(addresses, lane) for lane in range(LANE_COUNT))
    return [builder.gep(builder.inttoptr(each, _PAIR.as_pointer()), [position]) for each in starts]


def _get_vector_pointers(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    assert array_type.layout == "C"
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(data, _VECTOR.as_pointer())


def _get_buffer_pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    first = _get_vector_pointers(context, builder, signature.args[0], arguments[0])
    high = builder.gep(first, [builder.add(arguments[1], arguments[1])])
    return [high, builder.gep(high, [ir.IntType(32)(1)])]


def _emit_load(context: Any, rows: Any, position: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = [builder.load(each, align=8) for each in _get_pair_pointers(builder, *arguments)]
        even, odd = (
            simd.shuffle_vectors(builder, pairs[i], pairs[i + 2], [0, 1, 2, 3]) for i in (0, 1)
        )
        return context.make_tuple(builder, _VECTOR_PAIR, simd.transpose_pairs(builder, even, odd))

    return _VECTOR_PAIR(rows, types.int64), generate_code


def _emit_store(context: Any, rows: Any, position: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = (builder.extract_value(arguments[2], i) for i in (0, 1))
        even_and_odd = simd.transpose_pairs(builder, *parts)
        for lane, pointer in enumerate(_get_pair_pointers(builder, *arguments[:2])):
            pairs, start = even_and_odd[lane % 2], lane - lane % 2
            pair = simd.shuffle_vectors(builder, pairs, pairs, [start, start + 1])
            builder.store(pair, pointer, align=8)
        return context.get_dummy_value()

    return types.void(rows, types.int64, _VECTOR_PAIR), generate_code


def _emit_load_buffered(context: Any, buffer: Any, position: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _get_buffer_pointers(context, builder, signature, arguments)
        parts = [builder.load(each, align=8) for each in pointers]
        return context.make_tuple(builder, _VECTOR_PAIR, parts)

    return _VECTOR_PAIR(buffer, types.int64), generate_code


def _emit_store_buffered(context: Any, buffer: Any, position: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for i, pointer in enumerate(_get_buffer_pointers(context, builder, signature, arguments)):
            builder.store(builder.extract_value(arguments[2], i), pointer, align=8)
        return context.get_dummy_value()

    return types.void(buffer, types.int64, _VECTOR_PAIR), generate_code


def _emit_load_floats(context: Any, values: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointers(context, builder, values, arguments[0]), align=8)

    return _VECTOR_PAIR.dtype(values), generate_code


def _emit_extend_range(context: Any, min_max: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bounds, new = [builder.extract_value(arguments[0], i) for i in (0, 1)], arguments[1]
        extended = [
            builder.select(builder.fcmp_ordered(comparison, new, bound), new, bound)
            for comparison, bound in zip("<>", bounds, strict=True)
        ]
        return context.make_tuple(builder, _VECTOR_PAIR, extended)

    return _VECTOR_PAIR(_VECTOR_PAIR, _VECTOR_PAIR.dtype), generate_code


def _emit_is_zero(context: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_nonzero = builder.fcmp_unordered("!=", arguments[0], _VECTOR(None))
        mask = builder.bitcast(is_nonzero, ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("==", mask, mask.type(0))

    return types.boolean(_VECTOR_PAIR.dtype), generate_code


# load(rows, position) returns that pair of each row as (high, low) vectors, and store(rows,
# position, vectors) writes them back.
load, store = intrinsic(_emit_load), intrinsic(_emit_store)
# The same for a result of `allocate_buffer`, which needs no gathering.
load_buffered, store_buffered = intrinsic(_emit_load_buffered), intrinsic(_emit_store_buffered)
# load_floats(values) returns the first elements of a float array as one vector.
load_floats = intrinsic(_emit_load_floats)
# extend_range((minimum, maximum), value) returns bounds that include `value`.
extend_range = intrinsic(_emit_extend_range)
# is_zero(vector) returns whether every lane is.
is_zero = intrinsic(_emit_is_zero)
