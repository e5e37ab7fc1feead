"""Decodes each example of docs/schemas.md, also from a file with the settings of `init`."""

import io
import json
import re
from pathlib import Path

import pytest
from google.protobuf import json_format, proto
from ruamel.yaml import YAML

from streamreg.cli.main import main
from tests.support.harness import ProcessorHarness
from tests.support.protobuf import CompiledSchema, frame_message
from tests.support.registry import MockSchemaRegistry
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points

SCHEMAS_DOC = (Path(__file__).parents[2] / "docs" / "schemas.md").read_text()
EXAMPLES = re.findall(
    r"```(avsc|proto)\n(.*?)```\n```json\n(.*?)```\n```yaml\n(.*?)```", SCHEMAS_DOC, re.DOTALL
)


def test_pattern_matches_every_example():
    assert len(EXAMPLES) == SCHEMAS_DOC.count("```yaml") >= 3


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_example_decodes_to_the_documented_row(example, tmp_path, monkeypatch):
    language, schema_text, text, settings = example
    settings = YAML(typ="safe").load(settings)
    monkeypatch.chdir(tmp_path)
    with MockSchemaRegistry() as registry:
        if language == "avsc":
            value = registry.encode(json.loads(schema_text), json.loads(text))
        else:
            schema = CompiledSchema(schema_text)
            message = json_format.Parse(text, schema.get_class("plant.Reading")())
            Path("readings.desc").write_bytes(schema.descriptor_set)
            value = frame_message(schema.register(registry), message)
        if "schema_registry" in settings:
            settings["schema_registry"]["url"] = registry.url
        else:
            value = message.SerializeToString()
        harness = ProcessorHarness("pressure ~ temp", **settings).process_messages([value])
    assert harness.rejections == []
    snapshot = harness.snapshots["m/boiler-7"]
    assert (snapshot["fit"]["nobs"], snapshot["event_time"]) == (1, "2026-01-15T08:00:00Z")
    row = snapshot["coefficients"][1]["mean"], snapshot["fit"]["response_mean"]
    assert row == pytest.approx((21.5, 101.2))


def test_init_and_replay_read_a_length_delimited_file(tmp_path, monkeypatch, capsys):
    schema, content, lines = CompiledSchema(EXAMPLES[1][1]), io.BytesIO(), []
    for x, y in SAMPLE_POINTS:
        fields = {"id": "a", "at": f"2026-01-15T08:00:0{x}Z", "temp": x, "pressure": y}
        message = json_format.ParseDict(fields, schema.get_class("plant.Reading")())
        proto.serialize_length_prefixed(message, content)
        lines.append(json.dumps(fields))
    monkeypatch.chdir(tmp_path)
    Path("readings.desc").write_bytes(schema.descriptor_set)
    Path("readings.bin").write_bytes(content.getvalue())
    Path("readings.jsonl").write_text("\n".join(lines))
    Path("truncated.bin").write_bytes(content.getvalue()[:-1])
    type_options = ["--descriptor-set", "readings.desc", "--message", "plant.Reading"]
    assert main(["init", "readings.bin", *type_options]) == 0
    for name in ("readings.bin", "readings.jsonl"):
        capsys.readouterr()
        assert main(["replay", name]) == 0
        snapshot = json.loads(capsys.readouterr().out)
        assert (snapshot["series"], snapshot["event_time"]) == ("a", "2026-01-15T08:00:05Z")
        assert_fits_sample_points(snapshot)
    assert main(["replay", "truncated.bin"]) == 1
    assert "truncated.bin, message 5: cut off" in capsys.readouterr().err
