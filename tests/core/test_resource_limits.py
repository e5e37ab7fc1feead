import os

import pytest

from streamreg.core import resource_limits

GIB = 2**30
V1_MEMBERSHIP = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:name=systemd:/\n0::/"


def get_v1_files(quota, limit_bytes):
    """In a container, the mount's root is the process's own cgroup."""
    return {
        "cpu/cpu.cfs_quota_us": quota,
        "cpu/cpu.cfs_period_us": 100_000,
        "memory/memory.limit_in_bytes": limit_bytes,
    }


@pytest.mark.parametrize(
    ("membership", "files", "expected_cpu_count", "expected_bytes"),
    [
        (None, {}, 48, None),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 48, None),
        ("0::/", {"cpu.max": "50000 100000", "memory.max": GIB}, 1, GIB),
        ("0::/", {"cpu.max": "6400000 100000"}, 48, None),
        (
            "0::/pod/app",
            {"pod/cpu.max": "250000 100000", "pod/memory.max": GIB, "pod/app/memory.max": 2 * GIB},
            3,
            GIB,
        ),
        (V1_MEMBERSHIP, get_v1_files(200_000, GIB), 2, GIB),
        (V1_MEMBERSHIP, get_v1_files(-1, 9223372036854771712), 48, None),
    ],
)
def test_limits_follow_the_cgroup(
    tmp_path, monkeypatch, membership, files, expected_cpu_count, expected_bytes
):
    for name, content in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resource_limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resource_limits, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 48)
    assert resource_limits.get_cpu_count() == expected_cpu_count
    assert resource_limits.get_memory_limit_bytes() == expected_bytes
