"""Builds the command line of each contender."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.shapes import SHAPES
from benchmarks.workload import Workload
from streamreg.tools.java import find_java, resolve_maven_classpath
from streamreg.tools.local_broker import KAFKA_VERSION, LOGGING_JARS
from streamreg.tools.ports import reserve_port

STREAMREG = "streamreg"
# A JVM's memory use depends mostly on its options, so the job runs in two configurations.
KAFKA_STREAMS = "kafka-streams"
KAFKA_STREAMS_CAPPED = "kafka-streams-capped"
QUIX = "quix"
_PEERS_DIRECTORY = Path(__file__).parent / "peers"
_QUIX_PYTHON = Path(__file__).parents[1] / ".venv/quix/bin/python"  # made by `make bench`
_STREAMS_JARS = f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}+{LOGGING_JARS}"


@dataclass(frozen=True)
class Job:
    """One run of a contender. Its name is its consumer group."""

    name: str
    address: str
    input_topic: str
    directory: Path
    workload: Workload = field(default_factory=Workload)

    @property
    def output_topic(self) -> str:
        return f"{self.name}-snapshots"


def build_streamreg_command(
    job: Job, *flags: str, input: dict | None = None, model: dict | None = None
) -> list[str]:
    config = {
        "name": job.name,
        "kafka": {"bootstrap_servers": job.address},
        "input": {"topics": [job.input_topic], **(input or SHAPES[job.workload.shape].settings)},
        "models": {"pressure": {"formula": job.workload.formula, **(model or {})}},
        "output": {"topic": job.output_topic},
        "http": {"port": reserve_port()},
    }
    path = job.directory / f"{job.name}.yaml"
    path.write_text(json.dumps(config))
    return [sys.executable, "-m", "streamreg", "run", "-c", str(path), *flags]


def build_kafka_streams_command(job: Job, heap: str | None = None, window_ms: int = 0) -> list[str]:
    """Compile the Kafka Streams job, and return its command line.

    `heap` is the value of -Xmx; without it the JVM sizes its heap. The parallel collector is used
    only with a capped heap, since it otherwise doubles the memory used.
    """
    java = find_java()
    javac = shutil.which("javac", path=Path(java).resolve().parent)
    if javac is None:
        raise SystemExit(f"the Kafka Streams job needs a JDK, but {java} has no javac beside it")
    classpath = resolve_maven_classpath(_STREAMS_JARS)
    classes_directory = job.directory / "classes"
    if not classes_directory.exists():
        options = ["--release", "25", "-cp", classpath, "-d", classes_directory]
        subprocess.run([javac, *options, *_PEERS_DIRECTORY.glob("*.java")], check=True)
    return [
        java,
        *(["-XX:+UseTransparentHugePages"] if sys.platform == "linux" else []),
        "-XX:+UseCompactObjectHeaders",
        *([f"-Xmx{heap}", "-XX:+UseParallelGC"] if heap else []),
        f"-Dwindow.ms={window_ms}",
        f"-Dterms={','.join(job.workload.terms)}",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *("-cp", f"{classes_directory}:{classpath}", "StreamsRegression"),
        *(job.address, job.name, job.input_topic, job.output_topic, str(job.directory / job.name)),
    ]


def build_deserializer_loop_command(job: Job, registry_url: str, schema_id: int) -> list[str]:
    script = str(_PEERS_DIRECTORY / "deserializer_loop.py")
    arguments = [job.address, job.name, job.input_topic, registry_url, str(schema_id)]
    return [sys.executable, script, *arguments]


def build_quix_command(job: Job) -> list[str]:
    script = str(_PEERS_DIRECTORY / "quix" / "regression.py")
    state_directory = str(job.directory / job.name)
    return [
        str(_QUIX_PYTHON),
        script,
        job.address,
        job.name,
        job.input_topic,
        job.output_topic,
        state_directory,
    ]
