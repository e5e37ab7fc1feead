"""Measures the CPU time per message of two instances, on keyed and unkeyed input."""

import argparse
import logging
import os
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from confluent_kafka import ConsumerGroupState, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from benchmarks import contenders
from benchmarks.contenders import Job
from benchmarks.process import ProcessTree
from benchmarks.report import describe_hardware, format_target_result, print_table
from benchmarks.snapshots import PublishedSnapshots
from benchmarks.workload import PARTITION_COUNT, Workload
from streamreg.tools.local_broker import LocalBroker

_INSTANCE_COUNT = 2
_MAX_UNKEYED_COST_RATIO = 1.5
_JOIN_TIMEOUT_SECONDS = 180  # A first start compiles.
_GROUP_POLL_INTERVAL_SECONDS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000_000, help="size of the backlog")
    options = parser.parse_args()
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    rows, costs_ns = [["Input", "CPU ns a message", "Of each instance", "M messages/s"]], {}
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as temp_directory:
        for name, shape in {"keyed": "flat", "unkeyed": "unkeyed"}.items():
            workload = Workload(options.messages, shape=shape)
            job = Job(f"{name}-job", broker.address, name, Path(temp_directory), workload)
            broker.create_topics([job.input_topic, job.output_topic], PARTITION_COUNT)
            cpu_seconds, wall_seconds = _measure_instances(job)
            instance_costs_ns = cpu_seconds / options.messages * 1e9
            costs_ns[name], rate = instance_costs_ns.sum(), options.messages / wall_seconds / 1e6
            breakdown = " + ".join(f"{cost:.0f}" for cost in instance_costs_ns)
            rows.append([name, f"{costs_ns[name]:.0f}", breakdown, f"{rate:.2f}"])
    print(describe_hardware())
    print_table(rows)
    ratio = costs_ns["unkeyed"] / costs_ns["keyed"]
    result = format_target_result(ratio <= _MAX_UNKEYED_COST_RATIO)
    print(
        f"\nUnkeyed costs {ratio:.2f}x keyed. The target of {_MAX_UNKEYED_COST_RATIO}x is {result}."
    )


def _measure_instances(job: Job) -> tuple[np.ndarray, float]:
    """Return each instance's CPU seconds, and the wall seconds until every reading is published."""
    with ExitStack() as stack:
        blocking_producer = _open_blocking_transaction(job)
        instances = [
            stack.enter_context(_start_instance(job, index)) for index in range(_INSTANCE_COUNT)
        ]
        expected = job.workload.produce_backlog(job.address, job.input_topic)
        os.sync()
        published = stack.enter_context(
            closing(PublishedSnapshots(job.address, job.output_topic, expected))
        )
        _wait_for_stable_group(job, instances)
        initial_cpu_seconds = np.array([instance.get_cpu_seconds() for instance in instances])
        start_time = time.monotonic()
        blocking_producer.abort_transaction()
        published.wait_for_all_readings()
        wall_seconds = time.monotonic() - start_time
        cpu_seconds = (
            np.array([instance.get_cpu_seconds() for instance in instances]) - initial_cpu_seconds
        )
        published.verify_fits()
        for instance in instances:
            instance.stop()
    return cpu_seconds, wall_seconds


def _open_blocking_transaction(job: Job) -> Producer:
    """Open a transaction in each partition, which hides later messages until it ends."""
    settings = {"transactional.id": f"{job.input_topic}-gate", "transaction.timeout.ms": 600_000}
    blocking_producer = Producer({"bootstrap.servers": job.address, "log_level": 3, **settings})
    blocking_producer.init_transactions()
    blocking_producer.begin_transaction()
    for partition in range(PARTITION_COUNT):
        blocking_producer.produce(job.input_topic, b"", partition=partition)
    blocking_producer.flush()
    return blocking_producer


def _start_instance(job: Job, index: int) -> ProcessTree:
    directory = job.directory / f"{job.name}-{index}"
    directory.mkdir()
    command = contenders.build_streamreg_command(replace(job, directory=directory))
    return ProcessTree(command, directory.with_suffix(".log"))


def _wait_for_stable_group(job: Job, instances: list[ProcessTree]) -> None:
    admin, start_time = AdminClient({"bootstrap.servers": job.address}), time.monotonic()
    while all(instance.is_running() for instance in instances):
        is_stable = False
        with suppress(KafkaException):  # A new broker's coordinator takes a while to load.
            group = admin.describe_consumer_groups([job.name])[job.name].result()
            is_stable = (
                group.state == ConsumerGroupState.STABLE and len(group.members) == _INSTANCE_COUNT
            )
        time.sleep(_GROUP_POLL_INTERVAL_SECONDS)
        if is_stable:
            return
        if time.monotonic() > start_time + _JOIN_TIMEOUT_SECONDS:
            break
    raise instances[0].build_error("formed no group with the other instance")


if __name__ == "__main__":
    main()
