"""Measures the first start of `run` and `demo` with an empty kernel cache, against a release."""

import argparse
import compileall
import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from benchmarks.contenders import Job
from benchmarks.environment import start_environment
from benchmarks.http_access import build_command_with_http_port, get_json
from benchmarks.process import ProcessTree
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.workload import PARTITION_COUNT, Workload
from streamreg.tools.ports import reserve_port

_BASELINE_COMMIT, _CURRENT = "b1d7a9d", "current"
_REPOSITORY = Path(__file__).parents[1]
_READY, _FIRST_SNAPSHOT = "`run`, to ready", "`run`, to its first snapshot"
_DEMO_RESULTS = "`demo`, to its first results"
_TARGET_RATIOS = {_READY: 0.5, _FIRST_SNAPSHOT: None, _DEMO_RESULTS: 0.5}
_TIMEOUT_SECONDS, _POLL_INTERVAL_SECONDS = 600, 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="runs; the median is reported")
    options = parser.parse_args()
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    with (
        start_environment() as environment,
        environment.create_backlog("first-start", Workload(10_000)) as backlog,
    ):
        directory = environment.temp_directory
        sources = {_BASELINE_COMMIT: _export_baseline(directory), _CURRENT: _REPOSITORY}
        for source in sources.values():  # pip does this at installation.
            compileall.compile_dir(source / "streamreg", quiet=1)
        for run in range(options.runs):
            for version, source in sources.items():
                figures = _measure_service(source, backlog.create_job(f"{version}-{run}"))
                for name, seconds in (figures | _measure_demo(source, directory)).items():
                    samples[name, version].append(seconds)

    rows = [["Figure", _BASELINE_COMMIT, "Now", "Ratio", "Target", "Result"]]
    for name, target in _TARGET_RATIOS.items():
        baseline, current = (statistics.median(samples[name, version]) for version in sources)
        ratio = current / baseline
        verdict = [f"{target}x", format_target_result(ratio <= target)] if target else ["", ""]
        rows.append([name, f"{baseline:.1f} s", f"{current:.1f} s", f"{ratio:.2f}x", *verdict])
    print(describe_hardware())
    print_table(rows)


def _export_baseline(directory: Path) -> Path:
    command = ["git", "archive", _BASELINE_COMMIT, "streamreg"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command, cwd=_REPOSITORY))) as tar:
        tar.extractall(directory / _BASELINE_COMMIT)
    return directory / _BASELINE_COMMIT


def _start_with_empty_cache(source: Path, command: list[str], log_path: Path) -> ProcessTree:
    """Run `command` on the package in `source`, whatever is installed or in this directory."""
    settings = [
        f"PYTHONPATH={source}",
        "PYTHONSAFEPATH=1",
        f"NUMBA_CACHE_DIR={tempfile.mkdtemp(dir=log_path.parent)}",
        "TTY_COMPATIBLE=1",  # The demo then draws its table as it does on a terminal.
    ]
    return ProcessTree(["env", *settings, *command], log_path)


def _measure_service(source: Path, job: Job) -> dict[str, float]:
    port = reserve_port()
    command = build_command_with_http_port(job, port)
    settings = {"bootstrap.servers": job.address, "group.id": f"{job.name}-reader"}
    with Consumer(settings | {"fetch.wait.max.ms": 50}) as consumer:
        consumer.assign([TopicPartition(job.output_topic, i, 0) for i in range(PARTITION_COUNT)])
        start_time = time.monotonic()
        with _start_with_empty_cache(source, command, job.directory / f"{job.name}.log") as service:
            _wait_until(lambda: get_json(port, "/readyz"), service)
            ready_seconds = time.monotonic() - start_time
            _wait_until(lambda: (record := consumer.poll(0)) and not record.error(), service)
            return {_READY: ready_seconds, _FIRST_SNAPSHOT: time.monotonic() - start_time}


def _measure_demo(source: Path, directory: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "streamreg", "demo", "--port", "0"]
    log_path, start_time = directory / "demo.log", time.monotonic()
    with _start_with_empty_cache(source, command, log_path) as demo:
        _wait_until(lambda: b"boiler-1" in log_path.read_bytes(), demo)
        return {_DEMO_RESULTS: time.monotonic() - start_time}


def _wait_until(condition: Callable[[], object], process: ProcessTree) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        if not process.is_running() or time.monotonic() > deadline:
            raise process.build_error("did not start")
        time.sleep(_POLL_INTERVAL_SECONDS)


if __name__ == "__main__":
    main()
