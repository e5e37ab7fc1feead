"""A contender's process tree and its resource usage."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

# Listing descendants reads every process on the machine, so the list is cached.
_PROCESS_LIST_TTL_SECONDS = 0.5
_STOP_TIMEOUT_SECONDS = 60
# A JVM reports SIGTERM in its status even after a clean shutdown.
_CLEAN_EXIT_STATUSES = (0, 128 + signal.SIGTERM)


class ProcessTree:
    """Runs `command` for the duration of a `with` block, writing its output to `log_path`."""

    def __init__(self, command: list[str], log_path: Path) -> None:
        self._log_path = log_path
        with log_path.open("wb") as output:
            self._root = psutil.Popen(command, stdout=output, stderr=output, process_group=0)
        self._processes = [self._root]
        self._list_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._root.pid, signal.SIGKILL)
        self._root.wait()

    def is_running(self) -> bool:
        """Return whether the command is running. Exits with the log's tail if it has failed."""
        status = self._root.poll()
        if status is not None and status not in _CLEAN_EXIT_STATUSES:
            raise self.build_error(f"ended with status {status}")
        return status is None

    def stop(self) -> None:
        if self.is_running():
            self._root.terminate()
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                self._root.wait(_STOP_TIMEOUT_SECONDS)
        if self.is_running():
            raise self.build_error("ignored SIGTERM")

    def build_error(self, event: str) -> SystemExit:
        log_tail = self._log_path.read_text(errors="replace")[-3000:]
        return SystemExit(f"{self._log_path.stem} {event}. Its log ends:\n{log_tail}")

    def get_resident_bytes(self) -> int:
        return self._sum_over_processes(lambda process: process.memory_info().rss)

    def get_proportional_bytes(self) -> int:
        """Return the total PSS, in which a page that the processes share counts once."""
        return self._sum_over_processes(lambda process: process.memory_full_info().pss)

    def get_cpu_seconds(self) -> float:
        """Return the CPU time so far, including that of descendants that have exited."""
        return self._sum_over_processes(lambda process: sum(process.cpu_times()[:4]))

    def _sum_over_processes(self, get_value):
        if time.monotonic() - self._list_time > _PROCESS_LIST_TTL_SECONDS:
            self._list_time = time.monotonic()
            with suppress(psutil.NoSuchProcess):
                self._processes = [self._root, *self._root.children(recursive=True)]
        total = 0
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                total += get_value(process)
        return total
