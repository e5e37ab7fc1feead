"""Runs a command under a memory cap, which a monitor enforces without needing a cgroup."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import get_child_cpu_seconds
from benchmarks.process import ProcessTree

MEMORY_CAP_BYTES = 2**30
_SAMPLE_INTERVAL_SECONDS = 0.02
_TIMEOUT_SECONDS = 120


class LimitExceededError(Exception):
    """The command was killed at the memory cap or the timeout."""


class ResourceUsage(NamedTuple):
    peak_mb: float
    cpu_seconds: float


def run_with_memory_cap(
    command: list[str], log_path: Path, should_stop: Callable[[], bool] = lambda: False
) -> ResourceUsage:
    """Run `command` until it exits or `should_stop`, sampling the PSS of its process tree."""
    peak_bytes, initial_cpu_seconds = 0, get_child_cpu_seconds()
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    limit_setting = f"STREAMREG_INPUT__MEMORY_LIMIT_MEGABYTES={MEMORY_CAP_BYTES // 10**6}"
    with ProcessTree(["env", limit_setting, *command], log_path) as tree:
        while tree.is_running() and not should_stop():
            peak_bytes = max(peak_bytes, tree.get_proportional_bytes())
            if peak_bytes > MEMORY_CAP_BYTES:
                raise LimitExceededError(f"killed at {MEMORY_CAP_BYTES // 2**30} GiB")
            if time.monotonic() > deadline:
                raise LimitExceededError(f"killed after {_TIMEOUT_SECONDS} s")
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
        tree.stop()
    return ResourceUsage(peak_bytes / 1e6, get_child_cpu_seconds() - initial_cpu_seconds)
