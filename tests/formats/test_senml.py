import json

import pytest

from tests.cli.runner import run_cli
from tests.support.harness import ProcessorHarness
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points

BASE_TIME = 1_700_000_000


def encode_pack(*records):
    return json.dumps(records).encode()


def encode_sample_packs(name_x, name_y, label="v"):
    return [
        encode_pack(
            name_x | {"t": BASE_TIME + x, label: x}, name_y | {"t": BASE_TIME + x, label: y}
        )
        for x, y in SAMPLE_POINTS
    ]


def process_packs(packs, formula="y ~ x", **settings):
    harness = ProcessorHarness(formula, format="senml", **settings)
    return harness.process_messages(packs, keys=[b"k"] * len(packs)).finish_input()


SAMPLE_PACKS = encode_sample_packs({"bn": "a", "n": "x"}, {"n": "y"})


@pytest.mark.parametrize("label", ['"scale_"', '"_" ', r'"scale\u005F"', r'"a\"_"'])
def test_must_understand_label_rejects_its_whole_pack(label):
    pack = f'[{{"bn":"a","n":"x","v":6}}, {{"n":"y","v":0}}, {{"n":"z","v":1,{label}:null}}]'
    harness = process_packs([*SAMPLE_PACKS, pack.encode()])
    assert_fits_sample_points(harness.snapshots["m/a"])
    (rejection,) = harness.rejections
    assert (rejection.offset, rejection.reason, rejection.counted_by) == (5, "malformed", ())
    assert "must be understood" in rejection.detail


@pytest.mark.parametrize(
    "extra",
    [
        {"a_b": 1},
        {"note": 'a_": b_'},
        {"note": {"a_": 1}},
        {"a\\u005f": 1},
        {"note": ["a_"], "b": 1},
    ],
)
def test_other_unknown_labels_are_ignored(extra):
    harness = process_packs(encode_sample_packs({"bn": "a_", "n": "x"} | extra, {"n": "y"}))
    assert_fits_sample_points(harness.snapshots["m/a_"])


def test_configured_label_is_understood():
    packs = encode_sample_packs({"bn": "a", "n": "x", "ok_": 1}, {"n": "y", "ok_": 1})
    assert_fits_sample_points(process_packs(packs, where={"ok_": 1}).snapshots["m/a"])


@pytest.mark.parametrize("versions", [(10, 11), (5, 10), (26, 26), ("ten", 10), (9.5, 9.5)])
def test_unsupported_or_mixed_version_rejects_its_whole_pack(versions):
    pack = encode_pack(
        {"bn": "a", "n": "y", "v": 1, "bver": versions[0]}, {"n": "y", "v": 2, "bver": versions[1]}
    )
    harness = process_packs([pack, encode_pack({"bn": "a", "bver": 5, "n": "y", "v": 7})], "y ~ 1")
    assert harness.reasons == ["malformed"]
    assert harness.snapshots["m/a"]["fit"]["response_mean"] == 7


@pytest.mark.parametrize(
    ("name_x", "name_y", "series"),
    [
        ({"n": "urn:dev:7:x"}, {"n": "urn:dev:7:y"}, "urn:dev:7:"),
        ({"bn": "urn:dev:7:x"}, {"bn": "urn:dev:7:y"}, "urn:dev:7:"),
        ({"n": "urn:dev:7:x"}, {"bn": "urn:dev:7:", "n": "y"}, "urn:dev:7:"),
        ({"bn": "hall/", "n": "7/x"}, {"n": "7/y"}, "hall/7/"),
        ({"n": "boiler-7x"}, {"n": "boiler-7y"}, "boiler-7"),
    ],
)
def test_name_is_split_wherever_the_base_name_ends(name_x, name_y, series):
    unused = encode_pack({"n": "urn:dev:7:battery", "v": 1}, {"bn": series, "n": "max_y", "v": 1})
    harness = process_packs([*encode_sample_packs(name_x, name_y), unused])
    assert list(harness.snapshots) == [f"m/{series}"]
    assert_fits_sample_points(harness.snapshots[f"m/{series}"])
    assert (harness.reasons, harness.counters.filtered) == ([], 1)


def test_resolved_records_with_the_series_in_the_key():
    packs = encode_sample_packs({"n": "dev:x"}, {"n": "dev:y"})
    other = encode_pack({"n": "x", "v": 1}, {"n": "oil/y", "v": 1})
    assert_fits_sample_points(process_packs([*packs, other], series="$key").snapshots["m/k"])


def test_long_base_name_is_not_copied_for_each_record():
    pack = encode_pack({"bn": "a" * 100_000}, *[{"n": "/y", "v": 1}] * 1000)
    assert process_packs([pack], "y ~ 1").reasons == ["too_large"]


def test_base_sum_is_added():
    packs = [
        encode_pack(
            {"bn": "a", "bs": 100, "bt": BASE_TIME + x, "n": "x", "s": x - 100},
            {"n": "y", "s": y - 100},
        )
        for x, y in SAMPLE_POINTS
    ]
    assert_fits_sample_points(
        process_packs(packs, readings={"name": "n", "value": "s"}).snapshots["m/a"]
    )


def test_time_that_overflows_is_rejected():
    pack = encode_pack({"bn": "a", "bt": 9e9, "t": 9e9, "n": "y", "v": 1})
    assert process_packs([pack], "y ~ trend()").reasons == ["bad_time"]


@pytest.mark.parametrize(("prefix", "label"), [("urn:dev:7:", "v"), ("", "v"), ("dev/", "s")])
def test_init_reads_resolved_records(prefix, label, tmp_path):
    samples_path, config_path = tmp_path / "samples.jsonl", tmp_path / "config.yaml"
    packs = encode_sample_packs({"n": f"{prefix}x"}, {"n": f"{prefix}y"}, label)
    samples_path.write_bytes(b"\n".join(packs))
    assert "format: senml" in run_cli("init", samples_path, "-c", config_path).out
    snapshot = run_cli("replay", samples_path, "-c", config_path).snapshot
    assert_fits_sample_points(snapshot)
    assert snapshot["series"] == (prefix or "all")


def test_relative_time_that_overflows_is_rejected():
    pack = encode_pack({"bn": "a", "t": -1, "n": "y", "v": 1})
    wrapping_timestamp_ms = 2**64 // 10**6 + BASE_TIME * 1000
    harness = ProcessorHarness("y ~ trend()", format="senml")
    assert harness.process_messages([pack], None, [wrapping_timestamp_ms]).reasons == ["bad_time"]
