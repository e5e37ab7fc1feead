"""CPU cache prefetching for compiled code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamreg.core.jit import helper

_CACHE_LINE_BYTES = 64
_WRITE_ACCESS, _MAX_LOCALITY, _DATA_CACHE = 1, 3, 1


def _emit_prefetch(context: Any, address: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, flag = cgutils.voidptr_t, ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        flags = map(flag, (_WRITE_ACCESS, _MAX_LOCALITY, _DATA_CACHE))
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *flags])
        return context.get_dummy_value()

    return types.void(types.int64), generate_code


_prefetch_address = intrinsic(_emit_prefetch)


@helper
def prefetch_row(array: NDArray[Any], row: int, row_bytes: int) -> None:
    """Prefetch `array[row]`, which is `row_bytes` long. An out-of-range `row` is harmless."""
    start = array.ctypes.data + row * row_bytes
    for offset in range(0, row_bytes - 8, _CACHE_LINE_BYTES):
        _prefetch_address(start + offset)
    _prefetch_address(start + row_bytes - 8)
