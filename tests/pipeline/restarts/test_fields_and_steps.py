"""Restarts on a change of `restart.field`, and on a step in the response."""

import numpy as np
import pytest

from tests.pipeline.restarts.runs import (
    START,
    TIMED_INPUT,
    RestartHarness,
    assert_approximately_equal,
    assert_fits_rows,
    assert_same_outputs,
    build_rows,
    get_second,
    shuffle_rows,
)
from tests.support.changelog import save_state
from tests.support.harness import NOW_MS, make_config
from tests.support.samples import encode_message

FIELD, STEP = {"field": "n"}, {"step_below": -20}
# The steps are at seconds 70 and 130. Screening holds the rows of the first.
COUNTS = np.repeat([0, 1, 2], [70, 60, 50])
ROWS = build_rows(np.array([500, 100, 50])[COUNTS], n=COUNTS)
STEADY_ROWS = build_rows([7] * 180, "b", seed=1, n=[4] * 180)
WINDOWS = [None, {"half_life": "1m"}, {"sliding": "2m"}, {"tumbling": "1m"}, {"rows": 100}]


@pytest.mark.parametrize(
    ("window", "restart"),
    list(zip(WINDOWS, [FIELD | STEP, FIELD, STEP, STEP, FIELD], strict=True)),
    ids=str,
)
def test_the_fit_is_that_of_the_rows_since_the_change_in_any_batching(window, restart):
    rows = ROWS[:10] + shuffle_rows(ROWS[10:] + STEADY_ROWS)
    harness = RestartHarness(restart, window=window).process_rows(rows)
    assert [harness.list_restart_seconds(series) for series in "ab"] == [[70, 130], []]
    assert (harness.counters.restarts["m"], harness.counters.rows["m"]) == (2, len(rows))

    snapshots = harness.snapshots
    cause = "step" if restart == STEP else "field"
    assert snapshots["m/a"]["restart"] == {
        "count": 2,
        "time": "2025-03-24T00:02:10Z",
        "cause": cause,
    }
    if window != WINDOWS[1]:
        assert_fits_rows(snapshots["m/a"], ROWS[130:])
    fresh = RestartHarness(None, window=window).process_rows(ROWS[130:] + STEADY_ROWS).snapshots
    assert_approximately_equal(snapshots["m/b"], fresh["m/b"])
    for name in ("coefficients", "fit", "tests"):
        assert_approximately_equal(snapshots["m/a"][name], fresh["m/a"][name])
    assert_same_outputs(RestartHarness(restart, window=window).process_rows(rows, 7), harness)


def test_a_restart_divides_a_tumbling_window_and_loses_no_row():
    harness = RestartHarness(FIELD, window={"tumbling": "1m"}).process_rows(ROWS)
    snapshots = [*harness.closed_windows, harness.snapshots["m/a"]]
    bounds = [[get_second(each["window"][key]) for key in ("start", "end")] for each in snapshots]
    assert bounds == [[0, 60], [60, 70], [70, 120], [120, 130], [130, 180]]
    for snapshot, (start, end) in zip(snapshots, bounds, strict=True):
        assert_fits_rows(snapshot, ROWS[start:end])
    assert [each["window"]["final"] for each in snapshots] == [True] * 4 + [False]


def test_a_forecast_and_a_trend_are_those_of_a_new_series():
    rows = build_rows(np.arange(200) % 120 / 2)
    model = {"formula": "y ~ trend()", "threshold": 80, "out_of_sample": True}
    snapshot = RestartHarness(STEP, **model).process_rows(rows, 50).snapshots["m/a"]
    fresh = RestartHarness(None, **model).process_rows(rows[120:]).snapshots["m/a"]
    assert snapshot.pop("restart")["count"] == 1
    assert snapshot["crossing"]["state"] == "approaching"
    assert_approximately_equal(snapshot, fresh)


