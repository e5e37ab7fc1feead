"""A pool of child processes for parsing, which holds the GIL and so cannot scale with threads.

Unlike multiprocessing workers, these import none of the parent's modules, exit when the parent is
killed, and exchange bytes through shared memory, at a fifth of the cost of a pipe.
"""

import contextlib
import math
import mmap
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import IO, Any
lazy import logging  # Workers run this module, and only the parent logs.

from streamreg.core.allocator import retain_freed_memory

Buffer = bytes | bytearray | memoryview
# Writes a call's input into the given buffer, and returns the call's remaining arguments.
InputWriter = Callable[[memoryview], tuple[Any, ...]]

# Only the pages that are written use memory.
_SHARED_MEMORY_BYTES = 256 * 2**20
# Parsing scales to any number of cores, so it yields to fetching and updating, which do not.
# Linux compares niceness within a session, so workers stay in the parent's session.
_NICENESS = 10
_EXIT_TIMEOUT_SECONDS = 1
_STDERR_TAIL_BYTES = 1024
# A worker that cannot start fails for every batch.
_FAILURE_LOG_INTERVAL_SECONDS = 60


class WorkerPool:
    """A process pool that starts a worker for each concurrent caller, up to `max_workers`.

    If a worker fails, the failure is logged and that call runs in the calling process, where an
    exception from the function itself propagates. The next call starts a new worker.
    """

    def __init__(self, max_workers: int) -> None:
        self._semaphore = threading.Semaphore(max_workers)
        self._idle_workers: queue.SimpleQueue[_WorkerProcess] = queue.SimpleQueue()
        self._failure_lock = threading.Lock()
        self._failure_count = 0
        self._last_log_time_seconds = -math.inf

    def call_with_copy[R](
        self, function: Callable[..., tuple[Buffer, R]], content: memoryview, *arguments: Any
    ) -> tuple[Buffer, R]:
        """Run the pure `function(content, *arguments)` in a worker. Blocks only this thread."""

        def copy_content(buffer: memoryview) -> tuple[Any, ...]:
            buffer[:] = content
            return arguments

        return self.call_with_writer(function, len(content), copy_content)

    def call_with_writer[R](
        self, function: Callable[..., tuple[Buffer, R]], input_bytes: int, write_input: InputWriter
    ) -> tuple[Buffer, R]:
        """Like `call_with_copy`, but `write_input` writes directly to shared memory."""
        with self._semaphore:
            if input_bytes <= _SHARED_MEMORY_BYTES:
                worker = None
                try:
                    worker = self._acquire_worker()
                    result = worker.call_function(function, input_bytes, write_input)
                except (OSError, EOFError, pickle.UnpicklingError) as error:
                    status = worker.collect_exit_status() if worker else "could not start"
                    self._log_failure(status, error)
                else:
                    self._idle_workers.put(worker)
                    return result
            return call_in_process(function, input_bytes, write_input)

    def close(self) -> None:
        """Terminate the idle workers."""
        while not self._idle_workers.empty():
            self._idle_workers.get().close()

    def _acquire_worker(self) -> _WorkerProcess:
        with contextlib.suppress(queue.Empty):
            return self._idle_workers.get_nowait()
        return _WorkerProcess()

    def _log_failure(self, status: str, error: Exception) -> None:
        with self._failure_lock:
            self._failure_count += 1
            now_seconds = time.monotonic()
            if now_seconds - self._last_log_time_seconds < _FAILURE_LOG_INTERVAL_SECONDS:
                return
            self._last_log_time_seconds = now_seconds
            logging.getLogger(__name__).warning(
                "decode worker %s (error=%r, failure_count=%d); decoding the batch in this process",
                status,
                error,
                self._failure_count,
            )


def call_in_process[R](function: Callable[..., R], input_bytes: int, write_input: InputWriter) -> R:
    """Like `Workers.call_with_writer`, but runs `function` on the calling thread."""
    content = memoryview(bytearray(input_bytes))
    return function(content, *write_input(content))


class _WorkerProcess:
    """One child process. Pipes carry pickled calls, and shared memory carries their bytes."""

    def __init__(self) -> None:
        with _open_anonymous_file() as shared_file, contextlib.ExitStack() as cleanup:
            shared_file.truncate(_SHARED_MEMORY_BYTES)
            self._shared_memory = memoryview(mmap.mmap(shared_file.fileno(), _SHARED_MEMORY_BYTES))
            # An unread pipe could block the worker, and the parent's stderr may be JSON logs.
            self._stderr_file = cleanup.enter_context(_open_anonymous_file())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(shared_file.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr_file,
                pass_fds=[shared_file.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Only the parent receives Ctrl-C, and it terminates the workers.
            )
            cleanup.pop_all()

    def call_function[R](
        self, function: Callable[..., tuple[Buffer, R]], input_bytes: int, write_input: InputWriter
    ) -> tuple[Buffer, R]:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        arguments = write_input(self._shared_memory[:input_bytes])
        pickle.dump((function, input_bytes, arguments), requests)
        requests.flush()
        output_bytes, metadata = pickle.load(replies)
        return bytearray(self._shared_memory[:output_bytes]), metadata

    def collect_exit_status(self) -> str:
        """Close a failed worker, and describe its exit code and its last line of stderr."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        stderr_bytes = self._stderr_file.seek(0, os.SEEK_END)
        self._stderr_file.seek(max(stderr_bytes - _STDERR_TAIL_BYTES, 0))
        last_line = self._stderr_file.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.close()
        status = f"{self._process.pid} exited with code {self._process.returncode}"
        return f"{status} and stderr {last_line!r}" if last_line else status

    def close(self) -> None:
        with contextlib.suppress(OSError), self._stderr_file, self._process:
            self._process.kill()


def _open_anonymous_file() -> IO[bytes]:
    """A memfd needs no writable directory, but exists only on Linux."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("streamreg-worker"), "w+b")
    return tempfile.TemporaryFile()


def _serve_requests(shared_memory_fd: int) -> None:
    """Run calls from stdin until the parent closes it or dies. Any other error goes to stderr."""
    retain_freed_memory()
    os.nice(_NICENESS)
    shared_memory = memoryview(mmap.mmap(shared_memory_fd, _SHARED_MEMORY_BYTES))
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, input_bytes, arguments = pickle.load(sys.stdin.buffer)
            output, metadata = function(shared_memory[:input_bytes], *arguments)
            shared_memory[: len(output)] = output
            pickle.dump((len(output), metadata), sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # A normal exit would flush stdout, which fails if the parent has died.


if __name__ == "__main__":
    _serve_requests(int(sys.argv[1]))
