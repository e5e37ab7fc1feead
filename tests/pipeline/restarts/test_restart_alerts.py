"""Restarts that an alert causes, and the alerts that a restart resolves."""

import numpy as np
import pytest

from tests.pipeline.restarts.runs import (
    RestartHarness,
    assert_fits_rows,
    assert_same_outputs,
    build_rows,
    get_second,
    shuffle_rows,
)

BIAS = {"when": "bias", "above": 0.5, "baseline": "1m", "over": "1m"}
STEEP = {"when": "slope", "above": 0.2}  # It fires for every fit.
RULES = {"bias": BIAS, "change": {"when": "change"}, "slope": {"when": "slope", "above": 0.6}}


def list_transitions(harness, name):
    return [
        (alert["state"], get_second(alert["event_time"]))
        for alert in harness.alerts
        if (alert["series"], alert["alert"]) == ("a", name)
    ]


@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("change", None),
        ("change", {"tumbling": "7m"}),
        ("bias", {"sliding": "1h"}),
        ("slope", {"tumbling": "7m"}),
        ("slope", {"rows": 1000}),
    ],
    ids=str,
)
def test_an_alert_fires_and_then_restarts_its_series_at_that_row(kind, window):
    rows = build_rows(np.repeat([0, 2], [600, 230]))
    if kind == "slope":
        for row in rows[600:680]:
            row["y"] += 4 * row["x"]
    other_rows = build_rows([0] * 830, "b", seed=1)
    arrivals = shuffle_rows(rows + other_rows)
    model = {"window": window, "alerts": {"cause": RULES[kind], "steep": STEEP}}
    unrestarted = RestartHarness(None, **model).process_rows(arrivals)
    harness = RestartHarness({"alert": "cause"}, **model).process_rows(arrivals)

    seconds = harness.list_restart_seconds()
    assert ("firing", seconds[0]) == list_transitions(unrestarted, "cause")[0]
    assert len(seconds) == 1 or kind == "slope"
    assert list_transitions(harness, "cause") == [
        (state, second) for second in seconds for state in ("firing", "resolved")
    ]
    assert ("resolved", seconds[0]) in list_transitions(harness, "steep")
    assert list_transitions(harness, "steep")[-1][0] == "firing"
    assert {each["message"] for each in harness.alerts if each["state"] == "resolved"} == {
        "a: restarted, because the alert 'cause' fired"
    }
    assert_fits_rows(harness.snapshots["m/a"], rows[seconds[-1] :])
    assert harness.snapshots["m/b"] == unrestarted.snapshots["m/b"]
    assert harness.counters.rows["m"] == len(arrivals)
    for snapshot in harness.closed_windows:
        start, end = (get_second(snapshot["window"][key]) for key in ("start", "end"))
        assert snapshot["fit"]["nobs"] == len(range(830)[max(start, 0) : end])
        if snapshot["series"] == "a" and end - start > 2:
            assert_fits_rows(snapshot, rows[max(start, 0) : end])
    batched = RestartHarness({"alert": "cause"}, **model).process_rows(arrivals, 101)
    assert_same_outputs(batched, harness)


def test_a_restart_resolves_an_alert_and_takes_a_new_baseline():
    rows = build_rows(np.repeat([0, 1, 3, 5], [120, 180, 180, 130]), n=np.arange(610) >= 300)
    harness = RestartHarness({"field": "n"}, alerts={"drifted": BIAS}).process_rows(rows, 50)
    assert list_transitions(harness, "drifted") == [
        ("firing", 180),
        ("resolved", 300),
        ("firing", 540),
    ]
    assert harness.alerts[1]["message"] == "a: restarted, because n changed from 0 to 1"
    x, y = np.array([[row["x"], row["y"]] for row in rows]).T
    residuals = y - np.polyval(np.polyfit(x[300:360], y[300:360], 1), x)
    assert harness.alerts[2]["value"] == pytest.approx(residuals[480:540].mean())


def test_a_silence_restarts_its_series_at_the_row_that_ends_it():
    rows = build_rows([0] * 200)
    arrivals = shuffle_rows(rows[:30] + rows[45:60] + rows[120:])
    model = {"alerts": {"silent": {"when": "silence", "for": "30s"}}}
    harness = RestartHarness({"alert": "silent"}, **model).process_rows(arrivals)
    assert harness.list_restart_seconds() == [120]
    assert [alert["state"] for alert in harness.alerts] == ["firing", "resolved"]
    assert_fits_rows(harness.snapshots["m/a"], rows[120:])
    batched = RestartHarness({"alert": "silent"}, **model).process_rows(arrivals, 5)
    assert_same_outputs(batched, harness)
