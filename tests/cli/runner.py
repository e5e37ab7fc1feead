"""Runs `fit` and `replay` in this process."""

import contextlib
import io
import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from streamreg.cli.main import main
from tests.support.samples import parse_strict_json

GOODPUT_PATH = Path(__file__).resolve().parents[2] / "examples" / "goodput.csv"


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def snapshots(self):
        assert self.status == 0, self.err
        return [parse_strict_json(line) for line in self.out.splitlines()]

    @property
    def snapshot(self):
        (snapshot,) = self.snapshots
        return snapshot


def run_cli(*arguments, stdin=b""):
    """Run the command in `arguments`, and return its exit status, stdout and stderr."""
    out, err = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        status = main(list(map(str, arguments)))
    out.flush()
    # Whichever test first calls an uncached kernel gets the compilation notice.
    stderr = re.sub(r".* INFO compiling .*\n", "", err.getvalue())
    return CommandResult(status, out.buffer.getvalue().decode(), stderr)


def get_estimates(snapshot):
    return [coefficient["estimate"] for coefficient in snapshot["coefficients"]]
