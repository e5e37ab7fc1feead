"""A benchmark broker on which large backlogs are written quickly, and each run is verified."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from benchmarks import contenders
from benchmarks.contenders import Job
from benchmarks.measure import Measurement, measure_run
from benchmarks.segments import write_backlog
from benchmarks.snapshots import count_outliers, verify_snapshots
from benchmarks.workload import PARTITION_COUNT, ExpectedFits, Workload
from streamreg.tools.local_broker import LocalBroker

_MAX_SINGLE_SEGMENT_MESSAGES = 80_000_000


class Backlog(NamedTuple):
    """An input topic with its workload and expected fits."""

    broker: LocalBroker
    temp_directory: Path
    topic: str
    workload: Workload
    expected: ExpectedFits

    def run_streamreg(self, name: str = contenders.STREAMREG) -> Measurement:
        job = self.create_job(name)
        command = contenders.build_streamreg_command(job, "--until-caught-up")
        result = measure_run(job, command, self.workload.message_count, exits_itself=True)
        outlier_count = count_outliers(job.address, f"{job.name}-rejected")
        verify_snapshots(job.address, job.output_topic, self.expected, outlier_count)
        return result

    def run_kafka_streams(self, heap: str, name: str) -> Measurement:
        job = self.create_job(name)
        command = contenders.build_kafka_streams_command(job, heap)
        result = measure_run(job, command, self.workload.message_count)
        verify_snapshots(job.address, job.output_topic, self.expected)
        return result

    def create_job(self, name: str) -> Job:
        address = self.broker.address
        job = Job(f"{self.topic}-{name}", address, self.topic, self.temp_directory, self.workload)
        self.broker.create_topics([job.output_topic, f"{job.name}-rejected"], PARTITION_COUNT)
        self._load_page_cache()
        return job

    def _load_page_cache(self) -> None:
        """Read the backlog, so that no contender waits for the disk because it was evicted."""
        for path in self.temp_directory.glob(f"logs/{self.topic}-[0-9]/*.log"):
            with path.open("rb") as segment, Path(os.devnull).open("wb") as sink:
                shutil.copyfileobj(segment, sink)


class BenchmarkEnvironment(NamedTuple):
    broker: LocalBroker
    temp_directory: Path

    @contextmanager
    def create_backlog(self, topic: str, workload: Workload) -> Iterator[Backlog]:
        """Create `topic` with the workload's messages, and delete it on exit."""
        if workload.message_count <= _MAX_SINGLE_SEGMENT_MESSAGES:
            expected = write_backlog(workload, self.temp_directory / "logs", topic)
            self.broker.create_topics([topic], PARTITION_COUNT)
        else:
            self.broker.create_topics([topic], PARTITION_COUNT)
            expected = workload.produce_backlog(self.broker.address, topic)
        os.sync()  # Otherwise the kernel writes the backlog to disk during the first run.
        yield Backlog(*self, topic, workload, expected)
        admin = AdminClient({"bootstrap.servers": self.broker.address})
        admin.delete_topics([topic])[topic].result()


@contextmanager
def start_environment() -> Iterator[BenchmarkEnvironment]:
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as temp_directory:
        settings = {"log.dirs": f"{temp_directory}/logs", "log.segment.delete.delay.ms": "0"}
        with LocalBroker(settings=settings) as broker:
            yield BenchmarkEnvironment(broker, Path(temp_directory))
