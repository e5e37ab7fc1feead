"""The bytes that the service adds to a broker's logs, under default settings.

Every topic but the input counts, with its transaction markers, and so do the group's offsets and
the transaction log. Compaction is off, so nothing that was written is missed.
"""

import argparse
import itertools
import json
import logging
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.contenders import Job, build_streamreg_command
from benchmarks.process import ProcessTree
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.shapes import SHAPES
from benchmarks.workload import PARTITION_COUNT, Workload
from streamreg.tools.local_broker import LocalBroker

_FLEET_SERIES_COUNT, _FLEET_RATE, _MAX_INPUT_MULTIPLE = 10_000, 1000, 9
_IDLE_PARTITION_COUNT, _MAX_GB_PER_DAY = 128, 0.5
_MAX_EXPIRY_MB, _EXPIRY_COMMIT_COUNT = 1, 30
_QUIET_SECONDS, _TIMEOUT_SECONDS = 5, 1800
_MINUTE_MS, _DAY_SECONDS = 60_000, 86_400
_RESTORE_LOG_TEXT, _EXPIRY_LOG_TEXT = "partitions as instance", "fits of idle series"


class Service:
    """Running instances, a producer of their input, and the sizes of the broker's logs."""

    def __init__(self, job: Job, log_paths: list[Path], trees: list[ProcessTree]) -> None:
        self._job, self._log_paths, self.trees = job, log_paths, trees
        self.producer = job.workload.create_producer(job.address)
        self._rng = np.random.default_rng(job.workload.seed)
        self.input_bytes = 0  # of the messages' values

    def send_rows(self, sensors: Iterable[int], times_ms: Iterable[int]) -> None:
        for sensor, time_ms in zip(sensors, times_ms, strict=False):
            name, (deviation, noise) = f"s-{sensor:04}", self._rng.normal(0, (3, 0.3)).tolist()
            pressure = 101 + (0.2 + sensor % 601 / 1000) * deviation + noise
            row = {"temp": round(21 + deviation, 3), "pressure": round(pressure, 3)}
            value = json.dumps({"sensor": name, "ts": time_ms, **row}, separators=(",", ":"))
            self.producer.produce(self._job.input_topic, value, name, timestamp=time_ms)
            self.input_bytes += len(value)
        self.producer.flush()

    def send_at_rate(self, sensors: Iterator[int], rate: int, duration_seconds: int) -> None:
        start_seconds, batch_size = time.time(), max(rate // 20, 1)
        for sent_count in range(0, rate * duration_seconds, batch_size):
            due_seconds = start_seconds + (sent_count + batch_size) / rate
            time.sleep(max(due_seconds - time.time(), 0))
            first_time_ms = round(due_seconds * 1000) - batch_size
            self.send_rows(itertools.islice(sensors, batch_size), itertools.count(first_time_ms))

    def get_log_bytes(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        kinds = {f"{self._job.name}-state": "state", self._job.output_topic: "output"}
        for path in (self._job.directory / "logs").glob("*/*.log"):
            topic = path.parent.name.rpartition("-")[0]
            if topic not in (self._job.input_topic, "__cluster_metadata"):
                sizes[kinds.get(topic, "other")] += path.stat().st_size
        return sizes

    def count_log_lines(self, text: str) -> int:
        return sum(path.read_text().count(text) for path in self._log_paths)

    def wait_until_logged(self, text: str, count: int) -> None:
        deadline_seconds = time.monotonic() + _TIMEOUT_SECONDS
        while self.count_log_lines(text) < count:
            if time.monotonic() > deadline_seconds or not self.trees[0].is_running():
                raise self.trees[0].build_error(f"did not log {text!r}")
            time.sleep(0.1)

    def wait_until_quiet(self) -> Counter[str]:
        """Return `get_log_bytes` once the instances neither write nor compute."""
        while True:
            sizes, cpu_seconds = self.get_log_bytes(), self.get_cpu_seconds()
            time.sleep(_QUIET_SECONDS)
            is_idle = self.get_cpu_seconds() - cpu_seconds < _QUIET_SECONDS * len(self.trees) / 4
            is_same = all(self.get_log_bytes()[kind] == sizes[kind] for kind in ("state", "output"))
            if is_idle and is_same and all(tree.is_running() for tree in self.trees):
                return self.get_log_bytes()

    def get_cpu_seconds(self) -> float:
        return sum(tree.get_cpu_seconds() for tree in self.trees)


@contextmanager
def start_service(
    partition_count: int, instance_count: int = 1, **input_settings: str
) -> Iterator[Service]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"log.dirs": f"{directory}/logs", "log.cleaner.backoff.ms": str(2**31 - 1)}
        broker = stack.enter_context(LocalBroker(settings=settings))
        broker.create_topics(["readings"], partition_count)
        job = Job("writes", broker.address, "readings", directory, Workload())
        log_paths, trees = [], []
        service = Service(job, log_paths, trees)
        for number in range(1, instance_count + 1):
            command = build_streamreg_command(job, input=SHAPES["flat"].settings | input_settings)
            log_paths.append(directory / f"instance-{number}.log")
            trees.append(stack.enter_context(ProcessTree(command, log_paths[-1])))
            service.wait_until_logged(f"{_RESTORE_LOG_TEXT} {number} of {number}", 1)
        stack.callback(service.producer.close)
        yield service


def iter_sensors(series_count: int, order: str) -> Iterator[int]:
    if order == "turns":
        return itertools.cycle(range(series_count))
    rng = np.random.default_rng(0)
    return (int(rng.integers(series_count)) for _ in itertools.count())


def measure_rate(service: Service, rate: int, options: argparse.Namespace) -> Counter[str]:
    """Return the bytes for each message, after each series has had `options.history` rows."""
    sensors = iter_sensors(_FLEET_SERIES_COUNT, options.order)
    history_count = options.history * _FLEET_SERIES_COUNT
    now_ms = time.time_ns() // 10**6
    service.send_rows(sensors, range(now_ms - history_count, now_ms))
    before, service.input_bytes = service.wait_until_quiet(), 0
    service.send_at_rate(sensors, rate, options.seconds)
    written = service.wait_until_quiet() - before + Counter(input=service.input_bytes)
    return Counter({kind: size / (rate * options.seconds) for kind, size in written.items()})


def run_rate_case(case: str, options: argparse.Namespace) -> list[list[str]]:
    is_fleet = case == "fleet"
    with start_service(options.partitions if is_fleet else _IDLE_PARTITION_COUNT) as service:
        sizes = measure_rate(service, _FLEET_RATE if is_fleet else 1, options)
    print(f"{case}, bytes a message:", *(f"{kind} {size:,.0f}" for kind, size in sizes.items()))
    input_bytes = sizes.pop("input")
    if is_fleet:
        label = f"{_FLEET_SERIES_COUNT:,} series at {_FLEET_RATE:,} messages/s, times the input"
        return [_format_row(label, sizes.total() / input_bytes, _MAX_INPUT_MULTIPLE)]
    label = f"{_IDLE_PARTITION_COUNT} partitions at 1 message/s, GB a day"
    return [_format_row(label, sizes.total() * _DAY_SECONDS / 1e9, _MAX_GB_PER_DAY)]


def run_expiry_case(series_count: int) -> list[list[str]]:
    """Expire series 0, which has one row, and then series 1, which is in many commits.

    The records are dated in the past, so time jumps only when later ones are sent. Those 60 rows
    count towards the bytes written.
    """
    start_ms, rows = time.time_ns() // 10**6 - 600 * _MINUTE_MS, []
    with start_service(PARTITION_COUNT, instance_count=2, expire_after="1h") as service:
        service.send_rows([0], [start_ms])
        for index in range(_EXPIRY_COMMIT_COUNT):
            sensors = [1, *range(2 + 100 * index, min(102 + 100 * index, series_count))]
            service.send_rows(sensors, itertools.count(start_ms + 20 * _MINUTE_MS + 1000 * index))
            time.sleep(1.1)
        service.send_rows(range(2, series_count), itertools.count(start_ms + 50 * _MINUTE_MS))
        for count, (case, minutes) in enumerate([("one page", 75), ("many pages", 95)], start=1):
            before = service.wait_until_quiet()
            restore_count = service.count_log_lines(_RESTORE_LOG_TEXT)
            cpu_seconds = service.get_cpu_seconds()
            service.send_rows(range(2, 62), itertools.count(start_ms + minutes * _MINUTE_MS))
            service.wait_until_logged(f"expired 1 {_EXPIRY_LOG_TEXT}", count)
            written_mb = (service.wait_until_quiet() - before).total() / 1e6
            print(f"expiry, {case}: {service.get_cpu_seconds() - cpu_seconds:.1f} s of CPU")
            restore_count = service.count_log_lines(_RESTORE_LOG_TEXT) - restore_count
            label = f"Expiring one series of {series_count:,}, in {case}"
            rows.append(_format_row(f"{label}, MB", written_mb, _MAX_EXPIRY_MB))
            rows.append(_format_row(f"{label}, restores", restore_count, 0))
    return rows


def _format_row(label: str, value: float, limit: float) -> list[str]:
    return [label, f"{value:.3g}", f"{limit}", format_target_result(value <= limit)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=["fleet", "idle", "expiry"], help="default: all")
    add("--seconds", type=int, default=60, help="at a steady rate; 1,800 include cleaning")
    add("--history", type=int, default=100, help="rows of each series before the steady rate")
    add("--order", choices=["random", "turns"], default="random", help="in which series send")
    add("--partitions", type=int, default=PARTITION_COUNT, help="in the fleet case")
    add("--series", type=int, default=1_000_000, help="in the expiry case")
    options = parser.parse_args()
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    print(describe_hardware())
    rows = [["Figure", "Measured", "Limit", "Result"]]
    for case in options.cases or ["fleet", "idle", "expiry"]:
        is_expiry = case == "expiry"
        rows += run_expiry_case(options.series) if is_expiry else run_rate_case(case, options)
    print_table(rows)


if __name__ == "__main__":
    main()
