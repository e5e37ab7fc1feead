"""Runs the examples of docs/formulas.md."""

import re
import shlex

import pytest
import yaml

from docs.generate import DOCS_DIRECTORY
from tests.cli.runner import get_estimates, run_cli
from tests.docs.test_examples import extract_commands, matches_output

PAGE = (DOCS_DIRECTORY / "formulas.md").read_text()
(CONFIG_TEXT,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def enter_example_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(DOCS_DIRECTORY.parent / "examples")
    (tmp_path / "energy.yaml").write_text(CONFIG_TEXT)


def test_commands_print_documented_output():
    examples = list(extract_commands(PAGE))
    assert examples
    for command, expected in examples:
        exit_code, stdout, stderr = run_cli(*shlex.split(command)[1:])
        assert exit_code == 0, stderr
        assert matches_output(expected, stdout + stderr), stdout + stderr


def test_configured_model_equals_fit():
    config = yaml.safe_load(CONFIG_TEXT)
    model = config["models"]["energy"]
    # `fit` takes its levels from the file, so it must filter the undeclared one.
    options = ["--where", f'{model["where"]} & mode != "turbo"', "--json"]
    options += ["--time", "time", "--time-zone", config["input"]["time_zone"]]
    expected = run_cli("fit", "examples/building.csv", model["formula"], *options).snapshot
    actual = run_cli("replay", "examples/building.csv", "-c", "energy.yaml").snapshot
    assert actual["fit"]["nobs"] == expected["fit"]["nobs"] > 50
    assert get_estimates(actual) == pytest.approx(get_estimates(expected))
