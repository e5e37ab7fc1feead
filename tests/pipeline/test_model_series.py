"""A model's own `series`, and the series that pool several devices."""

import json

import numpy as np
import pytest
from pydantic import ValidationError

from streamreg.core.errors import UsageError
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import NOW_MS, ProcessorHarness, make_config

START_SECONDS = 1_700_000_040  # a whole minute, long before the Kafka timestamps
INPUT = {"series": "device", "time": "t", "time_unit": "s"}
MODELS = {
    "by_device": {"formula": "y ~ x"},
    "by_site": {"formula": "y ~ x", "series": "site"},
    "fleet": {"formula": "y ~ x", "series": []},
}


def make_rows(device_count=4, round_count=30, step_seconds=1, start_seconds=START_SECONDS):
    random = np.random.default_rng(20)
    return [
        {
            "device": f"d{device}",
            "site": f"s{device % 2}",
            "t": start_seconds + step_seconds * index,
            "x": (x := random.uniform(0, 10)),
            "y": device + 2 * x + random.normal(),
        }
        for index in range(round_count)
        for device in range(device_count)
    ]


def encode_rows(rows):
    return [json.dumps(row).encode() for row in rows]


def assert_matches_polyfit(snapshot, rows):
    expected = np.polyfit([r["x"] for r in rows], [r["y"] for r in rows], 1)[::-1]
    estimates = [each["estimate"] for each in snapshot["coefficients"]]
    assert estimates == pytest.approx(expected, rel=1e-9)
    assert snapshot["fit"]["nobs"] == len(rows)


def create_pool_harness(window, **settings):
    models = {"fleet": {"formula": "y ~ x", "series": [], "window": window}}
    return ProcessorHarness(models=models, **INPUT, **settings)


@pytest.mark.parametrize("rows_per_message", [1, 3])
def test_each_model_fits_its_own_series(rows_per_message):
    rows = make_rows()
    messages = [rows[at : at + rows_per_message] for at in range(0, len(rows), rows_per_message)]
    harness = ProcessorHarness(models=MODELS, **INPUT).process_messages(encode_rows(messages))
    expected = {"fleet/all": rows}
    for row in rows:
        expected.setdefault(f"by_device/{row['device']}", []).append(row)
        expected.setdefault(f"by_site/{row['site']}", []).append(row)
    assert harness.snapshots.keys() == expected.keys()
    for key, snapshot in harness.snapshots.items():
        assert_matches_polyfit(snapshot, expected[key])
    assert harness.counters.messages == len(messages)


def test_counts_and_rejections_are_once_for_each_message():
    rows = make_rows()
    last = rows[-1]
    extra_rows = [
        last,
        last | {"y": -999},
        last | {"y": "broken"},
        last | {"site": None, "x": 1.0},
        last | {"device": None, "x": 2.0},
        last | {"y": 1e9},
        last | {"x": 3.0},
    ]
    harness = ProcessorHarness(models=MODELS, missing=[-999], **INPUT)
    harness.process_messages([*encode_rows(rows + extra_rows), None]).finish_input()
    counters = harness.counters
    assert (counters.messages, counters.tombstones, counters.duplicates) == (128, 1, 1)
    assert counters.missing == dict.fromkeys(MODELS, 1)
    assert counters.rows == {"by_device": 122, "by_site": 122, "fleet": 123}
    assert [(r.reason, r.detail.split()[0], r.counted_by) for r in harness.rejections] == [
        ("not_a_number", "y", ()),
        ("missing_field", "site", ("by_device", "fleet")),
        ("missing_field", "device", ("by_site", "fleet")),
        ("outlier", "y", ()),
    ]


def test_a_field_that_no_model_names_its_series_by_is_not_required():
    rows = [row | {"device": None} for row in make_rows()]
    harness = ProcessorHarness(models={"by_site": MODELS["by_site"]}, **INPUT)
    assert not harness.process_messages(encode_rows(rows)).rejections
    assert harness.counters.rows == {"by_site": len(rows)}


def test_duplicates_in_a_pool_are_found_by_device_after_a_restore():
    rows = [row | {"x": row["t"] % 7, "y": row["t"] % 5} for row in make_rows(40, 10)]
    harness = ProcessorHarness(models={"fleet": MODELS["fleet"]}, **INPUT)
    harness.process_messages(encode_rows(rows))
    save_state(harness).restore(harness).process_messages(encode_rows(rows[:100]))
    assert harness.counters.duplicates == 100
    assert_matches_polyfit(harness.snapshots["fleet/all"], rows)


def test_readings_in_one_message_are_joined_by_device_in_a_pool():
    rows = make_rows(3, 10)
    messages = [
        [
            {"device": row["device"], "t": row["t"], "n": name, "v": row[name]}
            for name in "xy"
            for row in rows[at : at + 3]
        ]
        for at in range(0, len(rows), 3)
    ]
    harness = create_pool_harness(None, readings={"name": "n", "value": "v"})
    harness.process_messages(encode_rows(messages))
    assert_matches_polyfit(harness.snapshots["fleet/all"], rows)


