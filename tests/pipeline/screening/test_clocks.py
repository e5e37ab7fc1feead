import random

import numpy as np
import pytest

from streamreg.pipeline.screening.input_rows import InputRows
from streamreg.pipeline.screening.screen import RowScreen
from streamreg.pipeline.screening.spec import ScreenSpec
from tests.pipeline.screening.streams import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    START,
    TREND,
    YEAR,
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
from tests.support.samples import encode_message

WINDOWS = [None, {"half_life": "1h"}, {"sliding": "2h"}, {"tumbling": "1h"}, {"rows": 20}]
RULES = {
    "steep": {"when": "slope", "above": 0.3, "for": "1h"},
    "due": {"when": "crossing", "within": "7d"},
}
each_window = pytest.mark.parametrize("window", WINDOWS, ids=str)
each_source = pytest.mark.parametrize("process_rows", [replay_rows, send_rows])


def create_alerting_harness(window):
    return create_harness(model={"window": window, "threshold": 1.2, "alerts": RULES})


def get_outputs(harness):
    return harness.snapshots, harness.closed_windows, harness.alerts


@each_window
@each_source
@pytest.mark.parametrize("index", [0, 5, 46])
@pytest.mark.parametrize(
    ("wrong_time", "reason"), [(4, "bad_time"), (START + DAY, "future_time")], ids=["1970", "ahead"]
)
def test_one_wrong_time_delivered_twice_changes_nothing(
    window, process_rows, index, wrong_time, reason
):
    rows, wrong_row = build_rows(50), {"t": wrong_time, "y": 1}
    expected = process_rows(create_alerting_harness(window), rows)
    actual = process_rows(
        create_alerting_harness(window), [*rows[:index], wrong_row, wrong_row, *rows[index:]]
    )
    assert "firing" in {alert["state"] for alert in expected.alerts}
    assert get_outputs(actual) == get_outputs(expected)
    (rejection,) = actual.rejections
    assert (rejection.reason, rejection.offset, rejection.counted_by) == (reason, index, ())
    assert (rejection.value, actual.counters.duplicates) == (encode_message(**wrong_row), 1)


@pytest.mark.parametrize("index", [0, 1, 4, 20])
@pytest.mark.parametrize("offset", [-START, DAY, 50 * MINUTE], ids=["1970", "day", "50m"])
@pytest.mark.parametrize("clock_offset", [0, 2 * HOUR, -3 * YEAR])
def test_a_live_sensor_with_one_wrong_time_survives_restarts(index, offset, clock_offset):
    rows = build_rows(30, start=START + clock_offset)
    send_times = [time - clock_offset for time in get_times(rows)]
    sent_rows = [*rows[:index], {"t": START + clock_offset + offset + index * 300, "y": 0}]
    if offset < 0:
        sent_rows[-1]["t"] = 4
    harness = create_harness(model={"window": {"sliding": "1d"}})
    send_times.insert(index, send_times[index] - 1)
    send_live(harness, [*sent_rows, *rows[index:]], send_times)
    assert_fits_rows(harness.snapshots["m/all"], rows)
    (rejection,) = harness.rejections
    assert (rejection.offset, rejection.value) == (index, encode_message(**sent_rows[-1]))


def test_repeats_do_not_confirm_a_jump():
    rows = build_rows(30)
    wrong_rows = [{"t": START + DAY, "y": y} for y in range(10)]
    harness = replay_rows(create_harness(), [*rows[:20], *wrong_rows, *rows[20:]])
    assert_fits_rows(harness.snapshots["m/all"], rows)
    assert harness.reasons == ["future_time"] * 10


def test_a_run_of_rows_ahead_of_their_kafka_timestamps_is_rejected():
    rows = build_rows(60)
    sent_rows = [row | {"t": row["t"] + DAY * (20 <= i < 32)} for i, row in enumerate(rows)]
    harness = send_live(create_harness(), sent_rows, get_times(rows))
    assert_fits_rows(harness.snapshots["m/all"], rows[:20] + rows[32:])
    assert harness.reasons == ["future_time"] * 12


