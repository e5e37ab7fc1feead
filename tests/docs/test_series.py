"""Replays the example of docs/series.md."""

import re

from docs.generate import DOCS_DIRECTORY
from tests.cli.runner import get_estimates, run_cli


def test_the_example_gives_the_documented_fits(tmp_path):
    page, _ = (DOCS_DIRECTORY / "series.md").read_text().split("### Pooled series")
    for suffix, text in re.findall(r"```(yaml|csv)\n(.*?)```", page, re.DOTALL):
        (tmp_path / f"example.{suffix}").write_text(text)
    result = run_cli("replay", tmp_path / "example.csv", "-c", tmp_path / "example.yaml")
    assert [
        (each["model"], each["series"], str(each["fit"]["nobs"]), f"{get_estimates(each)[1]:.1f}")
        for each in result.snapshots
    ] == re.findall(r"^\| `(\w+)` \| `(\w+)` \| (\d+) \| ([\d.]+) \|$", page, re.MULTILINE)
    assert result.err == "6 read, 0 rejected\n"
