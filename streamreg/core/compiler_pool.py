"""Fills the kernel cache from worker processes, one for each core.

numba compiles on one thread, and never frees its compiler's memory. A worker runs *steps*: calls
that use the kernels of one stage on synthetic input. A step only fills the cache, so if it fails,
the parent compiles its kernels at their first use.
"""

import contextlib
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn
lazy import fcntl
lazy import multiprocessing
lazy from multiprocessing.connection import Connection

from streamreg.core import resource_limits
from streamreg.core.jit import Kernel, MissHandler, log_compilation
from streamreg.core.kernel_cache import KernelCache
from streamreg.core.kernel_compiler import KernelCompiler

type Step = Callable[[], object]

_MAX_WORKER_COUNT = 4  # More would wait for the longest step.
_PROCESS_BYTES = 256 * 2**20  # of a worker, and of its parent
_POLL_INTERVAL_SECONDS = 0.02
_is_idle = threading.Event()
_is_idle.set()


class _CacheMissError(Exception):
    pass


def is_cache_writable() -> bool:
    return KernelCache(is_cache_writable).cache_path is not None


def run_if_cached(steps: Sequence[Step]) -> bool:
    """Run `steps` in this process, but stop and return False at a kernel that is not cached."""

    def raise_cache_miss(path: Path) -> NoReturn:
        raise _CacheMissError

    with _handle_misses(raise_cache_miss), contextlib.suppress(_CacheMissError):
        for step in steps:
            step()
        return True
    return False


@contextlib.contextmanager
def disable_optimization() -> Iterator[None]:
    """Compile kernels faster, to slower code. Only a process inside this block loads that code."""
    KernelCompiler.optimizes = False
    try:
        yield
    finally:
        KernelCompiler.optimizes = True


def is_pool_running() -> bool:
    return not _is_idle.is_set()


def compile_in_parallel(steps: Sequence[Step]) -> None:
    """Block until workers have run `steps`, and then run them here to load their kernels."""
    with start_compiler_pool(steps):
        _is_idle.wait()
    for step in steps:
        step()


@contextlib.contextmanager
def start_compiler_pool(steps: Sequence[Step]) -> Iterator[None]:
    """Start up to 256 picklable `steps` in order, and kill any that outlast the block.

    Meanwhile a kernel that is not cached blocks until it is, or until every worker has exited.
    The workers are forked, so no other thread may hold a lock.
    """
    log_compilation(True)
    # A fork saves a second of imports, but would lose the threads of polars and of macOS.
    can_fork = sys.platform == "linux" and "polars" not in sys.modules
    context = (
        multiprocessing.get_context("fork") if can_fork else multiprocessing.get_context("spawn")
    )
    index_reader, index_writer = context.Pipe(duplex=False)
    with index_writer:
        os.write(index_writer.fileno(), bytes(range(len(steps))))
    workers = [
        context.Process(
            target=_run_worker, args=(steps, index_reader, KernelCompiler.optimizes), daemon=True
        )
        for _ in range(_choose_worker_count())
    ]
    with index_reader:
        for worker in workers:
            worker.start()

    def join_workers() -> None:
        for worker in workers:
            worker.join()
        _is_idle.set()

    _is_idle.clear()
    threading.Thread(target=join_workers, name="compiler-pool", daemon=True).start()
    try:
        with _handle_misses(_wait_for_cache_file):
            yield
    finally:
        for worker in workers:
            worker.kill()
        _is_idle.wait()


def _choose_worker_count() -> int:
    """Return 0 if the memory limit has room for no worker, so that the parent compiles."""
    count = min(resource_limits.get_cpu_count(), _MAX_WORKER_COUNT)
    limit_bytes = resource_limits.get_memory_limit_bytes()
    return count if limit_bytes is None else min(count, max(limit_bytes // _PROCESS_BYTES - 1, 0))


@contextlib.contextmanager
def _handle_misses(handler: MissHandler) -> Iterator[None]:
    previous_handler, Kernel.miss_handler = Kernel.miss_handler, handler
    try:
        yield
    finally:
        Kernel.miss_handler = previous_handler


@contextlib.contextmanager
def _wait_for_cache_file(path: Path) -> Iterator[None]:
    while not (path.exists() or _is_idle.wait(_POLL_INTERVAL_SECONDS)):
        pass
    yield


@contextlib.contextmanager
def _lock_cache_file(path: Path) -> Iterator[None]:
    """Let one worker compile the kernel. Any other that needs it then loads it."""
    lock_path = path.with_suffix(".lock")
    with lock_path.open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield
        lock_path.unlink(missing_ok=True)


def _run_worker(steps: Sequence[Step], index_reader: Connection, optimizes: bool) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.disable()
    gc.disable()  # Nearly all that the compiler allocates stays in use.
    Kernel.miss_handler, KernelCompiler.optimizes = _lock_cache_file, optimizes
    while index := os.read(index_reader.fileno(), 1):
        with contextlib.suppress(Exception):  # The parent raises it again, if it matters.
            steps[index[0]]()
    os._exit(0)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
