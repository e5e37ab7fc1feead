"""Compares streamreg with Kafka Streams and Quix Streams, on one backlog and one broker."""

import argparse
import logging
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import contenders
from benchmarks.contenders import KAFKA_STREAMS, KAFKA_STREAMS_CAPPED, QUIX, STREAMREG, Job
from benchmarks.measure import Measurement, measure_run
from benchmarks.report import describe_hardware, print_results
from benchmarks.snapshots import verify_snapshots
from benchmarks.workload import PARTITION_COUNT, ExpectedFits, Workload
from streamreg.core.errors import StreamregError
from streamreg.tools.local_broker import LocalBroker

_log = logging.getLogger("benchmarks")
_INPUT_TOPIC = "sensors"


def main() -> None:
    options = _parse_options()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    workload = Workload.from_options(options)
    results: dict[str, list[Measurement]] = {name: [] for name in options.contenders}
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as temp_directory:
        if STREAMREG in results:
            _fill_compile_cache(broker, workload, Path(temp_directory))
        expected = _produce_backlog(broker, workload, _INPUT_TOPIC)
        for run_number in range(1, options.runs + 1):
            for name, measurements in results.items():
                job = Job(
                    f"{name}-{run_number}",
                    broker.address,
                    _INPUT_TOPIC,
                    Path(temp_directory),
                    workload,
                )
                broker.create_topics([job.output_topic], PARTITION_COUNT)
                result = _measure_contender(name, job, options)
                # The Quix job publishes only when a reading arrives, so its last are stale.
                if name != QUIX:
                    verify_snapshots(broker.address, job.output_topic, expected)
                _log.info(
                    "%s: %.2f M messages/s in %.0f MB; monitoring took %.2f s of CPU",
                    *(job.name, result.rate / 1e6, result.peak_mb, result.monitor_cpu_seconds),
                )
                measurements.append(result)
    print(workload, describe_hardware(), sep="\n")
    print(f"Median and range of {options.runs}. The capped heap is {options.heap}.")
    print_results(results)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    names = [STREAMREG, KAFKA_STREAMS, KAFKA_STREAMS_CAPPED, QUIX]
    parser.add_argument(
        "--contenders", nargs="+", choices=names, default=names, help="the systems to measure"
    )
    parser.add_argument("--runs", type=int, default=1, help="runs of each contender, interleaved")
    parser.add_argument("--heap", default="512m", help=f"-Xmx of {KAFKA_STREAMS_CAPPED}")
    parser.add_argument("--quix-seconds", type=float, default=10, help="how long Quix is timed")
    Workload.add_options(parser)
    return parser.parse_args()


def _produce_backlog(broker: LocalBroker, workload: Workload, topic: str) -> ExpectedFits:
    _log.info("Loading %s messages into %s", f"{workload.message_count:,}", topic)
    start_time = time.monotonic()
    broker.create_topics([topic], PARTITION_COUNT)
    expected = workload.produce_backlog(broker.address, topic)
    # Otherwise the kernel writes the backlog to disk during the first contender's run.
    os.sync()
    _log.info("Loaded in %.0f s", time.monotonic() - start_time)
    return expected


def _fill_compile_cache(broker: LocalBroker, workload: Workload, temp_directory: Path) -> None:
    small_workload = replace(workload, message_count=10_000)
    job = Job("warm-up", broker.address, "warm-up-sensors", temp_directory, small_workload)
    _produce_backlog(broker, small_workload, job.input_topic)
    measure_run(
        job,
        contenders.build_streamreg_command(job, "--until-caught-up"),
        small_workload.message_count,
        exits_itself=True,
    )


def _measure_contender(name: str, job: Job, options: argparse.Namespace) -> Measurement:
    if name == STREAMREG:
        command = contenders.build_streamreg_command(job, "--until-caught-up")
        return measure_run(job, command, options.message_count, exits_itself=True)
    if name == QUIX:
        return measure_run(
            job,
            contenders.build_quix_command(job),
            options.message_count,
            duration_seconds=options.quix_seconds,
        )
    heap = options.heap if name == KAFKA_STREAMS_CAPPED else None
    return measure_run(
        job, contenders.build_kafka_streams_command(job, heap), options.message_count
    )


if __name__ == "__main__":
    try:
        main()
    except StreamregError as error:
        sys.exit(str(error))
