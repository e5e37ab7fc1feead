"""A SIMD vector type, with which double-double formulas process several pairs at once.

numba does not vectorize loops as short as the rows of a packed triangle. This type has the
operators that the formulas use, and rounds exactly as the scalar code does.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, size: int) -> None:
        self.size = size
        super().__init__(f"float64x{size}")


def make_vector_type(size: int) -> Any:
    return ir.VectorType(ir.DoubleType(), size)


def _register_operator(operation: Any, instruction: str, operand_count: int) -> None:
    def infer_result_type(a: Any, b: Any = None) -> Any:
        return a if isinstance(a, Vector) and b in (a, None) else None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    type_callable(operation)(lambda context: infer_result_type)
    lower_builtin(operation, *[Vector] * operand_count)(generate_code)


register_model(Vector)(
    lambda manager, numba_type: models.PrimitiveModel(
        manager, numba_type, make_vector_type(numba_type.size)
    )
)
_register_operator(operator.add, "fadd", 2)
_register_operator(operator.sub, "fsub", 2)
_register_operator(operator.mul, "fmul", 2)
_register_operator(operator.truediv, "fdiv", 2)
_register_operator(operator.neg, "fneg", 1)


def shuffle_vectors(builder: Any, a: Any, b: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(indices))(indices))


def transpose_pairs(builder: Any, a: Any, b: Any) -> list[Any]:
    """Convert two vectors of pairs to vectors of high and of low parts, or the reverse."""
    size = a.type.count
    even_indices = [
        index + vector_offset for index in range(0, size, 2) for vector_offset in (0, size)
    ]
    return [
        shuffle_vectors(builder, a, b, [index + parity for index in even_indices])
        for parity in (0, 1)
    ]


def _get_half_pointers(
    context: Any, builder: Any, numba_type: Any, pairs: Any, size: int
) -> list[Any]:
    assert numba_type.layout == "C"
    data = context.make_array(numba_type)(context, builder, pairs).data
    first = builder.bitcast(data, make_vector_type(size).as_pointer())
    return [first, builder.gep(first, [ir.IntType(32)(1)])]


def _emit_load(context: Any, pairs: Any, vector_size: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        halves = _get_half_pointers(context, builder, pairs, arguments[0], len(vector_size))
        parts = transpose_pairs(builder, *(builder.load(half, align=8) for half in halves))
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(Vector(len(vector_size)), 2)(pairs, vector_size), generate_code


def _emit_store(context: Any, pairs: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = transpose_pairs(builder, *(builder.extract_value(arguments[1], i) for i in (0, 1)))
        halves = _get_half_pointers(context, builder, pairs, arguments[0], value.dtype.size)
        for part, half in zip(parts, halves, strict=True):
            builder.store(part, half, align=8)
        return context.get_dummy_value()

    return types.void(pairs, value), generate_code


def _emit_repeat(context: Any, number: Any, vector_size: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar_vector = builder.insert_element(
            make_vector_type(1)(None), arguments[0], ir.IntType(32)(0)
        )
        return shuffle_vectors(builder, scalar_vector, scalar_vector, [0] * len(vector_size))

    return Vector(len(vector_size))(types.float64, vector_size), generate_code


def _emit_fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type, name = arguments[0].type, f"v{a.size}f64" if isinstance(a, Vector) else "f64"
        function_type = ir.FunctionType(llvm_type, [llvm_type] * 3)
        fused = builder.module.declare_intrinsic(f"llvm.fma.{name}", fnty=function_type)
        return builder.call(fused, arguments)

    operand = a if isinstance(a, Vector) else types.float64
    return operand(operand, operand, operand), generate_code


# A vector size is passed as a tuple's length, which is a compile-time constant.
VECTOR_SIZE_4, VECTOR_SIZE_2 = (0,) * 4, (0,) * 2
# load(pairs, vector_size) returns an array's first pairs as (high, low) vectors, and store(pairs,
# vectors) writes them back.
load, store = intrinsic(_emit_load), intrinsic(_emit_store)
broadcast = intrinsic(_emit_repeat)
# a * b + c with one rounding, of floats or vectors. math.fma takes no vectors.
fma = intrinsic(_emit_fma)
