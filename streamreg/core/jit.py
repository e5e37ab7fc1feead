"""The two decorators through which all numba code is compiled.

Compiled code never allocates: callers pass in its output arrays. It can therefore run without
reference counting, which would cost more than the arithmetic.
"""

import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, cast

from numba.core import event, types
from numba.core.registry import CPUDispatcher

from streamreg.core.kernel_cache import KernelCache
from streamreg.core.kernel_compiler import HelperCompiler, HelperDispatcher, KernelCompiler

log = logging.getLogger(__name__)

# Takes the path of a missing cache file. The kernel is loaded or compiled inside the context.
type MissHandler = Callable[[Path], contextlib.AbstractContextManager[object]]

# fastmath must be explicit: a helper otherwise inherits it from its caller, and the compiler
# removes the rounding error terms of double-double arithmetic.
_OPTIONS = {"fastmath": False, "error_model": "numpy", "nopython": True, "_nrt": False}
_KERNEL_OPTIONS = _OPTIONS | {"no_cfunc_wrapper": True, "nogil": True}
_HELPER_OPTIONS = _OPTIONS | {
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "forceinline": True,
}


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other compiled code calls, and inline it there."""
    return cast(F, functools.update_wrapper(cast(F, _Helper(function)), function))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk."""
    return cast(F, Kernel(function))


class _Helper:
    """Creates its dispatcher when a caller is compiled, which a full cache never requires."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.py_func = function

    @functools.cached_property
    def _numba_type_(self) -> Any:
        # The type holds only a weak reference.
        self._dispatcher = HelperDispatcher(
            self.py_func, targetoptions=_HELPER_OPTIONS, pipeline_class=HelperCompiler
        )
        return types.Dispatcher(self._dispatcher)


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A kernel's dispatcher. `miss_handler` applies to every kernel of the process."""

    miss_handler: ClassVar[MissHandler] = contextlib.nullcontext

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions=_KERNEL_OPTIONS, pipeline_class=KernelCompiler)
        self._cache, self._helper = KernelCache(function), _Helper(function)

    @property
    def _numba_type_(self) -> Any:
        """Compiled code calls a kernel as a helper, since the cache has no IR to link."""
        return self._helper._numba_type_

    def compile(self, signature: Any) -> Any:
        path = self._cache.find_path(signature, self.targetctx)
        with Kernel.miss_handler(path) if path and not path.exists() else contextlib.nullcontext():
            return super().compile(signature)

    def _compilation_chain_init_hook(self) -> None:
        """Skip numba's scan of installed packages for extensions, which its compiler repeats."""


@functools.cache
def log_compilation(is_cached: bool) -> None:
    """Log the reason for the delay, once."""
    if is_cached:
        log.info("compiling for this machine, which can take a minute; later runs skip this")
    else:
        log.warning(
            "compiling on every run, because no cache directory is writable; "
            "set NUMBA_CACHE_DIR to a writable directory"
        )


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    def on_start(self, compile_event: Any) -> None:
        if isinstance(dispatcher := compile_event.data["dispatcher"], Kernel):
            log_compilation(dispatcher.stats.cache_path is not None)

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
