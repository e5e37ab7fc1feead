"""Reads and writes eight bytes of a buffer at a time, as a little-endian integer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WORD_BYTES = 8
EACH_BYTE = 0x0101_0101_0101_0101  # Multiplying a byte by this repeats it.
HIGH_BITS = ~(0x7F * EACH_BYTE)
_WORD_TYPE = ir.IntType(64)


def _get_word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    position = arguments[1]
    if context.enable_boundscheck:
        for index in (position, builder.add(position, _WORD_TYPE(WORD_BYTES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [position]), _WORD_TYPE.as_pointer())


def _emit_load(context: Any, data: Any, position: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_word_pointer(context, builder, signature, arguments), align=1)

    return types.int64(types.uint8[::1], types.int64), generate_code


def _emit_store(context: Any, data: Any, position: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_word_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=1)
        return context.get_dummy_value()

    return types.void(types.uint8[::1], types.int64, types.int64), generate_code


def _emit_count_low_zero_bytes(context: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(builder.cttz(arguments[0], cgutils.false_bit), _WORD_TYPE(3))

    return types.int64(types.int64), generate_code


# load_word(data, position) and store_word(data, position, word) need eight bytes at `position`.
load_word, store_word = intrinsic(_emit_load), intrinsic(_emit_store)
# count_low_zero_bytes(word) is the index of the first nonzero byte, or WORD_BYTES.
count_low_zero_bytes = intrinsic(_emit_count_low_zero_bytes)