@pytest.mark.parametrize(
    ("values", "expected_seconds"),
    [
        (["v1", "v1", "v2", "v1"], [20, 30]),
        ([3, 3.0, "3", 4], [30]),
        ([None, 1, None, 1], []),
        ([1, -999, "", "NaN"], []),
        ([1, None, 2, None], [20]),
        ([2**60, 2**60, 2**60 + 1, 2**60 + 1], [20]),
        ([False, False, False, True], [30]),
    ],
    ids=str,
)
def test_only_a_different_value_is_a_change(values, expected_seconds):
    rows = build_rows([0] * 40, n=[value for value in values for _ in range(10)])
    harness = RestartHarness(FIELD, input_settings=TIMED_INPUT | {"missing": -999})
    assert harness.process_rows(rows).list_restart_seconds() == expected_seconds


def test_rows_without_a_time_restart_in_their_order_of_arrival():
    harness = RestartHarness(FIELD | STEP, input_settings={"series": "s"}).process_rows(ROWS, 11)
    assert harness.counters.restarts["m"] == 2
    assert_fits_rows(harness.snapshots["m/a"], ROWS[130:])


def test_rows_with_one_time_restart_in_their_order_of_arrival():
    rows = [row | {"t": START + (row["t"] - START) // 20} for row in ROWS]
    harness = RestartHarness(FIELD).process_rows(rows)
    assert harness.list_restart_seconds() == [3, 6]
    assert_fits_rows(harness.snapshots["m/a"], ROWS[130:])


@pytest.mark.parametrize("restart", [FIELD, STEP], ids=["field", "step"])
def test_late_and_repeated_rows_from_before_the_change_do_not_restart_again(restart):
    settings = TIMED_INPUT | {"duplicates": "keep"}
    rows = [*ROWS[70:134], ROWS[128], *ROWS[134:160], ROWS[129], *ROWS[160:]]
    for batch_size in (None, 3):
        harness = RestartHarness(restart, input_settings=settings, outliers="keep")
        assert harness.process_rows(rows, batch_size).list_restart_seconds() == [130]
        assert_fits_rows(harness.snapshots["m/a"], ROWS[130:])
        (rejection,) = harness.rejections
        assert (rejection.reason, rejection.offset) == ("late", rows.index(ROWS[159]) + 1)
        assert "precedes the latest restart" in rejection.detail


def test_a_late_row_with_the_new_value_joins_the_new_fit():
    rows = [*ROWS[70:130], *ROWS[131:], ROWS[130]]
    harness = RestartHarness(FIELD).process_rows(rows)
    assert_fits_rows(harness.snapshots["m/a"], ROWS[130:])


@pytest.mark.parametrize("fault", [{"y": -9999, "n": 65535}, {"t": START + 10**7, "n": 9}], ids=str)
@pytest.mark.parametrize("index", [2, 40])
def test_a_row_that_screening_rejects_does_not_restart(index, fault):
    rows = [*ROWS[:index], ROWS[index] | fault, *ROWS[index + 1 : 70]]
    harness = RestartHarness(FIELD | STEP).process_rows(rows, 1)
    assert (harness.restarts, len(harness.rejections)) == ([], 1)
    assert_fits_rows(harness.snapshots["m/a"], ROWS[:index] + ROWS[index + 1 : 70])


@pytest.mark.parametrize("restart", [FIELD, STEP], ids=["field", "step"])
def test_screening_forgets_the_range_from_before_a_recalibration(restart):
    rows = [*ROWS[:100], ROWS[100] | {"y": 500}, *ROWS[101:130]]
    for batch_size in (None, 4):
        harness = RestartHarness(restart).process_rows(rows, batch_size)
        assert (harness.list_restart_seconds(), harness.reasons) == ([70], ["outlier"])


@pytest.mark.parametrize("restart", [FIELD, STEP, FIELD | STEP], ids=["field", "step", "both"])
def test_the_first_response_after_a_restart_keeps_its_earlier_predictor(restart):
    rows = [
        {"s": "a", "t": row["t"] - lead, name: row[name]}
        for row in ROWS
        for name, lead in (("x", 0.5), ("n", 0), ("y", 0))
        if name != "n" or "field" in restart
    ]
    rows, settings = rows[:30] + shuffle_rows(rows[30:]), TIMED_INPUT | {"pair_within": "1s"}
    harness = RestartHarness(restart, input_settings=settings).process_rows(rows)
    assert (harness.list_restart_seconds(), harness.rejections) == ([70, 130], [])
    assert_fits_rows(harness.snapshots["m/a"], ROWS[130:])
    batched = RestartHarness(restart, input_settings=settings).process_rows(rows, 23)
    assert_same_outputs(batched, harness)


def test_the_field_may_come_in_messages_of_its_own_which_do_not_end_a_silence():
    harness = RestartHarness(FIELD, alerts={"silent": {"when": "silence", "for": "20s"}})
    rows = build_rows([0] * 100)
    statuses = [{"s": "a", "t": START + t, "n": int(t >= 30)} for t in range(0, 100, 5)]
    harness.process_rows(sorted(rows[:50] + rows[90:] + statuses, key=lambda row: row["t"]), 9)
    assert (harness.list_restart_seconds(), harness.rejections) == ([30], [])
    assert_fits_rows(harness.snapshots["m/a"], rows[30:50] + rows[90:])
    assert [get_second(alert["event_time"]) for alert in harness.alerts] == [69, 90]


@pytest.mark.parametrize("is_reading", [True, False])
def test_in_long_format_the_field_is_a_reading_or_a_field_of_each_row(is_reading):
    settings = TIMED_INPUT | {"readings": {"name": "k", "value": "v"}, "rows": "items"}
    messages = [
        {"s": "a", "t": row["t"], "n": None if is_reading else row["n"]}
        | {"items": [{"k": name, "v": row[name]} for name in "xyn"[: 2 + is_reading]]}
        for row in ROWS
    ]
    harness = RestartHarness(FIELD, input_settings=settings).process_rows(messages)
    assert (harness.list_restart_seconds(), harness.rejections) == ([70, 130], [])
    assert_fits_rows(harness.snapshots["m/a"], ROWS[130:])


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, FIELD), (FIELD, None), (FIELD, {"field": "m"}), (STEP, FIELD), (FIELD, STEP)],
    ids=str,
)
def test_a_changed_setting_keeps_the_fit_and_the_held_rows(before, after):
    rows = build_rows([0] * 60, n=[1] * 60, m=[2] * 60)
    messages = [encode_message(**row) for row in [*rows[:30], rows[29] | {"y": 1e6}, *rows[30:]]]
    alerts = {"steep": {"when": "slope", "above": 9}}
    harness = RestartHarness(before, alerts=alerts).process_messages(messages[:31])
    topic = save_state(harness)
    harness.config = make_config(model={"restart": after, "alerts": alerts}, **TIMED_INPUT)
    topic.restore(harness).process_messages(messages[31:]).finish_input()
    assert (harness.restarts, harness.reasons) == ([], ["outlier"])
    assert_fits_rows(harness.snapshots["m/a"], rows)


def test_a_timer_releases_the_row_that_restarts_an_idle_series():
    harness = RestartHarness(FIELD)
    harness.process_messages([encode_message(**row) for row in ROWS[70:136]], through_kafka=True)
    assert harness.restarts == []
    harness.advance_watermark((NOW_MS + 11_000) * 10**6)
    assert [each.format_line() for each in harness.restarts] == [
        "m: series 'a' restarted at 2025-03-24T00:02:10Z, because n changed from 1 to 2"
    ]


def test_a_restart_by_screening_withdraws_the_restarts_of_its_rows():
    unset_clock_rows = [row | {"t": row["t"] - START} for row in ROWS[100:160]]
    harness = RestartHarness(FIELD).process_rows(unset_clock_rows + ROWS[:60], 13)
    assert_fits_rows(harness.snapshots["m/a"], ROWS[:60])
    assert "restart" not in harness.snapshots["m/a"]
