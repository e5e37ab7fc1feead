"""A log record is one line in either format, whatever its message contains."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

INJECTED_TEXT = "a\n2027-01-01 00:00:00,000 ERROR forged\r\x1b[2J\x85\u2028\u202e\ud800 é"
# Replaces the service in `run` with code that writes to standard error by every route.
STDERR_SCRIPT = f"""
import logging, sys, threading, warnings
from streamreg.cli import main, run

def fail(*_):
    raise RuntimeError({INJECTED_TEXT!a})

def execute(options):
    logging.getLogger("streamreg.runtime").info("series %s", {INJECTED_TEXT!a})
    logging.getLogger("uvicorn.error").warning({INJECTED_TEXT!a})
    warnings.warn({INJECTED_TEXT!a})
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    type("Dropped", (), {{"__del__": fail}})()
    fail()

run._execute_command = execute
sys.exit(main.main())
"""


def run_and_capture_stderr(*arguments, expected_status, program=("-m", "streamreg"), **environment):
    command = [sys.executable, *program, "run", *arguments]
    result = subprocess.run(command, capture_output=True, env=os.environ | environment, check=False)
    assert result.returncode == expected_status, result.stderr
    return result.stderr.decode().splitlines()


def test_each_json_line_is_one_record():
    lines = run_and_capture_stderr(
        "--log-format", "json", expected_status=1, program=["-c", STDERR_SCRIPT]
    )
    records = [json.loads(line) for line in lines]
    levels = [record["level"] for record in records]
    assert levels == ["info", "warning", "warning", "error", "error", "critical"]
    assert records[0]["message"] == f"series {INJECTED_TEXT}"
    assert all(record["exception"].endswith(INJECTED_TEXT) for record in records[3:])
    assert datetime.fromisoformat(records[0]["time"]).tzinfo == UTC


def test_continuation_lines_of_a_plain_log_are_indented():
    lines = run_and_capture_stderr(expected_status=1, program=["-c", STDERR_SCRIPT])
    levels = [line.split()[2] for line in lines if not line.startswith("  | ")]
    assert levels == ["INFO", "WARNING", "WARNING", "ERROR", "ERROR", "CRITICAL"]
    assert all(line.isprintable() for line in lines)
    assert lines[0].endswith(r"ERROR forged\r\x1b[2J\x85\u2028\u202e\ud800 é")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-c", "absent\n.yaml"], "cannot read the configuration absent\n.yaml"),
        (["--unknown"], "unrecognized arguments"),
    ],
)
def test_a_fatal_error_is_json_too(arguments, message):
    (line,) = run_and_capture_stderr(*arguments, expected_status=2, STREAMREG_LOG_FORMAT="json")
    assert message in json.loads(line)["message"]


def test_the_option_overrides_the_variable():
    (line,) = run_and_capture_stderr(
        "-c", "absent", "--log-format=plain", expected_status=2, STREAMREG_LOG_FORMAT="json"
    )
    assert line.startswith("streamreg: cannot read")


def test_an_unknown_format_is_rejected():
    (line,) = run_and_capture_stderr(expected_status=2, STREAMREG_LOG_FORMAT="xml")
    assert "plain or json, not 'xml'" in line
