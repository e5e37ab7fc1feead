"""Measures how long each command takes, and how long it pauses the other series' snapshots.

Two instances have learned a backlog, and are under steady load.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import contenders
from benchmarks.contenders import Job
from benchmarks.environment import start_environment
from benchmarks.process import ProcessTree
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.snapshots import create_committed_consumer
from benchmarks.workload import PARTITION_COUNT, Workload, parse_sensor_index

_MAX_PAUSE_SECONDS = 3
_SETTLE_SECONDS, _SEND_INTERVAL_SECONDS = 3, 0.05
_TARGET_INDEX = 7
_TARGET = "--series", f"s-{_TARGET_INDEX:04}"
_COMMANDS = {
    "none": None,
    "reset --series": ["reset", "--model", "pressure", *_TARGET],
    "reset --series --since": ["reset", "--model", "pressure", *_TARGET, "--since", "30d"],
    "reset --series --baseline": ["reset", "--model", "drift", *_TARGET, "--baseline"],
    "reset --relearn": ["reset", "--model", "drift", "--relearn"],
    "delete": ["delete", *_TARGET],
}
_BIAS_RULE = {"when": "bias", "above": 100, "baseline": "10m", "over": "1m"}


class _SnapshotMonitor(threading.Thread):
    """Times the snapshots of the model `pressure`, but for the commands' series."""

    def __init__(self, job: Job, stop_event: threading.Event) -> None:
        super().__init__()
        self._stop_event = stop_event
        self._job, self.max_gap_seconds = job, 0.0
        self.last_seconds = np.full(job.workload.series_count, np.nan)

    def run(self) -> None:
        with closing(
            create_committed_consumer(self._job.address, self._job.output_topic)
        ) as reader:
            while not self._stop_event.is_set():
                for message in reader.consume(1000, 0.02):
                    if not message.error() and message.key().startswith(b"pressure/"):
                        self._record_snapshot(parse_sensor_index(message.key()))

    def _record_snapshot(self, index: int) -> None:
        now_seconds = time.monotonic()
        if index != _TARGET_INDEX:
            self.max_gap_seconds = max(self.max_gap_seconds, now_seconds - self.last_seconds[index])
        self.last_seconds[index] = now_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000_000, help="size of the backlog")
    parser.add_argument("--rate", type=int, default=20_000, help="live messages a second")
    options = parser.parse_args()
    workload = Workload(options.messages)
    with start_environment() as environment, ExitStack() as stack:
        backlog = stack.enter_context(environment.create_backlog("sensors", workload))
        job = Job("plant", environment.broker.address, "sensors", backlog.temp_directory, workload)
        environment.broker.create_topics([job.output_topic], PARTITION_COUNT)
        subprocess.run([*_configure_instance(job, "first"), "--until-caught-up"], check=True)
        commands = [_configure_instance(job, name) for name in ("a", "b")]
        logs = [job.directory / f"{name}.log" for name in ("a", "b")]
        for command, log in zip(commands, logs, strict=True):
            stack.enter_context(ProcessTree(command, log))
        while not all("of 2," in log.read_text() for log in logs):
            time.sleep(0.5)
        monitor = _SnapshotMonitor(job, stop_event := threading.Event())
        sender = threading.Thread(target=_send_load, args=[job, options.rate, stop_event])
        stack.callback(sender.join)
        stack.callback(monitor.join)
        stack.callback(stop_event.set)
        sender.start()
        monitor.start()
        time.sleep(2 * _SETTLE_SECONDS)
        results = {
            name: _measure_command(arguments, commands[0][-1], monitor)
            for name, arguments in _COMMANDS.items()
        }
    print(describe_hardware())
    rows = [[name, f"{duration:.1f}", f"{gap:.2f}"] for name, (duration, gap) in results.items()]
    print_table([["Command", "Seconds", "Longest gap of another series, s"], *rows])
    result = format_target_result(max(gap for _, gap in results.values()) < _MAX_PAUSE_SECONDS)
    print(f"\nThe target of {_MAX_PAUSE_SECONDS} s is {result}.")


def _configure_instance(job: Job, name: str) -> list[str]:
    """Return the command line of an instance with a second model, which has a baseline."""
    (directory := job.directory / name).mkdir()
    command = contenders.build_streamreg_command(replace(job, directory=directory))
    config = json.loads((path := Path(command[-1])).read_text())
    config["models"]["drift"] = {"formula": job.workload.formula, "alerts": {"bias": _BIAS_RULE}}
    path.write_text(json.dumps(config))
    return command


def _send_load(job: Job, rate: int, stop_event: threading.Event) -> None:
    """Send rows stamped now, in which every series has its turn."""
    workload, rng = job.workload, np.random.default_rng(2)
    producer, due_seconds = workload.create_producer(job.address), time.monotonic()
    readings = next(workload.generate_readings()).head(int(rate * _SEND_INTERVAL_SECONDS))
    while not stop_event.wait(max(due_seconds - time.monotonic(), 0)):
        due_seconds += _SEND_INTERVAL_SECONDS
        sensors = rng.permutation(max(len(readings), workload.series_count))[: len(readings)]
        rows = readings.with_columns(
            sensor=sensors % workload.series_count, ts=time.time_ns() // 1_000_000
        )
        for key, body in workload.encode(rows).rows():
            producer.produce(job.input_topic, body, key)
    producer.flush()


def _measure_command(
    arguments: list[str] | None, config_path: str, monitor: _SnapshotMonitor
) -> tuple[float, float]:
    """Return the command's duration, and the longest gap until shortly after it."""
    monitor.max_gap_seconds, start_seconds = 0.0, time.monotonic()
    if arguments:
        command = [sys.executable, "-m", "streamreg", *arguments, "--yes", "-c", config_path]
        subprocess.run(command, check=True)
    duration_seconds = time.monotonic() - start_seconds
    time.sleep(_SETTLE_SECONDS)
    open_gap_seconds = time.monotonic() - np.delete(monitor.last_seconds, _TARGET_INDEX).min()
    return duration_seconds, float(np.max([monitor.max_gap_seconds, open_gap_seconds]))


if __name__ == "__main__":
    main()
