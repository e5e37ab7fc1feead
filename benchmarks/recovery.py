"""Measures the time to readiness: at startup, after SIGKILL, and with a large state to restore."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks import contenders
from benchmarks.contenders import Job
from benchmarks.environment import Backlog, start_environment
from benchmarks.http_access import build_command_with_http_port, get_json
from benchmarks.process import ProcessTree
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.workload import Workload
from streamreg.tools.ports import reserve_port

(
    _HELP_TARGET_SECONDS,
    _START_TARGET_SECONDS,
    _REPLACEMENT_TARGET_SECONDS,
    _TARGET_SERIES_PER_SECOND,
) = 0.3, 3, 10, 200_000
_READY_TIMEOUT_SECONDS = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=500_000, help="series in the large state")
    parser.add_argument("--rows", type=int, default=40, help="rows in each of those series")
    parser.add_argument("--runs", type=int, default=3, help="runs; the median is reported")
    options = parser.parse_args()
    runs = range(options.runs)
    help_seconds = [_measure_help_seconds() for _ in runs]
    with start_environment() as environment:
        with environment.create_backlog("small", Workload(100_000)) as backlog:
            job = _process_backlog(backlog)
            start_seconds = [_measure_start_seconds(job) for _ in runs]
            replacement_seconds = [_measure_replacement_seconds(job) for _ in runs]
        large_workload = Workload(options.series * options.rows, options.series)
        with environment.create_backlog("large", large_workload) as backlog:
            job = _process_backlog(backlog)
            restore_seconds = [
                _measure_start_seconds(job) - statistics.median(start_seconds) for _ in runs
            ]
    rows = [["Figure", "Measured", "Target", "Result"]]
    for name, samples, target_seconds in [
        ("`--help`", help_seconds, _HELP_TARGET_SECONDS),
        ("From a warm start to ready", start_seconds, _START_TARGET_SECONDS),
        (
            "From SIGKILL to a replacement that is ready",
            replacement_seconds,
            _REPLACEMENT_TARGET_SECONDS,
        ),
    ]:
        seconds = statistics.median(samples)
        rows.append(
            [
                name,
                f"{seconds:.2f} s",
                f"{target_seconds} s",
                format_target_result(seconds < target_seconds),
            ]
        )
    rate, target_rate = (
        options.series / statistics.median(restore_seconds),
        _TARGET_SERIES_PER_SECOND,
    )
    rows.append(
        [
            "Series restored a second",
            f"{rate:,.0f}",
            f"{target_rate:,}",
            format_target_result(rate >= target_rate),
        ]
    )
    print(describe_hardware())
    print_table(rows)


def _measure_help_seconds() -> float:
    start_time = time.monotonic()
    subprocess.run([sys.executable, "-m", "streamreg", "--help"], capture_output=True, check=True)
    return time.monotonic() - start_time


def _process_backlog(backlog: Backlog) -> Job:
    backlog.run_streamreg()
    name = f"{backlog.topic}-{contenders.STREAMREG}"
    return Job(name, backlog.broker.address, backlog.topic, backlog.temp_directory)


def _measure_start_seconds(job: Job) -> float:
    start_time = time.monotonic()
    with _start_ready_instance(job) as instance:
        seconds = time.monotonic() - start_time
        instance.stop()
    return seconds


def _measure_replacement_seconds(job: Job) -> float:
    with _start_ready_instance(job):
        pass  # Leaving the block sends SIGKILL.
    return _measure_start_seconds(job)


@contextlib.contextmanager
def _start_ready_instance(job: Job) -> Iterator[ProcessTree]:
    port, deadline = reserve_port(), time.monotonic() + _READY_TIMEOUT_SECONDS
    with ProcessTree(
        build_command_with_http_port(job, port), job.directory / f"{job.name}.log"
    ) as instance:
        # A standby instance is ready too, but has restored no shard.
        while get_json(port, "/readyz").get("phase") != "running":
            if not instance.is_running() or time.monotonic() > deadline:
                raise instance.build_error("was never ready")
            time.sleep(0.02)
        yield instance


if __name__ == "__main__":
    main()
