"""Locates a Java runtime and downloads jars from Maven repositories."""

import fcntl
import logging
import os
import re
import shutil
import subprocess
from pathlib import Path

import jgo

from streamreg.core.errors import StreamregError

_log = logging.getLogger(__name__)
_MIN_JAVA_VERSION = 25
_REQUIREMENT_MESSAGE = f"Java {_MIN_JAVA_VERSION} or newer is needed to run a local Kafka broker"


def find_java() -> str:
    """Return the path of a supported `java`, from JAVA_HOME or else PATH."""
    java_home = os.environ.get("JAVA_HOME")
    search_paths = [str(Path(java_home, "bin")), None] if java_home else [None]
    problem = "there is no `java` on PATH or under JAVA_HOME"
    for search_path in search_paths:
        if java := shutil.which("java", path=search_path):
            version = _get_major_version(java)
            if version is not None and version >= _MIN_JAVA_VERSION:
                return java
            problem = f"{java} is Java {version}" if version else f"{java} does not run"
    raise StreamregError(
        f"{_REQUIREMENT_MESSAGE}, but {problem}. Install it, for example with "
        "`apt install openjdk-25-jre-headless` or `brew install openjdk@25`."
    )


def _get_major_version(java: str) -> int | None:
    try:
        result = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    except OSError:
        return None
    # Java 8 reports its version as "1.8".
    match = re.search(r'version "(?:1\.)?(\d+)', result.stderr)
    return int(match[1]) if match else None


def resolve_maven_classpath(endpoint: str) -> str:
    """Return the class path of `group:artifact:version[+...]`, downloading uncached jars."""
    try:
        # Not jgo.build, which may download a JDK to classify the jars.
        cache_directory = Path(jgo.GlobalSettings.load().repo_cache)
        cache_directory.mkdir(parents=True, exist_ok=True)
        group, name, version = endpoint.split("+")[0].split(":")
        project = jgo.MavenContext(repo_cache=cache_directory).project(group, name)
        with (cache_directory / ".streamreg.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)  # Concurrent downloads would corrupt a jar.
            if not project.at_version(version).artifact().cached_path.exists():
                _log.info(
                    "Downloading %s %s and its dependencies; this happens once", name, version
                )
            return os.pathsep.join(
                str(_download_artifact(artifact)) for artifact in jgo.resolve(endpoint)
            )
    except (OSError, RuntimeError, ValueError) as error:
        raise StreamregError(
            f"cannot download {endpoint}: {error}. The first start needs a network connection."
        ) from error


def _download_artifact(artifact: jgo.maven.Artifact) -> Path:
    if artifact.cached_path.exists():
        return Path(artifact.cached_path)
    try:
        return Path(artifact.resolve())
    except OSError, RuntimeError, KeyboardInterrupt:
        # jgo writes directly to the cache, and would later treat a partial jar as complete.
        artifact.cached_path.unlink(missing_ok=True)
        raise
