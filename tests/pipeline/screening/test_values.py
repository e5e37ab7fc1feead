import json

import numpy as np
import pytest

from streamreg.pipeline import held_messages
from streamreg.pipeline.screening.input_rows import InputRows
from streamreg.pipeline.screening.screen import RowScreen
from streamreg.pipeline.screening.spec import ScreenSpec
from tests.pipeline.screening.streams import (
    TREND,
    assert_fits_rows,
    build_rows,
    create_harness,
    get_times,
    replay_rows,
    send_live,
    send_rows,
)
from tests.support.changelog import save_state
from tests.support.harness import ProcessorHarness
from tests.support.samples import assert_fits_sample_points, encode_message, encode_sample_messages


def replace_value(rows, index, **values):
    return [*rows[:index], rows[index] | values, *rows[index + 1 :]]


@pytest.mark.parametrize("index", [*range(10), 20, 31, 32, 1000, 1999])
@pytest.mark.parametrize("value", [65535, -999])
def test_a_gross_value_is_rejected_by_the_models_that_use_its_field(index, value):
    rows = build_rows(2000)
    models = {"m": {"formula": "y ~ x"}, "square": {"formula": "y ~ I(x^2)"}}
    harness = create_harness(models=models | {"trend": {"formula": TREND}})
    snapshots = replay_rows(harness, replace_value(rows, index, x=value)).snapshots
    assert_fits_rows(snapshots["m/all"], rows[:index] + rows[index + 1 :], "x")
    assert_fits_rows(snapshots["trend/all"], rows)
    (rejection,) = harness.rejections
    assert (rejection.reason, rejection.offset) == ("outlier", index)
    assert rejection.counted_by == ("trend",)
    assert rejection.detail.startswith(f"x is {value}, far outside")


@pytest.mark.parametrize("index", [0, 1, 2, 6, 7, 15])
@pytest.mark.parametrize("window", [None, {"sliding": "1d"}, {"rows": 50}, {"tumbling": "1d"}])
def test_a_gross_value_of_a_live_sensor_leaves_no_trace_through_restarts(index, window):
    rows = build_rows(20)
    sent_rows = replace_value(rows, index, x=65535)
    harness = send_live(create_harness("y ~ x", {"window": window}), sent_rows, get_times(rows))
    expected = create_harness("y ~ x", {"window": window})
    assert harness.snapshots == replay_rows(expected, rows[:index] + rows[index + 1 :]).snapshots
    assert harness.counters.rows["m"] == 19
    assert [each.value for each in harness.rejections] == [encode_message(**sent_rows[index])]


def test_a_new_series_has_a_fit_at_once():
    harness = ProcessorHarness().process_messages(encode_sample_messages(), through_kafka=True)
    assert_fits_sample_points(harness.snapshots["m/all"])


@pytest.mark.parametrize("index", [3, 4, 6, 10, 50])
@pytest.mark.parametrize("is_live", [False, True])
def test_every_row_of_a_real_step_is_learned(index, is_live):
    rows = build_rows(60)
    rows[index:] = [row | {"x": row["x"] + 500} for row in rows[index:]]
    harness = create_harness("y ~ x")
    send_live(harness, rows, get_times(rows)) if is_live else replay_rows(harness, rows)
    assert_fits_rows(harness.snapshots["m/all"], rows, "x")


@pytest.mark.parametrize(("run_length", "rejected_count"), [(4, 4), (5, 0)])
def test_five_in_a_row_are_a_level(run_length, rejected_count):
    rows = build_rows(60)
    rows[40 : 40 + run_length] = [row | {"x": 500} for row in rows[40 : 40 + run_length]]
    assert replay_rows(create_harness("y ~ x"), rows).reasons == ["outlier"] * rejected_count