@each_source
@pytest.mark.parametrize("reset_time", [0, -HOUR, 946_684_800])
def test_a_reset_clock_is_rejected_only_by_models_that_use_time(process_rows, reset_time):
    rows = build_rows(90)
    sent_rows = [
        row | {"t": reset_time + (index - 30) * 300} if 30 <= index < 70 else row
        for index, row in enumerate(rows)
    ]
    models = {"trend": {"formula": TREND}, "untimed": {"formula": "y ~ x"}}
    harness = process_rows(create_harness(models=models), sent_rows)
    assert_fits_rows(harness.snapshots["trend/all"], rows[:30] + rows[70:])
    assert_fits_rows(harness.snapshots["untimed/all"], rows, "x")
    reasons = [(each.reason, each.counted_by) for each in harness.rejections]
    assert reasons == [("bad_time", ("untimed",))] * 40


def test_a_clock_that_runs_from_a_recent_date_is_told_from_history_by_its_rate():
    rows, old_rows = build_rows(40), build_rows(20, start=START - 3 * YEAR)
    reset = send_live(create_harness(), rows[:10] + old_rows + rows[30:], get_times(rows))
    assert_fits_rows(reset.snapshots["m/all"], rows[:10] + rows[30:])
    upload_times = get_times(rows[:10]) + [rows[10]["t"] + i / 100 for i in range(20)]
    uploaded = send_live(create_harness(), rows[:10] + old_rows, upload_times)
    assert_fits_rows(uploaded.snapshots["m/all"], rows[:10] + old_rows)


@each_window
@pytest.mark.parametrize("unset_count", [3, 6, 50])
@pytest.mark.parametrize("is_live", [False, True])
def test_a_series_that_starts_before_its_clock_is_set(window, unset_count, is_live):
    rows, unset_rows = build_rows(30), [{"t": i * 10, "y": i % 3} for i in range(unset_count)]
    harness, expected = (create_harness(model={"window": window}) for _ in range(2))
    if is_live:
        send_times = [START - 500 + time for time in get_times(unset_rows)] + get_times(rows)
        send_live(harness, unset_rows + rows, send_times)
    else:
        replay_rows(harness, unset_rows + rows)
    assert harness.snapshots == replay_rows(expected, rows).snapshots
    assert harness.counters.rejected == {"bad_time": unset_count}


@pytest.mark.parametrize(
    ("time_unit", "per_second", "wrong_per_second", "fitting_unit"),
    [("ms", 10**3, 1, "s"), ("ns", 10**9, 1, "s"), ("ns", 10**9, 10**3, "ms")],
)
@each_source
def test_times_in_another_unit_are_rejected(
    process_rows, time_unit, per_second, wrong_per_second, fitting_unit
):
    rows = build_rows(5, HOUR)
    sent_rows = [
        row | {"s": name, "t": row["t"] * scale}
        for row in rows
        for name, scale in (("a", per_second), ("b", wrong_per_second))
    ]
    harness = process_rows(create_harness(series="s", time_unit=time_unit), sent_rows)
    assert list(harness.snapshots) == ["m/a"]
    assert_fits_rows(harness.snapshots["m/a"], rows)
    assert harness.reasons == ["bad_time"] * 5
    assert f"the unit that fits is {fitting_unit} " in harness.rejections[0].detail


@each_source
@pytest.mark.parametrize(("time_unit", "per_second"), [("s", 1), ("ms", 10**3), ("ns", 10**9)])
def test_elapsed_time_is_accepted(process_rows, time_unit, per_second):
    rows = build_rows(1000, HOUR, start=0)
    sent_rows = [row | {"t": row["t"] * per_second} for row in rows]
    harness = process_rows(create_harness(time_unit=time_unit), sent_rows)
    assert_fits_rows(harness.snapshots["m/all"], rows)


