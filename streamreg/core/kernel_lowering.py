"""Lowers numba's IR to fewer LLVM instructions, on which the time of every later phase depends.

numba copies a tuple or an array descriptor to the stack at each use, and leaves it to LLVM to
remove the copies. Kernels pass tuples of dozens of arrays, so those copies were most of the IR.
"""

import functools
from collections import Counter
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import analysis, cgutils, ir, lowering
from numba.core.datamodel import models, register_default
from numba.np import arrayobj


class _FoldingBuilder(llvm.IRBuilder):  # type: ignore[misc]
    def extract_value(self, aggregate: Any, index: Any, name: str = "") -> Any:
        """Return the value that was inserted at `index`, if known, and emit no instruction."""
        path = list(index) if isinstance(index, list | tuple) else [index]
        while path and isinstance(aggregate, llvm.InsertValue) and len(aggregate.indices) == 1:
            if aggregate.indices[0] == path[0]:
                aggregate, path = aggregate.value, path[1:]
            else:
                aggregate = aggregate.aggregate
        return super().extract_value(aggregate, path, name) if path else aggregate


class KernelLowering(lowering.Lower):  # type: ignore[misc]
    """Keeps variables and array descriptors in registers, and keeps loops small."""

    def init(self) -> None:
        self._dominators = analysis.compute_cfg_from_blocks(self.func_ir.blocks).dominators()
        self._back_edge_blocks = [
            block
            for label, block in self.blocks.items()
            if self._dominators.get(label, set()).intersection(block.terminator.get_targets())
        ]
        super().init()

    def setup_function(self, descriptor: Any) -> None:
        super().setup_function(descriptor)
        self.builder = _FoldingBuilder(self.entry_block)

    def _find_singly_assigned_variable(self) -> None:
        """Select the variables that need no stack slot: one assignment precedes every use.

        numba selects only those that a single block uses.
        """
        blocks = self.func_ir.blocks
        use_defs = analysis.compute_use_defs(blocks)
        counts = Counter(
            assignment.target.name
            for block in blocks.values()
            for assignment in block.find_insts(ir.Assign)
        )
        definitions = {name: label for label, names in use_defs.defmap.items() for name in names}
        selected = {name for name, count in counts.items() if count == 1}
        for label, names in use_defs.usemap.items():
            # Blocks are lowered in the order of their labels.
            earlier = {other for other in self._dominators.get(label, ()) if other < label}
            selected -= {name for name in names if definitions.get(name) not in earlier}
        self._singly_assigned_vars = selected - analysis.must_use_alloca(blocks)
        self._blk_local_varmap: dict[str, Any] = {}

    def post_block(self, block: Any) -> None:
        """Forbid the unrolling of a loop whose trip count is unknown, as most are short."""
        super().post_block(block)
        if any(block is other for other in self._back_edge_blocks):
            module = self.module
            no_unrolling = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
            loop_id = llvm.MDValue(module, [], name=str(len(module.metadata)))
            loop_id.operands = (loop_id, no_unrolling)
            self.builder.block.terminator.set_metadata("llvm.loop", loop_id)

    def lower_getitem(
        self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        array_type = self.typeof(array.name)
        if not _is_integer_indexing(array_type, self.typeof(index.name)):
            return super().lower_getitem(result_type, expression, array, index, signature)
        pointer, item_type = self._get_item_pointer(array, index), signature.return_type
        if isinstance(item_type, types.Array):
            item = self._build_view(array, item_type, pointer)
        else:
            item = arrayobj.load_item(self.context, self.builder, array_type, pointer)
        return self.context.cast(self.builder, item, item_type, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        array_type, index_type = self.typeof(array.name), self.typeof(index.name)
        if (
            _is_integer_indexing(array_type, index_type)
            and len(_get_axis_types(index_type)) == array_type.ndim
        ):
            element = self._cast_var(value, array_type.dtype)
            pointer = self._get_item_pointer(array, index)
            arrayobj.store_item(self.context, self.builder, array_type, element, pointer)
        else:
            super().lower_setitem(array, index, value, signature)

    def _get_item_pointer(self, array: Any, index: Any) -> Any:
        """Return the address of `array[index]`, where `index` may omit the last axes."""
        context, builder = self.context, self.builder
        index_type, index_value = self.typeof(index.name), self.loadvar(index.name)
        is_tuple = isinstance(index_type, types.BaseTuple)
        values = cgutils.unpack_tuple(builder, index_value) if is_tuple else [index_value]
        shape = cgutils.unpack_tuple(builder, self._get_field(array, "shape"))
        indices = [
            arrayobj.fix_integer_index(context, builder, types.unliteral(axis_type), value, size)
            for axis_type, value, size in zip(
                _get_axis_types(index_type), values, shape, strict=False
            )
        ]
        data, checks_bounds = self._get_field(array, "data"), context.enable_boundscheck
        return cgutils.get_item_pointer2(
            context, builder, data, shape, None, "C", indices, boundscheck=checks_bounds
        )

    def _build_view(self, array: Any, view_type: Any, data: Any) -> Any:
        """Return the descriptor of the last axes of `array`, starting at the address `data`."""
        builder = self.builder
        shape, strides = (
            cgutils.unpack_tuple(builder, self._get_field(array, name))[-view_type.ndim :]
            for name in ("shape", "strides")
        )
        fields = {
            "nitems": functools.reduce(builder.mul, shape),
            "itemsize": self._get_field(array, "itemsize"),
            "data": data,
            "shape": cgutils.pack_array(builder, shape),
            "strides": cgutils.pack_array(builder, strides),
        }
        model = self.context.data_model_manager[view_type]
        view = model.get_value_type()(None)
        for name, value in fields.items():
            view = model.set(builder, view, value, name)
        return view

    def _get_field(self, array: Any, name: str) -> Any:
        model = self.context.data_model_manager[self.typeof(array.name)]
        return self.builder.extract_value(self.loadvar(array.name), model.get_field_position(name))


class HelperLowering(KernelLowering):
    """Takes each argument as one value. numba passes every field of every array separately."""

    def init(self) -> None:
        super().init()
        self.fndesc.argtypes = tuple(
            _WholeArgument(argument_type)
            if isinstance(argument_type, types.Array | types.BaseTuple)
            else argument_type
            for argument_type in self.fndesc.argtypes
        )

    def emit_environment_object(self) -> None:
        """Omit the Python environment, which every load of a calling kernel would restore."""


class _WholeArgument(types.Type):  # type: ignore[misc]
    def __init__(self, value_type: Any) -> None:
        self.value_type = value_type
        super().__init__("whole argument")

    @property
    def key(self) -> Any:
        return self.value_type


@register_default(_WholeArgument)
class _WholeArgumentModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, argument_type: _WholeArgument) -> None:
        super().__init__(manager, argument_type, manager[argument_type.value_type].get_value_type())


def _get_axis_types(index_type: Any) -> list[Any]:
    return list(index_type) if isinstance(index_type, types.BaseTuple) else [index_type]


def _is_integer_indexing(array_type: Any, index_type: Any) -> bool:
    axis_types = _get_axis_types(index_type)
    return (
        isinstance(array_type, types.Array)
        and array_type.layout == "C"
        and isinstance(array_type.dtype, types.Number | types.Boolean)
        and bool(axis_types)
        and all(isinstance(axis_type, types.Integer) for axis_type in axis_types)
    )