def test_a_glitch_at_the_start_of_a_step_is_not_part_of_it():
    rows = build_rows(60)
    rows[40:] = [row | {"x": row["x"] + 500} for row in rows[40:]]
    harness = replay_rows(create_harness("y ~ x"), replace_value(rows, 40, x=65535))
    assert_fits_rows(harness.snapshots["m/all"], rows[:40] + rows[41:], "x")


@pytest.mark.parametrize(
    ("constant", "value", "reasons"), [(0, 1500, []), (21, 90, []), (21, 65535, ["outlier"])]
)
def test_a_value_after_constant_ones(constant, value, reasons):
    rows = replace_value([row | {"x": constant} for row in build_rows(60)], 40, x=value)
    assert replay_rows(create_harness("y ~ x"), rows).reasons == reasons


def test_keep_gives_plain_least_squares():
    rows = replace_value(build_rows(60), 40, x=65535)
    harness = replay_rows(create_harness("y ~ x", {"outliers": "keep"}), rows)
    assert_fits_rows(harness.snapshots["m/all"], rows, "x")


def test_a_gross_reading_of_a_slow_paired_field_is_rejected_and_a_step_is_not():
    rows = build_rows(400, step=1)
    levels = [row["x"] + 900 * (index >= 30) for index, row in enumerate(rows[::10])]
    sent_rows, expected_rows = [], []
    for index, row in enumerate(rows):
        if index % 10 == 0:
            sent_rows.append({"t": row["t"], "x": 65535 if index == 200 else levels[index // 10]})
        sent_rows.append({"t": row["t"], "y": row["y"]})
        expected_rows.append(row | {"x": levels[index // 10 - (index // 10 == 20)]})
    harness = replay_rows(create_harness("y ~ x", pair_within="1m"), sent_rows)
    assert_fits_rows(harness.snapshots["m/all"], expected_rows, "x")
    assert harness.reasons == ["outlier"]


def test_a_message_that_did_not_fit_in_the_state_is_rejected_by_its_offset(monkeypatch):
    monkeypatch.setattr(held_messages, "_MAX_STORED_BYTES", 0)
    rows = replace_value(build_rows(20), 15, x=65535)
    harness = send_rows(create_harness("y ~ x", topics="t"), rows[:16])
    (rejection,) = send_rows(save_state(harness).restore(harness), rows[16:]).rejections
    record = json.loads(rejection.to_json())
    assert (record["topic"], record["partition"], record["offset"]) == ("t", 0, 15)
    assert (record["value"], record["truncated"]) == (None, True)


def test_an_array_with_many_gross_values_is_rejected_once():
    rows = [row | {"x": 65535} if i % 9 == 8 else row for i, row in enumerate(build_rows(5000))]
    harness = create_harness("y ~ x").process_messages([json.dumps(rows).encode()])
    assert_fits_rows(harness.snapshots["m/all"], [row for row in rows if row["x"] < 99], "x")
    assert harness.reasons == ["outlier"]


@pytest.mark.parametrize("series_count", [1, 50, 1000])
@pytest.mark.parametrize("noise", ["gaussian", "lognormal", "t3"])
def test_at_most_five_in_five_million_ordinary_values_are_rejected(noise, series_count):
    rng, row_count = np.random.default_rng(series_count), 5_000_000
    values = rng.standard_t(3, row_count) if noise == "t3" else rng.normal(size=row_count)
    values = np.exp(values) if noise == "lognormal" else values
    screen = RowScreen(ScreenSpec(("y",), (0,), 0, False, False, False, checks_values=True))
    screen.ensure_capacity(series_count)
    rejected_count = 0
    for batch in np.split(values, 50):
        rows = np.arange(len(batch))
        arguments = rows % series_count, rows, None, batch[None], lambda r: np.c_[r, r]
        result = screen.screen_rows(InputRows(*arguments), np.arange(series_count))
        rejected_count += len(result.rejected.row_ids)
    assert rejected_count + len(screen.finish_input().rejected.row_ids) <= 5