def test_an_uptime_that_looks_like_unix_seconds_is_accepted_once_it_is_seen_to_tick():
    rows = build_rows(20, start=15 * DAY)
    sent_rows = [row | {"t": row["t"] * 1000} for row in rows]
    harness = send_live(create_harness(time_unit="ms"), sent_rows, get_times(build_rows(20)))
    assert_fits_rows(harness.snapshots["m/all"], rows[1:])


@pytest.mark.parametrize("clock_offset", [0, 2 * HOUR, -YEAR])
def test_a_gap_that_kafka_timestamps_confirm_is_accepted_at_once(clock_offset):
    rows = build_rows(20) + build_rows(1, start=START + 30 * DAY)
    sent_rows = [row | {"t": row["t"] + clock_offset} for row in rows]
    harness = send_live(create_harness(), sent_rows, get_times(rows))
    assert_fits_rows(harness.snapshots["m/all"], rows)


@pytest.mark.parametrize("later_count", [1, 2, 20])
@pytest.mark.parametrize("earlier_count", [1, 20])
def test_a_gap_in_a_file_loses_no_row(earlier_count, later_count):
    rows = build_rows(earlier_count) + build_rows(later_count, start=START + 30 * DAY)
    assert_fits_rows(replay_rows(create_harness(), rows).snapshots["m/all"], rows)


def test_the_last_row_of_history_is_accepted_after_a_timeout():
    rows = build_rows(20, start=START - 5 * YEAR) + build_rows(1, start=START - 4 * YEAR)
    harness = send_rows(create_harness(), rows)
    save_state(harness).restore(harness)
    assert_fits_rows(harness.advance_watermark((NOW + 29) * 10**9).snapshots["m/all"], rows[:20])
    assert_fits_rows(harness.advance_watermark((NOW + 31) * 10**9).snapshots["m/all"], rows)


def test_a_late_upload_after_live_rows_is_accepted():
    rows = build_rows(100)
    sent_rows = rows[:20] + rows[80:81] + rows[20:80] + rows[81:]
    send_times = get_times(rows[:20]) + [rows[80]["t"]] * 61 + get_times(rows[81:])
    assert_fits_rows(send_live(create_harness(), sent_rows, send_times).snapshots["m/all"], rows)


@pytest.mark.parametrize("step", [1, HOUR, 30 * DAY])
@pytest.mark.parametrize("block_size", [4, 30, 300])
def test_shuffled_and_descending_rows_are_all_accepted(step, block_size):
    rng, rows = random.Random(block_size), build_rows(300, step, start=START - 300 * step)
    sent_rows = [row | {"s": "descending"} for row in reversed(rows)]
    for name in range(50):
        for start in range(0, len(rows), block_size):
            block = rows[start : start + block_size]
            sent_rows += [row | {"s": name} for row in rng.sample(block, len(block))]
    harness = replay_rows(create_harness(series="s", model={"outliers": "keep"}), sent_rows)
    assert harness.rejections == []
    assert {each["fit"]["nobs"] for each in harness.snapshots.values()} == {300}


def test_a_row_that_is_slightly_early_makes_no_other_row_late():
    rows = build_rows(200, step=1)
    sent_rows = [*rows[:50], rows[150], *rows[50:150], *rows[151:]]
    harness, expected = (create_harness(model={"window": {"tumbling": "20s"}}) for _ in range(2))
    counts = [each["fit"]["nobs"] for each in replay_rows(harness, sent_rows).closed_windows]
    assert counts == [each["fit"]["nobs"] for each in replay_rows(expected, rows).closed_windows]
    assert (len(counts), harness.rejections) == (9, [])


def test_a_wrong_time_does_not_make_other_series_seem_silent():
    rows = [row | {"s": name} for row in build_rows(40) for name in "ab"]
    rows.insert(40, {"s": "a", "t": START + DAY, "y": 1})
    model = {"alerts": {"quiet": {"when": "silence", "for": "1h"}}}
    assert replay_rows(create_harness(series="s", model=model), rows).alerts == []


