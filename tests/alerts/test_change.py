"""The size and the start of a change, and which changes are too small for an alert."""

from datetime import datetime

import numpy as np
import pytest

from streamreg.alerts.detectors.excursions import ChangeDetails
from streamreg.alerts.messages.change import ChangeMessages
from streamreg.formula.expressions import Field
from streamreg.formula.response_scale import ResponseScale
from tests.cli.runner import run_cli
from tests.support.changelog import save_state
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

START, STEP_ROW = 1_742_774_400, 4003  # 2025-03-24T00:00:00Z
ROWS = np.arange(7000)
IS_CHANGED = ROWS >= STEP_ROW
CYCLE = 20 + 8 * np.sin(2 * np.pi * ROWS / 1440)
SET_POINTS = np.repeat([12.0, 26, 18, 29, 15, 22, 11, 27, 20, 14], 700)
NOISE = np.random.default_rng(11).normal(size=(2, len(ROWS)))


def create_harness(formula="y ~ x", time_zone=None, **rule):
    model = {"alerts": {"changed": {"when": "change", **rule}}, "outliers": "keep"}
    return ProcessorHarness(formula, model=model, time="t", time_unit="s", time_zone=time_zone)


def process_rows(x, y, **settings):
    messages = [
        encode_message(t=START + 60 * row, x=a, y=b)
        for row, (a, b) in enumerate(zip(x.tolist(), y.tolist(), strict=False))
    ]
    return create_harness(**settings).process_messages(messages)


def get_start_row(alert):
    return (datetime.fromisoformat(alert["start_time"]).timestamp() - START) / 60


def simulate_curve(x):
    return 3 * x + 0.01 * (x - 20) ** 2 + 0.003 * NOISE[0]


@pytest.mark.parametrize("x", [CYCLE, SET_POINTS], ids=["cycle", "set points"])
def test_slight_curvature_is_significant_but_gives_no_alert(x):
    assert process_rows(x, simulate_curve(x), min_size=0).alerts
    assert process_rows(x, simulate_curve(x)).alerts == []


@pytest.mark.parametrize("x_noise", [0, 0.05])
def test_the_first_movement_of_a_constant_predictor_is_no_change(x_noise):
    x = np.where(IS_CHANGED, 30.0, 20.0)
    assert process_rows(x + x_noise * NOISE[1], 3 * x + 0.1 * NOISE[0]).alerts == []


@pytest.mark.parametrize(
    ("x", "y", "step"),
    [
        (CYCLE, simulate_curve(CYCLE), -3),
        (SET_POINTS, simulate_curve(SET_POINTS), 3),
        (CYCLE, 3 * CYCLE + 0.003 * NOISE[0], 0.15),  # 0.3% of the range
        (CYCLE, 3 * CYCLE + NOISE[0], 5),
    ],
    ids=["curved", "set points", "precise", "noisy"],
)
def test_a_step_is_reported_with_its_size_and_start(x, y, step):
    fired, resolved = process_rows(x, y + step * IS_CHANGED).alerts
    assert fired["size"] == resolved["size"] == pytest.approx(step, rel=0.05)
    assert get_start_row(fired) == pytest.approx(STEP_ROW, abs=2)
    assert np.sign(step) * fired["value"] > fired["limit"]
    assert resolved["message"].startswith("all: The rule now compares y with the 480 rows since")


@pytest.mark.parametrize(("min_size", "alert_count"), [(None, 0), (0.02, 2), (0.04, 0)])
def test_min_size_replaces_the_automatic_limits(min_size, alert_count):
    y = 3 * CYCLE + 0.003 * NOISE[0] + 0.03 * IS_CHANGED
    assert len(process_rows(CYCLE, y, min_size=min_size).alerts) == alert_count


def test_a_step_is_found_after_a_negligible_one():
    y = 3 * CYCLE + 0.003 * NOISE[0] + 0.03 * (ROWS >= 3000) - 0.5 * IS_CHANGED
    fired, _ = process_rows(CYCLE, y).alerts
    assert (fired["size"], get_start_row(fired)) == pytest.approx((-0.5, STEP_ROW), rel=0.01)


def test_a_drift_fires_once_it_is_material():
    drift = 0.002 * np.maximum(ROWS - STEP_ROW, 0)
    fired = process_rows(CYCLE, 3 * CYCLE + 0.03 * NOISE[0] + drift).alerts[0]
    end_row = (datetime.fromisoformat(fired["event_time"]).timestamp() - START) / 60
    assert get_start_row(fired) == pytest.approx(STEP_ROW, abs=50)
    assert fired["size"] == pytest.approx(drift[STEP_ROW : int(end_row)].mean(), rel=0.1)
    assert fired["size"] > 1


@pytest.mark.parametrize(
    ("function", "amount"),
    [("log", "50 (25%)"), ("log2", "50 (25%)"), ("log1p", "50"), ("sqrt", "50")],
)
def test_a_list_gives_the_size_in_the_unit_of_the_field_after_a_restart(function, amount):
    y = np.where(IS_CHANGED, 150, 200) + 1e-4 * NOISE[0]
    settings = {"formula": f"{function}(y) ~ x", "time_zone": "Europe/Berlin"}
    harness = process_rows(CYCLE, y[:4200], **settings)
    restored = save_state(harness).restore(create_harness(**settings))
    (listed,) = restored.processor.operators["m"].reader.list_firing_alerts()
    assert listed.size == pytest.approx(-50)
    assert listed.message == harness.alerts[0]["message"]
    assert listed.message == (
        f"all: y was on average {amount} below its earlier fit, "
        "over 93 rows from about 2025-03-26 19:43:00 CET."
    )


def test_rows_without_a_time_have_no_start_time(tmp_path):
    path, config_path = tmp_path / "rows.csv", tmp_path / "config.yaml"
    columns = np.column_stack([CYCLE, CYCLE + 0.01 * NOISE[0] + IS_CHANGED])
    np.savetxt(path, columns[:4200], delimiter=",", header="x,y", comments="")
    config_path.write_text("models: {m: {formula: y ~ x, alerts: {changed: {when: change}}}}")
    records = run_cli("replay", path, "-c", config_path).snapshots
    (alert,) = (record for record in records if "alert" in record)
    assert (alert["start_time"], alert["size"]) == (None, pytest.approx(1, abs=0.01))
    assert alert["message"].endswith("rows before the alert fired.")


def test_an_alarm_of_an_earlier_release_has_no_size():
    messages, empty = (
        ChangeMessages(ResponseScale(Field("y")), None, 480),
        ChangeDetails(0, 0, 0, 0),
    )
    assert messages.format_message(-15.0, True, empty) == "y moved below its earlier fit."
    assert messages.build_fields(-15.0, empty) == {}
