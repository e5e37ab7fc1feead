"""Installs streamreg from a wheel and from a git URL, and runs fit, demo and run on each.

Each installation has a clean environment outside the checkout. This script needs no dependencies.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
import zipfile
from pathlib import Path

from streamreg.tools.ports import reserve_port

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
SOURCES = ("wheel", "git")


def main():
    options = parse_arguments()
    for name in ("PYTHONPATH", "NUMBA_CACHE_DIR"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as temporary_directory:
        for source in options.sources:
            directory = Path(options.directory or temporary_directory, source)
            directory.mkdir(exist_ok=True)
            with contextlib.chdir(directory):
                if not Path("env").exists():
                    install_package(source, options.python, options.pins)
                if options.install_only:
                    continue
                if options.copy_kernels:
                    copy_kernel_cache()
                for check in (check_fit, check_demo, check_run):
                    check()
                    print(f"{source}: {check.__name__} passed", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sources", nargs="+", choices=SOURCES, default=SOURCES, help="git is the last commit"
    )
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument(
        "--pins", type=os.path.abspath, default=REPOSITORY_ROOT / "constraints.txt", help="pip -c"
    )
    parser.add_argument("--directory", help="keep the environments here, and reuse those it has")
    parser.add_argument("--install-only", action="store_true", help="run no command")
    parser.add_argument("--copy-kernels", action="store_true", help="from the checkout's cache")
    return parser.parse_args()


def install_package(source, python, constraints_path):
    subprocess.check_call([python, "-m", "venv", "env"])
    requirement = build_wheel() if source == "wheel" else f"git+{REPOSITORY_ROOT.as_uri()}"
    run_pip("install", "--no-compile", "--constraint", constraints_path, requirement)


def run_pip(*arguments):
    subprocess.check_call(["env/bin/pip", "--quiet", "--disable-pip-version-check", *arguments])


def build_wheel():
    run_pip("wheel", "--no-deps", REPOSITORY_ROOT)
    (wheel,) = Path.cwd().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        wheel_paths = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (file for file in (REPOSITORY_ROOT / "streamreg").rglob("*") if file.is_file())
    source_paths = {
        file.relative_to(REPOSITORY_ROOT).as_posix()
        for file in files
        if file.parent.name != "__pycache__"
    }
    assert wheel_paths == source_paths, (
        f"the wheel and the package differ in {sorted(wheel_paths ^ source_paths)}"
    )
    assert "streamreg/http/static/index.html" in wheel_paths
    return wheel


def copy_kernel_cache():
    """Avoid compiling again. Cache files are keyed by source, Python and numba versions."""
    (site_packages,) = Path("env").glob("lib/*/site-packages")
    for file in (REPOSITORY_ROOT / "streamreg").rglob("streamreg.*.nbc"):
        (cache_directory := site_packages / file.parent.relative_to(REPOSITORY_ROOT)).mkdir(
            exist_ok=True, parents=True
        )
        shutil.copy(file, cache_directory)


def check_fit():
    csv_path = REPOSITORY_ROOT / "examples" / "goodput.csv"
    assert "-0.4568" in run_streamreg("fit", csv_path, "Goodput ~ Speed", "--plot", "fit.png")
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")


def check_run():
    broker_port, http_port = str(reserve_port()), str(reserve_port())
    config = (REPOSITORY_ROOT / "config.yaml").read_text()
    config = config.replace("9092", broker_port).replace("8080", http_port)
    Path("config.yaml").write_text(config)
    with start_streamreg("broker", "--port", broker_port) as broker:
        assert "ready" in broker.stdout.readline()
        with start_streamreg("run") as service:
            run_streamreg("demo", "--feed", f"localhost:{broker_port}", "--seconds", "1")
            base_url = f"http://127.0.0.1:{http_port}/"
            snapshot = json.loads(
                fetch_with_retry(f"{base_url}v1/models/pressure/series/boiler-1", service)
            )
            assert snapshot["fit"]["nobs"] > 0
            files = re.findall(r'(?:src|href)="([^"#:]+)"', fetch_with_retry(base_url, service))
            assert files
            assert all(fetch_with_retry(base_url + file, service) for file in files)


def check_demo():
    assert re.search(r"boiler-1 .*\d", run_streamreg("demo", "--seconds", "1", "--port", "0"))


def run_streamreg(*arguments):
    return subprocess.check_output(["env/bin/streamreg", *arguments], text=True, timeout=300)


@contextlib.contextmanager
def start_streamreg(*arguments):
    command = ["env/bin/streamreg", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0, f"{command} exited with {process.returncode}"


def fetch_with_retry(url, service):
    deadline = time.monotonic() + 120
    while True:
        try:
            with urllib.request.urlopen(url, timeout=10) as response:
                return response.read().decode()
        except OSError:
            if service.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


if __name__ == "__main__":
    main()
