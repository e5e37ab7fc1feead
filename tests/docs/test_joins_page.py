"""Replays the examples of docs/joins.md."""

import re

import pytest

from docs.generate import DOCS_DIRECTORY
from tests.cli.runner import get_estimates, run_cli

PAIRING_EXAMPLE, SHARED_EXAMPLE = re.findall(
    r"```yaml\n(.*?)```\n```json\n(.*?)```", (DOCS_DIRECTORY / "joins.md").read_text(), re.DOTALL
)


@pytest.mark.parametrize(
    ("example", "expected_slopes", "expected_summary"),
    [
        (PAIRING_EXAMPLE, {"boiler-7": 0.5}, "4 read, 0 rejected\n"),
        (
            SHARED_EXAMPLE,
            {"a": 0.2, "b": 0.1},
            "7 read, 0 rejected\nyield: 1 had no reading within input.shared.within\n",
        ),
    ],
    ids=["pair_within", "shared"],
)
def test_example_gives_the_documented_slopes(tmp_path, example, expected_slopes, expected_summary):
    config_text, messages = example
    (config_path := tmp_path / "config.yaml").write_text(config_text)
    (input_path := tmp_path / "plant.jsonl").write_text(messages)
    result = run_cli("replay", input_path, "-c", config_path)
    slopes = {snapshot["series"]: get_estimates(snapshot)[1] for snapshot in result.snapshots}
    assert slopes == pytest.approx(expected_slopes)
    assert result.err == expected_summary
