"""Runs the examples of table forms in docs/files.md, each of which has a slope of 2."""

import shlex
from pathlib import Path

import pytest

from docs.generate import DOCS_DIRECTORY
from tests.cli.runner import get_estimates, run_cli
from tests.connectors.files.test_workbooks import build_workbook
from tests.docs.test_examples import extract_commands


def test_examples_have_the_documented_slope(tmp_path, monkeypatch):
    _, examples = (DOCS_DIRECTORY / "files.md").read_text().split("has a slope of 2.")
    monkeypatch.chdir(tmp_path)
    sheets = {"May": [("x", "y"), (1, 1), (2, 0)], "June": [("x", "y"), (1, 2), (2, 4), (3, 6)]}
    Path("readings.xlsx").write_bytes(build_workbook(sheets))
    slopes = []
    for command, content in extract_commands(examples):
        program, *arguments = shlex.split(command)
        if program == "cat":
            Path(arguments[0]).write_text(content)
            continue
        snapshot = run_cli(*arguments, *["--json"] * (arguments[0] == "fit")).snapshot
        assert snapshot["fit"]["nobs"] == 3, command
        slopes.append(get_estimates(snapshot)[1])
    assert slopes == pytest.approx([2] * examples.count("$ streamreg"))
    for path in sorted(tmp_path.iterdir()):
        if path.suffix != ".yaml":
            options = ["--sheet", "June"] * (path.suffix == ".xlsx")
            assert run_cli("init", path, "-c", f"{path}.yaml", *options).status == 0, path
            replayed = run_cli("replay", path, "-c", f"{path}.yaml", *options)
            assert replayed.snapshot["fit"]["nobs"] == 3, path
