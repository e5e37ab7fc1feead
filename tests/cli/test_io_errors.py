"""An input that cannot be read to its end, or an output that cannot be written, is an error."""

import gzip
import io
import os
import subprocess
import sys
from compression import zstd
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from streamreg.connectors.files.conversion import CellConverter
from streamreg.pipeline.validator import MessageValidator
from tests.cli.runner import GOODPUT_PATH, run_cli

FIT_ARGUMENTS = ["fit", GOODPUT_PATH, "Goodput ~ Speed"]
FRAME = pl.DataFrame(np.random.default_rng(0).normal(size=(30_000, 2)), ["x", "y"])


@pytest.fixture(params=["fit", "replay"])
def arguments_for(request, tmp_path):
    (config_path := tmp_path / "c.yaml").write_text("models: {m: {formula: y ~ x}}")
    options = ["y ~ x", "--json"] if request.param == "fit" else ["-c", config_path]
    return lambda path: [request.param, path, *options]


@pytest.fixture
def run_on_file(arguments_for, tmp_path):
    def run_on_file(name, content):
        (tmp_path / name).write_bytes(content)
        return run_cli(*arguments_for(name if name == "-" else tmp_path / name), stdin=content)

    return run_on_file


def run_process(arguments, **options):
    command = [sys.executable, "-m", "streamreg", *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=300, **options)


def assert_error(result, message):
    assert (result.status, result.out) == (1, "")
    assert message in result.err.splitlines()[-1]


@pytest.mark.parametrize("name", ["rows.parquet", "-"])
def test_corrupt_parquet_row_group_is_an_error(run_on_file, name):
    FRAME.write_parquet(output := io.BytesIO(), compression="uncompressed", row_group_size=10_000)
    content = bytearray(output.getvalue())
    # In a page header: 10,000 values, and then the encoding, for which 63 is undefined.
    content[content.rindex(b"\x2c\x15\xa0\x9c\x01\x15\x00") + 6] = 2 * 63
    expected_name = "standard input" if name == "-" else name
    assert_error(run_on_file(name, bytes(content)), f"{expected_name} as Parquet")


@pytest.mark.parametrize("name", ["rows.gz", "-"])
@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_ndjson])
@pytest.mark.parametrize("length", [5, 200_000, -1])
def test_truncated_gzip_is_an_error(run_on_file, name, write, length):
    assert_error(run_on_file(name, gzip.compress(write(FRAME).encode(), 1)[:length]), "cannot read")


def test_zstd_is_not_read_as_text(run_on_file):
    content = zstd.compress(b'{"x": 1, "y": 2}\n{"y":4,"x":3}\n')
    assert_error(run_on_file("rows.jsonl.zst", content), "compressed with zstd")


def test_panic_in_a_reader_thread_is_an_error(run_on_file, monkeypatch):
    def raise_panic(*arguments):
        raise pl.exceptions.PanicException("index out of bounds")

    monkeypatch.setattr(CellConverter, "convert_cells", raise_panic)
    assert_error(run_on_file("rows.csv", b"x,y\n1,2\n"), "rows.csv: index out of bounds")


def test_stop_iteration_in_a_reader_thread_is_not_the_end(run_on_file, monkeypatch):
    monkeypatch.setattr(CellConverter, "convert_cells", lambda *arguments: next(iter(())))
    with pytest.raises(RuntimeError, match="StopIteration"):
        run_on_file("rows.csv", b"x,y\n1,2\n")


def test_stop_iteration_in_a_decode_thread_is_not_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(MessageValidator, "validate_batch", lambda *arguments: next(iter(())))
    (tmp_path / "c.yaml").write_text("models: {m: {formula: y ~ x}}")
    with pytest.raises(RuntimeError, match="StopIteration"):
        run_cli("replay", "-", "-c", tmp_path / "c.yaml", stdin=b'{"x": 1, "y": 2}\n')


def test_non_blocking_standard_input_without_data_is_not_the_end(arguments_for):
    read_fd, write_fd = os.pipe2(os.O_NONBLOCK)
    with os.fdopen(read_fd, "rb") as reader, os.fdopen(write_fd, "wb", buffering=0) as writer:
        writer.write(b"x,y\n1,2\n2,4\n3,5\n")
        result = run_process(arguments_for("-"), stdin=reader)
    assert result.returncode == 1
    assert result.stderr.startswith("streamreg: cannot read standard input")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[(name, b"") for name in ("rows.csv", "rows.jsonl", "rows.parquet", "rows.txt", "-")],
        *[(name, b"\n \r\n\n") for name in ("rows.csv", "rows.jsonl", "-")],
        *[(name, b"x,y\n\n") for name in ("rows.csv", "-")],
        ("rows.jsonl.gz", gzip.compress(b"", mtime=0)),
    ],
)
def test_file_without_rows_is_an_error(run_on_file, name, content):
    assert_error(run_on_file(name, content), "standard input" if name == "-" else name)


@pytest.mark.parametrize("command", ["fit", "replay", "init", "help"])
def test_standard_output_on_a_full_disk_is_an_error(tmp_path, command):
    (tmp_path / "c.yaml").write_text("models: {m: {formula: Goodput ~ Speed}}")
    (tmp_path / "rows.jsonl").write_text(FRAME.head().write_ndjson())
    arguments = {
        "fit": FIT_ARGUMENTS,
        "replay": ["replay", GOODPUT_PATH, "-c", tmp_path / "c.yaml"],
        "init": ["init", tmp_path / "rows.jsonl", "-c", tmp_path / "new.yaml"],
        "help": ["--help"],
    }[command]
    with Path("/dev/full").open("wb") as full_disk:
        result = run_process(arguments, stdout=full_disk)
    assert result.returncode == 1
    assert result.stderr.endswith("cannot write to standard output: No space left on device\n")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("option", "name"),
    [("--residuals", "out.csv"), *[("--plot", f"out.{kind}") for kind in ("png", "svg", "pdf")]],
)
def test_output_file_on_a_full_disk_is_an_error(tmp_path, option, name):
    (path := tmp_path / name).symlink_to("/dev/full")
    status, _, stderr = run_cli(*FIT_ARGUMENTS, option, path)
    assert status == 1
    assert f"cannot write {path}: No space left on device" in stderr


def test_closed_pipe_prints_no_message():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "wb") as writer:
        result = run_process(FIT_ARGUMENTS, stdout=writer)
    assert (result.returncode, result.stderr) == (1, "")
