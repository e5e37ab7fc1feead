"""A disk cache of compiled kernels, which replaces numba's index of numbered files.

With that index, two processes that compile one kernel for different types can choose the same
number, and one later loads the other's code. Here a file's name is a digest of its source and key.
numba also tracks only the kernel's own source file, and would keep stale copies of its helpers.
"""

import contextlib
import functools
import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from streamreg.core.kernel_compiler import KernelCompiler

log = logging.getLogger(__name__)

_cache_directories: dict[str, Path | None] = {}  # by the package of a kernel


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """One kernel's machine code, with a file per key. A key is the signature and the CPU."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._py_func = function
        self._name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        # Computed at import, since an upgrade may replace the files under a running process.
        source_digest = _compute_source_digest(sys.modules[function.__module__])
        self._versioned_name = f"{self._name}.{_compute_digest(source_digest, numba.__version__)}"

    @functools.cached_property
    def cache_path(self) -> Path | None:
        """The first of numba's cache directories that is writable, if any is."""
        package = self._py_func.__module__.rpartition(".")[0]
        if package not in _cache_directories:
            try:
                locator = caching.CompileResultCacheImpl(self._py_func).locator
                _cache_directories[package] = Path(locator.get_cache_path())
            except RuntimeError:
                _cache_directories[package] = None
        return _cache_directories[package]

    def find_path(self, signature: Any, context: Any) -> Path | None:
        """Return the file for `signature`. Optimized code also serves a process that needs none."""
        if self.cache_path is None:
            return None
        key_digest = _compute_digest(repr(self._index_key(signature, context.codegen())))
        path = self.cache_path / f"{self._versioned_name}.{key_digest}.nbc"
        if KernelCompiler.optimizes or path.exists():
            return path
        return path.with_suffix(".unoptimized.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's version also initializes its compiler: 0.3 s and 45 MB that this never uses.
        if (path := self.find_path(signature, context)) is None:
            return None
        try:
            stored_signature, code = pickle.loads(path.read_bytes())
        except OSError, EOFError, pickle.UnpicklingError:
            return None
        if stored_signature != signature:
            return None
        return compiler.CompileResult._rebuild(context, *code)

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self.find_path(signature, result.target_context)
        if path is None:
            return
        if result.library.has_dynamic_globals:  # such as a constant array of over 1 MB
            log.warning("cannot keep %s, which holds an address in this process", self._name)
            return
        directory = path.parent
        temporary_path = directory / f"{self._versioned_name}.{uuid.uuid4().hex}"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            for cached_path in directory.glob(f"{self._name}.*"):
                if not cached_path.name.startswith(self._versioned_name):
                    cached_path.unlink(missing_ok=True)
            temporary_path.write_bytes(serialize.dumps((signature, result._reduce())))
            temporary_path.replace(path)
        except OSError as error:
            log.warning("cannot keep compiled code in %s: %s", directory, error.strerror)
            with contextlib.suppress(OSError):
                temporary_path.unlink()


@functools.cache
def _compute_source_digest(module: ModuleType) -> str:
    """Return a digest of `module` and of its transitive imports from the same package."""
    prefix = module.__name__.partition(".")[0] + "."
    origins = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(module).values()
    } - {module.__name__}
    imported = [sys.modules[name] for name in origins if name and name.startswith(prefix)]
    source = Path(str(module.__file__)).read_text(encoding="utf-8")
    return _compute_digest(source, *sorted(map(_compute_source_digest, imported)))


def _compute_digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
