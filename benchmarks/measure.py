"""Measures one run from outside the process, identically for every contender."""

import math
import resource
import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from benchmarks.contenders import Job
from benchmarks.process import ProcessTree
from benchmarks.workload import PARTITION_COUNT

_SAMPLE_INTERVAL_SECONDS = 0.04
_STALL_TIMEOUT_SECONDS = 120
# Before this fraction of a run a JVM is still compiling; after it, some partitions are exhausted.
_STEADY_START_FRACTION, _STEADY_END_FRACTION = 0.25, 0.95


@dataclass(frozen=True)
class Measurement:
    rate: float
    peak_mb: float
    wall_seconds: float
    cpu_seconds: float
    monitor_cpu_seconds: float
    message_count: int


def measure_run(
    job: Job,
    command: list[str],
    message_count: int,
    *,
    exits_itself: bool = False,
    duration_seconds: float = math.inf,
) -> Measurement:
    """Run `command` until it has committed `message_count` messages.

    Stops earlier once `duration_seconds` have passed since the first commit.
    """
    # Under read_committed, a request for offsets backs off while a transaction holds some.
    settings = {"group.id": job.name, "isolation.level": "read_uncommitted"}
    commits: list[tuple[float, int]] = []
    peak_bytes = committed_count = 0
    initial_cpu_seconds, initial_monitor_seconds = get_child_cpu_seconds(), time.process_time()
    start_time = last_progress_time = time.monotonic()
    with (
        closing(Consumer({"bootstrap.servers": job.address, **settings})) as consumer,
        ProcessTree(command, job.directory / f"{job.name}.log") as tree,
    ):
        while True:
            is_running = tree.is_running()
            peak_bytes = max(peak_bytes, tree.get_resident_bytes())
            total = _get_committed_count(consumer, job.input_topic)
            now = time.monotonic()
            if total > committed_count:
                commits.append((now, total))
                last_progress_time, committed_count = now, total
            if committed_count >= message_count and not (exits_itself and is_running):
                break
            if commits and now - commits[0][0] > duration_seconds:
                break
            if now - last_progress_time > (_STALL_TIMEOUT_SECONDS if is_running else 2):
                raise tree.build_error(
                    f"stopped at {committed_count:,} of {message_count:,} messages"
                )
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
        tree.stop()
        elapsed_seconds = time.monotonic() - start_time
    return Measurement(
        rate=compute_steady_rate(commits),
        peak_mb=peak_bytes / 1e6,
        wall_seconds=elapsed_seconds,
        cpu_seconds=get_child_cpu_seconds() - initial_cpu_seconds,
        monitor_cpu_seconds=time.process_time() - initial_monitor_seconds,
        message_count=committed_count,
    )


def compute_steady_rate(commits: list[tuple[float, int]]) -> float:
    """Return messages per second from each commit's time and total, or NaN if too few.

    The rate is a least-squares slope, because threads that commit at different times make the total
    uneven.
    """
    times, totals = np.array(commits).T
    is_steady = (totals >= _STEADY_START_FRACTION * totals[-1]) & (
        totals <= _STEADY_END_FRACTION * totals[-1]
    )
    if is_steady.sum() < 2 or np.ptp(times[is_steady]) < 0.9:
        return math.nan
    return float(np.polyfit(times[is_steady] - times[0], totals[is_steady], 1)[0])


def _get_committed_count(consumer: Consumer, topic: str) -> int:
    partitions = [TopicPartition(topic, p) for p in range(PARTITION_COUNT)]
    try:
        return sum(max(p.offset, 0) for p in consumer.committed(partitions, timeout=30))
    except KafkaException as error:
        # A new broker makes its offsets topic at the first request.
        if error.args[0].code() == KafkaError.NOT_COORDINATOR:
            return 0
        raise


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
