"""Compares a block of 64 bytes with one byte in a few SIMD instructions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_BYTES = 64


def _emit_match_block(context: Any, data: Any, start: Any, byte: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block_type = ir.VectorType(ir.IntType(8), BLOCK_BYTES)
        array = context.make_array(data)(context, builder, arguments[0])
        position = arguments[1]
        if context.enable_boundscheck:
            for index in (position, builder.add(position, position.type(BLOCK_BYTES - 1))):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        pointer = builder.bitcast(builder.gep(array.data, [position]), block_type.as_pointer())
        zeros = ir.VectorType(ir.IntType(32), BLOCK_BYTES)(None)
        first = builder.insert_element(block_type(None), arguments[2], ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first, first, zeros)
        matches = builder.icmp_unsigned("==", builder.load(pointer, align=1), repeated)
        return builder.bitcast(matches, ir.IntType(BLOCK_BYTES))

    assert data.layout == "C"
    return types.int64(data, types.int64, types.uint8), generate_code


def _emit_count_bits(context: Any, bits: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate_code


# match_block(data, start, byte) sets bit i if data[start + i] == byte. It reads BLOCK_BYTES bytes.
match_block = intrinsic(_emit_match_block)
count_bits = intrinsic(_emit_count_bits)
