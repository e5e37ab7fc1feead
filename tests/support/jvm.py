"""JVM options that cut the CPU time of a broker's start to a third."""

import fcntl
from pathlib import Path

from streamreg.tools.java import find_java
from streamreg.tools.local_broker import KAFKA_VERSION, LocalBroker

# The optimizing compiler and a concurrent collector would take more CPU than they save in a test.
_BASE_OPTIONS = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
_CACHE_DIRECTORY = Path(__file__).with_name("__pycache__")


def prepare_jvm_options():
    """Return a value for JDK_JAVA_OPTIONS, creating its class-data archive if that is missing.

    A JVM with another class path ignores the archive.
    """
    java_build_time_ns = Path(find_java()).stat().st_mtime_ns
    archive_path = _CACHE_DIRECTORY / f"kafka-{KAFKA_VERSION}-{java_build_time_ns}.jsa"
    _CACHE_DIRECTORY.mkdir(exist_ok=True)
    with archive_path.with_suffix(".lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not archive_path.exists():
            _create_archive(archive_path)
    return " ".join([*_BASE_OPTIONS, f'"-XX:SharedArchiveFile={archive_path}"'])


def _create_archive(archive_path):
    """Run a broker, whose JVM archives its loaded classes when it exits."""
    temporary_path = archive_path.with_suffix(".tmp")
    java_options = (*_BASE_OPTIONS, f"-XX:ArchiveClassesAtExit={temporary_path}")
    with LocalBroker(java_options=java_options) as broker:
        broker.create_topics(["training"], partition_count=1)
        broker.stop()
    temporary_path.replace(archive_path)


if __name__ == "__main__":
    print(prepare_jvm_options())
