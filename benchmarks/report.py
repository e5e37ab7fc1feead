"""Prints benchmark results and their targets."""

import os
import platform
import re
import subprocess
from pathlib import Path

import numpy as np
import psutil

from benchmarks.contenders import KAFKA_STREAMS, KAFKA_STREAMS_CAPPED, QUIX, STREAMREG
from benchmarks.measure import Measurement
from streamreg.tools.java import find_java
from streamreg.tools.local_broker import KAFKA_VERSION

# Heading, `Measurement` field, divisor and number of decimals.
_COLUMNS = (
    ("M messages/s", "rate", 1e6, 2),
    ("Peak MB", "peak_mb", 1, 0),
    ("Wall s", "wall_seconds", 1, 1),
    ("CPU s", "cpu_seconds", 1, 1),
    ("M messages", "message_count", 1e6, 1),
)
# Goal type, `Measurement` field, peer, and the bound on the ratio of streamreg to the peer.
_GOALS = (
    ("floor", "rate", KAFKA_STREAMS, ">=", 2),
    ("target", "peak_mb", KAFKA_STREAMS, "<=", 0.5),
    ("floor", "rate", KAFKA_STREAMS_CAPPED, ">=", 2),
    ("target", "rate", KAFKA_STREAMS_CAPPED, ">=", 3.5),
    ("aim", "rate", KAFKA_STREAMS_CAPPED, ">=", 5),
    ("target", "peak_mb", KAFKA_STREAMS_CAPPED, "<=", 0.8),
    ("aim", "rate", QUIX, ">=", 15),
)


def describe_hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    java = subprocess.check_output([find_java(), "--version"], text=True).splitlines()[0]
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores shared with "
        f"Kafka {KAFKA_VERSION}, {psutil.virtual_memory().total / 2**30:.0f} GiB; "
        f"{platform.system()}, Python {platform.python_version()}, {java}"
    )


def print_results(results: dict[str, list[Measurement]]) -> None:
    def get_samples(name: str, metric: str) -> np.ndarray:
        return np.array([getattr(run, metric) for run in results[name]])

    rows = [["Contender", *(heading for heading, *_ in _COLUMNS)]]
    for name in results:
        cells = (
            _format_median_and_range(get_samples(name, metric) / unit, decimals)
            for _, metric, unit, decimals in _COLUMNS
        )
        rows.append([name, *cells])
    print_table(rows)

    rows = [[f"{STREAMREG} against", "Ratio", "Goal", "Result"]]
    for goal_type, metric, peer, relation, bound in _GOALS:
        if STREAMREG in results and peer in results:
            ratio = np.median(get_samples(STREAMREG, metric)) / np.median(get_samples(peer, metric))
            is_met = ratio >= bound if relation == ">=" else ratio <= bound
            result = "unknown" if np.isnan(ratio) else format_target_result(is_met)
            label = f"{peer}, {'rate' if metric == 'rate' else 'memory'}"
            rows.append([label, f"{ratio:.2f}x", f"{goal_type} {relation} {bound}x", result])
    if len(rows) > 1:
        print_table(rows)
    if any(np.isnan(get_samples(name, "rate")).any() for name in results):
        print("\nA rate is nan when a run has too few commits; raise --messages.")


def format_target_result(is_met: bool) -> str:
    return "met" if is_met else "missed"


def _format_median_and_range(samples: np.ndarray, decimals: int) -> str:
    """Format the median, and the range if there are several values."""
    low, median, high = (f"{value:.{decimals}f}" for value in np.percentile(samples, [0, 50, 100]))
    return median if low == high else f"{median} ({low}-{high})"


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in (rows[0], ["-" * width for width in widths], *rows[1:]):
        print("|", " | ".join(map(str.ljust, row, widths, strict=True)), "|")
