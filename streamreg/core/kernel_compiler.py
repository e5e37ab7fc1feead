"""numba's compiler pipeline, without the work that gains nothing in code that never allocates.

Each kernel is optimized once, with its helpers inlined. numba would also optimize each function on
its own, optimize each kernel twice to remove reference counts, and generate machine code for each
helper, once for every constant argument.
"""

import functools
from types import SimpleNamespace
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import codegen, compiler, errors, imputils, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass
from numba.core.registry import CPUDispatcher

from streamreg.core.kernel_lowering import HelperLowering, KernelLowering

_ENTRY_POINT_PREFIX = "_ZN7cpython"  # of the mangled name of the function that Python calls
_OMITTED_PASSES = (
    untyped_passes.IRProcessing,  # Later passes repeat it.
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,  # comprehensions and inner functions
    typed_passes.NopythonRewrites,  # array expressions
    typed_passes.IRLegalization,  # `del` statements, which release references
    typed_passes.AnnotateTypes,  # a listing that each cache file would hold
)


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLoweringPass(typed_passes.BaseNativeLowering):  # type: ignore[misc]
    _name, lowering_class = "kernel_lowering", KernelLowering


@register_pass(mutates_CFG=True, analysis_only=False)
class _HelperLoweringPass(typed_passes.BaseNativeLowering):  # type: ignore[misc]
    _name, lowering_class = "helper_lowering", HelperLowering

    def run_pass(self, state: Any) -> bool:
        super().run_pass(state)
        # Callees come after their caller, as the linker copies only what is already referenced.
        libraries = dict.fromkeys([state.library, *state.library._linking_libraries])
        # numba registered the call under the types that HelperLowering wrapped.
        call = imputils.user_function(state.cr.fndesc, libraries)
        state.targetctx.insert_func_defn([(call, state.cr.cfunc, state.args)])
        return True


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperLibrary(_Library):
    """Holds one helper's LLVM IR, which runs only where a kernel has inlined it."""

    # numba stores a function's Python environment in its machine code, and there is none.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    """Holds a kernel's machine code."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.name.startswith(_ENTRY_POINT_PREFIX):
                self._entry_point_name = function.name
            elif not function.is_declaration:
                function.linkage = "internal"  # so that unused arguments are removed
        pass_builder = self._codegen._pass_builder()
        if KernelCompiler.optimizes:
            pass_builder.getModulePassManager().run(self._final_module, pass_builder)
            return
        # Tuples are reduced to scalars, which the fast instruction selector requires.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, pass_builder)

    def _finalize_specific(self) -> None:
        if KernelCompiler.optimizes:
            super()._finalize_specific()
            return
        options = {"opt": 0}
        self._codegen._customize_tm_options(options)
        target = llvm.Target.from_triple(self._final_module.triple)
        machine = target.create_target_machine(**options)
        self._compiled_object = machine_code = machine.emit_object(self._final_module)
        super()._finalize_specific()  # It takes `_compiled_object` in place of generating code.
        self._compiled_object = machine_code

    def _get_module_for_linking(self) -> Any:
        """Return the module that is cached beside the machine code, and parsed at each load.

        Nothing links to a kernel, so it only has to name the entry point.
        """
        return llvm.parse_assembly(f'@"{self._entry_point_name}" = global i8 0')


class _CachingTypingContext:
    """Resolves each call once. Type inference repeats every one until no type changes."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        return _resolve_call(self._context, function, tuple(arguments), tuple(keywords.items()))


@functools.cache
def _resolve_call(context: Any, function: Any, arguments: Any, keywords: Any) -> Any:
    return context.resolve_function_type(function, arguments, dict(keywords))


class KernelCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """The `pipeline_class` of a kernel."""

    # If False, the process's kernels compile in about two thirds of the time, and run slower.
    optimizes = True
    library_class: type = _KernelLibrary
    lowering_pass: type = _KernelLoweringPass

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _CachingTypingContext(state.typingctx)
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [
            (self.lowering_pass if pass_class is typed_passes.NativeLowering else pass_class, name)
            for pass_class, name in pipeline.passes
            if pass_class not in _OMITTED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class HelperCompiler(KernelCompiler):
    """The `pipeline_class` of a helper."""

    library_class, lowering_pass = _HelperLibrary, _HelperLoweringPass


class HelperDispatcher(CPUDispatcher):  # type: ignore[misc]
    """Compiles one version for all constant arguments, which LLVM propagates when it inlines."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        try:
            return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)
        except errors.TypingError:  # A type depends on the constant, such as a tuple's index.
            return super().get_call_template(arguments, keywords)
