"""Decodes each example of docs/messages.md with its documented settings and those from `init`."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from streamreg.cli.main import main
from streamreg.config.loading import load_config
from streamreg.config.root import ServiceConfig
from tests.support.harness import ProcessorHarness

MESSAGES_DOC = (Path(__file__).parents[2] / "docs" / "messages.md").read_text()
EXAMPLES = re.findall(r"```(?:json|text)\n(.*?)```\n```yaml\n(.*?)```", MESSAGES_DOC, re.DOTALL)


def test_pattern_matches_every_example():
    assert len(EXAMPLES) == MESSAGES_DOC.count("```yaml") > 10


@pytest.mark.parametrize(("text", "settings"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_example_decodes_to_the_documented_row(text, settings):
    harness = ProcessorHarness("pressure ~ temp", **YAML(typ="safe").load(settings))
    harness.process_messages([text.encode()])
    assert harness.rejections == []
    snapshot = harness.snapshots["m/boiler-7"]
    assert (snapshot["fit"]["nobs"], snapshot["event_time"]) == (1, "2026-01-15T08:00:00Z")
    row = snapshot["coefficients"][1]["mean"], snapshot["fit"]["response_mean"]
    assert row == pytest.approx((21.5, 101.2))


@pytest.mark.parametrize("text", [text for text, _ in EXAMPLES])
def test_init_writes_settings_that_decode_the_example(text, tmp_path):
    line, samples_path, config_path = (
        text.replace("\n", ""),
        tmp_path / "samples",
        tmp_path / "config.yaml",
    )
    samples_path.write_text(f"{line}\n" * 3)
    assert main(["init", str(samples_path), "-c", str(config_path)]) == 0
    harness = (
        ProcessorHarness(config=load_config(config_path, ServiceConfig))
        .process_messages([line.encode()])
        .finish_input()
    )
    (snapshot,) = harness.snapshots.values()
    assert (snapshot["fit"]["nobs"], snapshot["event_time"]) == (1, "2026-01-15T08:00:00Z")
    row = snapshot["coefficients"][1]["mean"], snapshot["fit"]["response_mean"]
    assert row == pytest.approx((21.5, 101.2))
    assert main(["init", str(samples_path), "-c", str(config_path)]) == 2
