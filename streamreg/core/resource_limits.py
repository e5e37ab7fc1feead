"""The CPU and memory limits of this process, under cgroup v1 or v2."""

import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MEMORY_STATUS_FILE = Path("/proc/self/statm")
_UNLIMITED_BYTES = 2**62  # For no limit, cgroup v1 reports a value just under 2**63.


def get_cpu_count() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quota allow, rounded up."""
    cpu_counts = [os.process_cpu_count() or 1]
    for values in _read_cgroup_values("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        quota, period = values
        if quota not in ("max", "-1"):
            cpu_counts.append(math.ceil(int(quota) / int(period)))
    return min(cpu_counts)


def get_memory_limit_bytes() -> int | None:
    """Return the cgroup memory limit, or None if there is none."""
    values = _read_cgroup_values("memory", "memory.max", "memory.limit_in_bytes")
    limits = [int(limit) for (limit,) in values if limit != "max"]
    return min((limit for limit in limits if limit < _UNLIMITED_BYTES), default=None)


def get_resident_bytes() -> int:
    """Return this process's resident set size, or 0 on a system with no /proc."""
    page_counts = _read_text(_MEMORY_STATUS_FILE).split()
    return int(page_counts[1]) * mmap.PAGESIZE if page_counts else 0


def _read_cgroup_values(controller: str, v2_name: str, *v1_names: str) -> Iterator[list[str]]:
    """Yield the words in the named files, for this process's cgroup and for each ancestor.

    A container's mount may have its own cgroup as the root, so a missing directory is skipped.
    """
    for line in _read_text(_MEMBERSHIP_FILE).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
        names, cgroup = v1_names if controllers else (v2_name,), Path(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            if words := " ".join(_read_text(root / directory / name) for name in names).split():
                yield words


def _read_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
