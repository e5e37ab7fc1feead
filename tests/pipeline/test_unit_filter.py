import json

import pytest

from tests.support.harness import ProcessorHarness
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points

BASE_TIME = 1_700_000_000


def build_records(series, x, y, y_unit, time=None):
    """The unit of y is a base unit, and that of x is its own."""
    base = {"bn": series, "bt": BASE_TIME + (time or x), "bu": y_unit}
    return [base | {"n": "x", "u": "s", "v": x}, {"n": "y", "v": y}]


def encode_pack(*arguments):
    return json.dumps(build_records(*arguments)).encode()


@pytest.mark.parametrize("batch_size", [1, 3, 100])
@pytest.mark.parametrize("pair_within", [None, "100ms"])
def test_change_between_packs_is_rejected_for_that_series_and_field(batch_size, pair_within):
    packs = [
        encode_pack(series, x, y, unit)
        for x, y in SAMPLE_POINTS
        for series, unit in [("a", "Cel"), ("b", "K")]
    ]
    packs.insert(4, encode_pack("a", 3, 6, "K", 2.5))
    models = {"m": {"formula": "y ~ x"}, "other": {"formula": "x ~ 1"}}
    harness = ProcessorHarness(models=models, format="senml", pair_within=pair_within)
    for start in range(0, len(packs), batch_size):
        harness.process_messages(packs[start : start + batch_size])
    snapshots = harness.finish_input().snapshots
    assert_fits_sample_points(snapshots["m/a"])
    assert_fits_sample_points(snapshots["m/b"])
    assert snapshots["other/a"]["fit"]["nobs"] == 6
    (rejection,) = harness.rejections
    assert (rejection.offset, rejection.reason) == (4, "unit_change")
    assert rejection.detail == "y is in 'K', but earlier readings of its series are in 'Cel'"
    assert pair_within or rejection.counted_by == ("other",)


@pytest.mark.parametrize(
    ("unit", "other_unit"), [("Cel", "K"), ("beat/min", "beat/mi°"), ("kilogram-a", "kilogram-b")]
)
def test_change_within_a_pack_is_one_rejection(unit, other_unit):
    records = [each for x, y in SAMPLE_POINTS for each in build_records("a", x, y, unit)]
    records += [*build_records("a", 6, 7, other_unit), *build_records("a", 7, 8, other_unit)]
    harness = ProcessorHarness(format="senml").process_messages([json.dumps(records).encode()])
    assert_fits_sample_points(harness.finish_input().snapshots["m/a"])
    assert harness.reasons == ["unit_change"]


def test_reading_without_a_unit_is_not_checked():
    units = [None, "Cel", None, "", "Cel"]
    packs = [
        encode_pack("a", x, y, unit) for (x, y), unit in zip(SAMPLE_POINTS, units, strict=True)
    ]
    assert_fits_sample_points(
        ProcessorHarness(format="senml").process_messages(packs).finish_input().snapshots["m/a"]
    )


def test_units_survive_a_restart_and_reach_other_instances(deployment):
    series_names = list("abcdefgh")
    deployment.settings["input"] = {"topics": [deployment.input_topic], "format": "senml"}
    deployment.send_messages([encode_pack(name, *SAMPLE_POINTS[0], "Cel") for name in series_names])
    deployment.run_until_caught_up()
    instances = deployment.start_instances(2)
    changed_packs = [encode_pack(name, 1, 3, "K", 1.5) for name in series_names]
    valid_packs = [
        encode_pack(name, x, y, "Cel") for x, y in SAMPLE_POINTS[1:] for name in series_names
    ]
    deployment.send_messages([*changed_packs, *valid_packs])
    for name in series_names:
        assert_fits_sample_points(instances[0].wait_for_snapshot(name, 5))
    for instance in instances:
        instance.stop()
    rejections = sorted(
        (each["reason"], each["value"].encode()) for each in deployment.read_rejections()
    )
    assert rejections == [("unit_change", pack) for pack in changed_packs]
