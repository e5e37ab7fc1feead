import contextlib
import os
import subprocess
import sys

import psutil
import pytest

from streamreg.formats import workers as workers_module
from streamreg.formats.workers import WorkerPool
from tests.formats.test_json_messages import decode_rows
from tests.support.deployment import wait_until


@pytest.fixture
def workers():
    with contextlib.closing(WorkerPool(1)) as pool:
        yield pool


def list_worker_processes(parent_pid):
    children = psutil.Process(parent_pid).children()
    running = (child for child in children if child.status() != "zombie")
    return [child for child in running if "streamreg.formats.workers" in child.cmdline()]


def get_warnings(caplog):
    records = (record for record in caplog.records if record.name == "streamreg.formats.workers")
    return [record.getMessage() for record in records if record.levelname == "WARNING"]


def echo_with_pid(content):
    return bytes(content), os.getpid()


def raise_value_error(content):
    raise ValueError("invalid content")


def test_large_batch_is_decoded_before_and_after_the_worker_is_killed(workers, caplog):
    message = rb'{"a": %d, "pad": "\ud83d\ude00"}'  # No template reads a surrogate pair.
    values = [b"{" if i % 997 == 0 else message % i for i in range(9000)]
    expected = ["JSON is empty or cut off" if i % 997 == 0 else [i] for i in range(9000)]
    assert decode_rows(values, ["a"], workers) == expected
    assert get_warnings(caplog) == []
    (worker,) = list_worker_processes(os.getpid())
    worker.kill()
    assert decode_rows(values, ["a"], workers) == expected
    assert decode_rows(values, ["a"], workers) == expected
    (warning,) = get_warnings(caplog)
    assert f"decode worker {worker.pid} exited with code -9" in warning
    assert len(list_worker_processes(os.getpid())) == 1
    workers.close()
    assert list_worker_processes(os.getpid()) == []


def test_exception_in_a_worker_is_logged_and_raised_in_the_caller(workers, caplog):
    with pytest.raises(ValueError, match="invalid content"):
        workers.call_with_copy(raise_value_error, memoryview(b"abc"))
    (warning,) = get_warnings(caplog)
    assert "ValueError: invalid content" in warning


def test_repeated_start_failures_are_counted_and_rate_limited(
    workers, caplog, monkeypatch, tmp_path
):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    for _ in range(3):
        assert workers.call_with_copy(echo_with_pid, memoryview(b"abc")) == (b"abc", os.getpid())
    monkeypatch.setattr(workers_module, "_FAILURE_LOG_INTERVAL_SECONDS", 0)
    workers.call_with_copy(echo_with_pid, memoryview(b"abc"))
    first, second = get_warnings(caplog)
    assert "could not start (error=FileNotFoundError" in first
    assert "failure_count=4" in second


def test_input_larger_than_shared_memory_is_not_a_failure(workers, caplog, monkeypatch):
    monkeypatch.setattr(workers_module, "_SHARED_MEMORY_BYTES", 2)
    assert workers.call_with_copy(echo_with_pid, memoryview(b"abc")) == (b"abc", os.getpid())
    assert get_warnings(caplog) == []


def test_worker_exits_when_its_parent_is_killed():
    script = (
        "from streamreg.formats.workers import _WorkerProcess; worker = _WorkerProcess();"
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        parent.stdout.readline()
        (worker,) = list_worker_processes(parent.pid)
        parent.kill()
    assert wait_until(lambda: not worker.is_running() or worker.status() == "zombie")