def test_equal_names_under_different_settings_stay_apart():
    rows = [row | {"device": "all" if row["device"] == "d0" else "s0"} for row in make_rows()]
    harness = ProcessorHarness(models=MODELS, max_series=3, **INPUT)
    snapshots = harness.process_messages(encode_rows(rows)).snapshots
    assert_matches_polyfit(snapshots["by_device/all"], rows[::4])
    assert_matches_polyfit(snapshots["by_site/s0"], rows[::2])
    assert_matches_polyfit(snapshots["fleet/all"], rows)

    harness.process_messages(encode_rows([rows[-1] | {"device": "new"}]))
    assert [(r.reason, r.counted_by) for r in harness.rejections] == [
        ("series_limit", ("by_site", "fleet"))
    ]


@pytest.mark.parametrize("device_count", [2, 3, 12])
@pytest.mark.parametrize("skew_seconds", [45, 200, 3600, -200])
def test_a_skewed_clock_makes_no_other_row_late(device_count, skew_seconds):
    rows = make_rows(device_count, 100, step_seconds=5)
    for row in rows[::device_count]:
        row["t"] += skew_seconds
    messages = encode_rows(rows)
    harness = create_pool_harness({"tumbling": "1m"}).process_messages(messages).finish_input()
    assert all(rejection.offset % device_count == 0 for rejection in harness.rejections)
    assert len(harness.closed_windows) >= 4

    restored, topic = create_pool_harness({"tumbling": "1m"}), CompactedTopic()
    for start in range(0, len(messages), batch_size := 1 + len(messages) // 4):
        topic.commit(restored.process_messages(messages[start : start + batch_size]))
        topic.restore(restored)
    assert restored.finish_input().closed_windows == harness.closed_windows


def test_a_burst_from_a_fast_clock_makes_no_other_row_late():
    rows = make_rows(3, 60)
    burst = [rows[0] | {"t": START_SECONDS + 7200 + index} for index in range(10)]
    harness = create_pool_harness({"tumbling": "10s"})
    harness.process_messages(encode_rows(rows[:90] + burst + rows[90:])).finish_input()
    assert [window["fit"]["nobs"] for window in harness.closed_windows] == [30] * 4
    assert not harness.rejections


def test_a_live_device_that_is_far_ahead_holds_no_row():
    rows = make_rows(3, 20, start_seconds=NOW_MS // 1000)
    timestamps = [row["t"] * 1000 for row in rows]
    for row in rows[1::3]:
        row["t"] += 3600
    harness = create_pool_harness({"sliding": "1h"})
    harness.process_messages(encode_rows(rows), timestamps=timestamps, through_kafka=True)
    assert harness.reasons == ["future_time"] * 20
    assert_matches_polyfit(harness.snapshots["fleet/all"], rows[::3] + rows[2::3])


@pytest.mark.parametrize("window", [{"sliding": "10m"}, {"tumbling": "10m"}, {"half_life": "10m"}])
def test_ordered_rows_give_the_results_of_one_device_even_if_another_stops(window):
    rows = make_rows(3, 70, step_seconds=60)
    for index, row in enumerate(rows):
        row["t"] += 20 * (index % 3)
    messages = encode_rows(rows[:90] + rows[90::3])
    pooled = create_pool_harness(window).process_messages(messages)
    single = ProcessorHarness(
        models={"fleet": {"formula": "y ~ x", "window": window}}, time="t", time_unit="s"
    ).process_messages(messages)
    assert pooled.snapshots == single.snapshots
    assert pooled.closed_windows == single.closed_windows


def test_a_pool_is_not_paired():
    with pytest.raises(ValidationError, match=r"models\.by_site\.series: it pools .* in device"):
        make_config(models=MODELS, pair_within="1m", **INPUT)
    narrower = {"formula": "y ~ x", "series": ["site", "device"]}
    assert make_config(models={"m": narrower}, pair_within="1m", **INPUT).is_paired("m")


def test_stored_state_needs_the_same_series_fields():
    harness = ProcessorHarness(**INPUT).process_messages(encode_rows(make_rows()))
    topic = save_state(harness)
    same = topic.restore(ProcessorHarness(model={"series": "device"}, **INPUT))
    assert same.snapshots == harness.snapshots
    with pytest.raises(UsageError, match="series = 'device', not 'site'"):
        topic.restore(ProcessorHarness(model={"series": "site"}, **INPUT))


def test_a_shared_predictor_feeds_the_models_of_every_setting():
    rows, messages = make_rows(), []
    for start in range(0, len(rows), 4):
        for index, row in enumerate(round_rows := rows[start : start + 4]):
            row["x"] = round_rows[index % 2]["x"]
        messages += [{key: row[key] for key in ("site", "t", "x")} for row in round_rows[:2]]
        messages += [row | {"x": None} for row in round_rows]
    shared = {"key": "site", "fields": "x", "within": "1m"}
    harness = ProcessorHarness(models=MODELS, shared=shared, **INPUT)
    snapshots = harness.process_messages(encode_rows(messages)).finish_input().snapshots
    assert_matches_polyfit(snapshots["by_device/d3"], rows[3::4])
    assert_matches_polyfit(snapshots["by_site/s1"], rows[1::2])
    assert_matches_polyfit(snapshots["fleet/all"], rows)
    assert not harness.rejections
