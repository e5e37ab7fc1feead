"""Measures the latency from send to committed snapshot, and then the idle daemon's CPU use."""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from confluent_kafka import Consumer, Message, Producer

from benchmarks import contenders
from benchmarks.contenders import KAFKA_STREAMS, STREAMREG, Job
from benchmarks.process import ProcessTree
from benchmarks.report import describe_hardware, format_target_result
from benchmarks.snapshots import create_committed_consumer
from benchmarks.workload import PARTITION_COUNT, Workload, parse_sensor_index
from streamreg.core.errors import StreamregError
from streamreg.tools.local_broker import LocalBroker

# The default `every` of one second, plus 250 ms.
_P99_TARGET_MS = 1250
_IDLE_CPU_TARGET = 0.02
_WARM_UP_SECONDS = 5
_SEND_INTERVAL_SECONDS = 0.002
_START_TIMEOUT_SECONDS = 180
_DRAIN_SECONDS = 5

ReceivedSnapshot = tuple[float, Message]


def main() -> None:
    options = _parse_options()
    warm_up_count = options.rate * _WARM_UP_SECONDS
    workload = Workload(
        message_count=warm_up_count + options.rate * options.seconds, series_count=options.series
    )
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as temp_directory:
        job = Job("latency", broker.address, "sensors", Path(temp_directory))
        broker.create_topics([job.input_topic, job.output_topic], PARTITION_COUNT)
        build_command = (
            contenders.build_streamreg_command
            if options.contender == STREAMREG
            else contenders.build_kafka_streams_command
        )
        with ProcessTree(build_command(job), job.directory / f"{options.contender}.log") as daemon:
            sensors, send_times, snapshots = _run_load(job, daemon, workload, options.rate)
            idle_cpu_fraction = _measure_idle_cpu_fraction(daemon, options.idle_seconds)
            daemon.stop()

    latencies_ms = 1000 * (_compute_publish_times(sensors, snapshots) - send_times)[warm_up_count:]
    if unpublished_count := np.count_nonzero(np.isinf(latencies_ms)):
        sys.exit(
            f"{unpublished_count:,} readings were in no snapshot "
            f"{_DRAIN_SECONDS} s after the last send"
        )
    p50, p99, maximum = np.percentile(latencies_ms, [50, 99, 100])
    print(describe_hardware())
    print(
        f"{options.contender}: {len(latencies_ms):,} readings into {options.series:,} series, "
        f"at {len(latencies_ms) / np.ptp(send_times[warm_up_count:]):,.0f} a second\n"
        f"Send to committed snapshot: p50 {p50:.0f} ms, p99 {p99:.0f} ms, max {maximum:.0f} ms; "
        f"target p99 <= {_P99_TARGET_MS} ms: {format_target_result(p99 <= _P99_TARGET_MS)}\n"
        f"Idle for {options.idle_seconds} s: {idle_cpu_fraction:.2%} of a core; "
        f"target < {_IDLE_CPU_TARGET:.0%}: "
        f"{format_target_result(idle_cpu_fraction < _IDLE_CPU_TARGET)}"
    )


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "--contender",
        choices=[STREAMREG, KAFKA_STREAMS],
        default=STREAMREG,
        help="the system to measure",
    )
    add("--rate", type=int, default=10_000, help="messages a second")
    add("--series", type=int, default=1_000, help="number of sensors")
    add("--seconds", type=int, default=30, help="duration of the load, after warm-up")
    add("--idle-seconds", type=int, default=20, help="duration of the idle measurement")
    return parser.parse_args()


def _run_load(
    job: Job, daemon: ProcessTree, workload: Workload, rate: int
) -> tuple[np.ndarray, np.ndarray, list[ReceivedSnapshot]]:
    """Return each reading's sensor and send time, and each snapshot with its receive time."""
    chunks = list(workload.generate_readings())
    messages = [message for chunk in chunks for message in workload.encode(chunk).rows()]
    sensors = np.concatenate([chunk["sensor"].to_numpy() for chunk in chunks])
    producer = workload.create_producer(job.address)
    with (
        closing(create_committed_consumer(job.address, job.output_topic)) as consumer,
        ThreadPoolExecutor() as pool,
    ):
        # One reading's snapshot shows that the daemon has started.
        first_send_times = _send_at_rate(producer, job.input_topic, messages[:1], rate)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not (snapshots := _poll_snapshots(consumer)):
            if not daemon.is_running() or time.monotonic() > deadline:
                raise daemon.build_error("published nothing")
        send_future = pool.submit(_send_at_rate, producer, job.input_topic, messages[1:], rate)
        while not send_future.done():
            snapshots += _poll_snapshots(consumer)
        send_times = np.concatenate([first_send_times, send_future.result()])
        while time.monotonic() < send_times[-1] + _DRAIN_SECONDS:
            snapshots += _poll_snapshots(consumer)
    return sensors, send_times, snapshots


def _send_at_rate(
    producer: Producer, topic: str, messages: list[tuple[str, str]], rate: int
) -> np.ndarray:
    """Send at `rate` per second regardless of backpressure, and return the send times."""
    unsent = iter(messages)
    send_times = np.empty(len(messages))
    start_time = time.monotonic()
    sent_count = 0
    while sent_count < len(messages):
        now = time.monotonic()
        due_count = int((now - start_time) * rate)
        send_times[sent_count:due_count] = now
        for key, body in islice(unsent, due_count - sent_count):
            producer.produce(topic, body, key)
        sent_count = due_count
        time.sleep(_SEND_INTERVAL_SECONDS)
    producer.flush()
    return send_times


def _poll_snapshots(consumer: Consumer) -> list[ReceivedSnapshot]:
    message = consumer.poll(0.1)
    return [] if message is None or message.error() else [(time.monotonic(), message)]


def _compute_publish_times(sensors: np.ndarray, snapshots: list[ReceivedSnapshot]) -> np.ndarray:
    """Return the time at which each reading was first in a snapshot, or infinity.

    A series is processed in order, so a snapshot with `nobs` n includes its first n readings.
    """
    reading_indices_by_sensor = np.split(
        np.argsort(sensors, kind="stable"), np.cumsum(np.bincount(sensors))
    )
    published_counts = np.zeros(len(reading_indices_by_sensor), dtype=int)
    publish_times = np.full(len(sensors), np.inf)
    for receive_time, message in snapshots:
        sensor = parse_sensor_index(message.key())
        nobs = json.loads(message.value())["fit"]["nobs"]
        if not published_counts[sensor] <= nobs <= len(reading_indices_by_sensor[sensor]):
            sys.exit(f"{message.key().decode()} has a wrong count, {nobs}")
        publish_times[reading_indices_by_sensor[sensor][published_counts[sensor] : nobs]] = (
            receive_time
        )
        published_counts[sensor] = nobs
    return publish_times


def _measure_idle_cpu_fraction(daemon: ProcessTree, seconds: float) -> float:
    initial_cpu_seconds = daemon.get_cpu_seconds()
    time.sleep(seconds)
    if not daemon.is_running():
        raise daemon.build_error("ended while idle")
    return (daemon.get_cpu_seconds() - initial_cpu_seconds) / seconds


if __name__ == "__main__":
    try:
        main()
    except StreamregError as error:
        sys.exit(str(error))