def test_a_sensor_whose_rows_are_all_rejected_is_silent():
    rows = build_rows(40)
    sent_rows = rows[:20] + [row | {"t": index} for index, row in enumerate(rows[20:])]
    harness = create_harness(model={"alerts": {"quiet": {"when": "silence", "for": "1h"}}})
    (alert,) = send_live(harness, sent_rows, get_times(rows)).alerts
    assert alert["state"] == "firing"


def test_a_model_that_does_not_use_time_keeps_its_event_time():
    rows = build_rows(20)
    sent_rows = [*rows[:10], rows[10] | {"t": START + DAY}, *rows[11:]]
    harness = send_live(create_harness("y ~ x"), sent_rows, get_times(rows))
    assert harness.snapshots == replay_rows(create_harness("y ~ x"), rows).snapshots


@pytest.mark.parametrize("batch_size", [1, 2000])
def test_stream_time_of_a_model_that_does_not_use_time_is_independent_of_batching(batch_size):
    times_ns = (START + np.r_[np.arange(1000), 100, 1000, 999]) * 10**9
    screen = RowScreen(ScreenSpec(("y",), (0,), 0, False, False, False, checks_values=True))
    screen.ensure_capacity(1)
    for batch_ns in np.split(times_ns, range(batch_size, len(times_ns), batch_size)):
        series_indices, fields = np.zeros_like(batch_ns), np.ones((1, len(batch_ns)))
        timestamps_ns = batch_ns - HOUR * 10**9
        rows = InputRows(series_indices, batch_ns, timestamps_ns, fields, lambda r: np.c_[r, r])
        screen.screen_rows(rows, np.arange(1))
    assert screen.stream_time.series_state.stream_time_ns[0] == times_ns.max()


def test_keep_accepts_every_time():
    rows = [*build_rows(20), {"t": 4, "y": 1}]
    assert_fits_rows(replay_rows(create_harness(clock_jumps="keep"), rows).snapshots["m/all"], rows)


def test_rows_that_are_held_are_decided_before_their_series_expires():
    harness = ProcessorHarness(TREND, time="t", time_unit="s", expire_after="1d")
    rows = build_rows(20)
    send_rows(harness, [*rows[:19], rows[19] | {"t": START + DAY}], get_times(rows))
    harness.processor.operators["m"].mark_published([0])
    assert (harness.advance_watermark((START + DAY) * 10**9).reasons, harness.deletions) == ([], [])
    assert harness.advance_watermark((START + 2 * DAY) * 10**9).reasons == ["future_time"]


@pytest.mark.parametrize("index", [0, 2, 40])
@pytest.mark.parametrize("wrong_time", [4, START + DAY])
@pytest.mark.parametrize("is_live", [False, True])
def test_models_that_decide_at_different_rows_reject_a_message_once(index, wrong_time, is_live):
    rows = [{"t": row["t"], name: row[name]} for row in build_rows(40) for name in "xy"]
    send_times = sorted([*get_times(rows), rows[index]["t"]])
    rows.insert(index, {"t": wrong_time, "y": 0.1})
    models = {
        "paired": {"formula": "y ~ x"},
        "trend": {"formula": TREND},
        "mean": {"formula": "y ~ 1"},
    }
    harness = create_harness(models=models, pair_within="1m")
    send_live(harness, rows, send_times).finish_input() if is_live else replay_rows(harness, rows)
    assert [(each.offset, each.counted_by) for each in harness.rejections] == [(index, ("mean",))]
    assert [each["fit"]["nobs"] for each in harness.snapshots.values()] == [40, 40, 41]


@pytest.mark.parametrize(("age", "reasons"), [(HOUR, []), (DAY, []), (7 * DAY, ["bad_time"])])
def test_an_isolated_row_from_before_the_series(age, reasons):
    rows = build_rows(600)
    rows.insert(500, {"t": START - age, "y": 0})
    assert replay_rows(create_harness(), rows).reasons == reasons
