"""`init` writes a configuration that reads its own sample."""

import contextlib
import json
import math
import random

import numpy as np
import pytest

from streamreg.config.loading import load_config
from streamreg.config.root import ServiceConfig
from streamreg.core.errors import UsageError
from streamreg.tools.config_inference import infer_input_settings
from streamreg.tools.config_template import render_config
from tests.formats.test_field_paths import generate_value, mutate_bytes
from tests.support.harness import ProcessorHarness

X, Y = [1.5, 2.0, 4.0, 7.0], [3.0, 2.5, 8.0, 11.0]
START = 1_700_000_000
BAD_STATUS = {"StatusCode": {"Code": 2**31, "Symbol": "Bad"}}
# Each function returns the messages for one pair of readings at the time t.
SAMPLES = {
    "dotted key": lambda t, x, y: [{"air": {"pm1.0": x, "pm2.5": y}, "firmware": "1.10.12"}],
    "elements": lambda t, x, y: [{"meter": {"amps": [x, 0], "watts": [y, 0]}}],
    "array message": lambda t, x, y: [[t, x, y]],
    "array rows": lambda t, x, y: [[[t, x, y]]],
    "rows in a string": lambda t, x, y: [{"qos": 1, "body": json.dumps([{"a": x, "b.c": y}])}],
    "nan": lambda t, x, y: [{"z": math.nan, "a": x, "b": y}, {"a": -math.inf, "b": 1}],
    "words": lambda t, x, y: [{"a": str(x), "b": y}, {"a": "offline", "b": 0}],
    "numeric state": lambda t, x, y: [{"type": "AB"[x > 3], "state": x, "b": y, "device": "d"}],
    "dates": lambda t, x, y: [{"at": f"{10 + (t - START) // 3600}/03/2024", "a": x, "b": y}],
    "entities": lambda t, x, y: [
        {"entity_id": name, "state": str(state), "ts": t + 600 * index, "context": {"id": f"c{t}"}}
        for index, (name, state) in enumerate(
            [("s.a", x), ("s.b", y), ("door", "open"), ("s.b", "unknown")]
        )
    ],
    "tags": lambda t, x, y: [
        {"tags": [{"id": name, "v": v, "q": q, "t": t + (not q)} for name, v in tags.items()]}
        for q, tags in [(True, {"L.Lot": "K-2", "L.a": x, "L.b": y}), (False, {"L.b": 0})]
    ],
    "status": lambda t, x, y: [
        {"MessageId": str(t), "a": {"Value": x}, "b": {"Value": y}},
        {"MessageId": str(t + 1), "a": {"Value": x}, "b": {"Value": 0} | BAD_STATUS},
    ],
}


def render_sample_config(values):
    return render_config(infer_input_settings(values, []), "t", "localhost:9092")


@pytest.mark.parametrize("name", SAMPLES)
def test_configuration_reads_its_sample(name, tmp_path):
    pairs = zip(range(START, START + 4 * 3600, 3600), X, Y, strict=True)
    values = [json.dumps(message).encode() for pair in pairs for message in SAMPLES[name](*pair)]
    (path := tmp_path / "config.yaml").write_text(render_sample_config(values))
    harness = ProcessorHarness(config=load_config(path, ServiceConfig)).process_messages(values)
    (snapshot,) = harness.finish_input().snapshots.values()
    assert (snapshot["fit"]["nobs"], harness.rejections) == (4, [])
    assert snapshot["coefficients"][1]["estimate"] == pytest.approx(np.polyfit(X, Y, 1)[0])


def test_ambiguous_date_order_is_left_to_the_user():
    text = render_sample_config([b'{"at": "01/02/2024", "y": 1}', b'{"at": "02/02/2024", "y": 2}'])
    assert "\n  # date_order: dmy, mdy or ymd" in text


def test_id_names_a_series_even_if_one_device_has_only_sentinels():
    rows = [("a", 1), ("a", "offline"), ("b", "offline"), ("b", "offline"), ("c", 2), ("c", 3)]
    values = [json.dumps({"id": name, "value": value}).encode() for name, value in rows]
    settings = infer_input_settings(values, []).settings
    assert settings == {"format": "json", "series": "id", "missing": ["offline"]}


def fuzz_inference(sample_count, config_path):
    """Each sample is refused, or gives a configuration that loads and decodes it."""
    rng = random.Random(4)
    for _ in range(sample_count):
        documents = [generate_value(rng, 3), *rng.choice(list(SAMPLES.values()))(START, 1.5, 2)]
        values = [json.dumps(document).encode() for document in rng.choices(documents, k=4)]
        values.append(mutate_bytes(rng, values[0]))
        text = None
        with contextlib.suppress(UsageError):
            text = render_sample_config(values)
        if text:
            config_path.write_text(text)
            ProcessorHarness(config=load_config(config_path, ServiceConfig)).decode_messages(values)


def test_fuzzed_samples_give_a_valid_configuration(tmp_path):
    fuzz_inference(10, tmp_path / "config.yaml")
