"""The configurations that the manual applies to public data, on simulated sensors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.cli.runner import run_cli
from tests.simulated import sensors
from tests.support.oracle import assert_matches_statsmodels

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


def replay_example(config_name, text):
    """Return the alerts, and the snapshots by model, of `replay` on the CSV in `text`."""
    config_path = EXAMPLES_DIRECTORY / config_name
    records = run_cli("replay", "-", "-c", config_path, stdin=text.encode()).snapshots
    alerts = [record for record in records if "alert" in record]
    return alerts, {record["model"]: record for record in records if "fit" in record}


def parse_time(text):
    return pd.Timestamp(text).tz_localize(None)


def split_air_quality(table):
    """Return the design matrix and the response of the complete rows."""
    complete = table.dropna()
    return complete.assign(**{"CO(GT)": 1}).to_numpy(), complete["CO(GT)"].to_numpy()


@pytest.fixture(scope="module")
def air_quality_replay():
    table = sensors.simulate_air_quality()
    return table, *replay_example("air-quality.yaml", sensors.format_air_quality(table))


def test_drift_alert_has_the_time_and_size_of_the_drift(air_quality_replay):
    table, (firing, resolved), _ = air_quality_replay
    assert (firing["state"], resolved["state"]) == ("firing", "resolved")
    assert parse_time(firing["event_time"]) == sensors.DRIFT_START + pd.Timedelta(days=3)
    assert parse_time(resolved["event_time"]) == sensors.DRIFT_END + pd.Timedelta(days=1)
    baseline = np.linalg.lstsq(*split_air_quality(table[: 30 * 24]))[0]
    design, response = split_air_quality(table.loc[firing["period_start"][:10]])
    assert firing["value"] == pytest.approx(np.mean(response - design @ baseline), rel=1e-9)
    assert firing["value"] == pytest.approx(sensors.DRIFT_OFFSET, abs=0.15)


def test_half_life_predicts_a_drifting_sensor_better_than_all_history(air_quality_replay):
    table, _, snapshots = air_quality_replay
    design, response = split_air_quality(table)
    assert_matches_statsmodels(snapshots["all-history"], design[:, 1:], response)
    all_history, half_life = (snapshots[m]["out_of_sample"] for m in ("all-history", "last-days"))
    assert 0.2 < half_life["rmse"] < 0.8 * all_history["rmse"]
    assert abs(half_life["bias"]) < 0.01 < 0.05 < all_history["bias"]


def test_fit_reads_a_european_export():
    table = sensors.simulate_air_quality()
    arguments = "`CO(GT)` ~ `PT08.S1(CO)`", "--na", "-200", "--time", "Date+Time", "--json"
    text = sensors.format_air_quality(table)
    snapshot = run_cli("fit", "-", *arguments, stdin=text.encode()).snapshot
    design, response = split_air_quality(table)
    assert_matches_statsmodels(snapshot, design[:, 1], response)
    assert parse_time(snapshot["event_time"]) == table.index[-1]


def test_fit_rejects_a_header_with_too_few_names():
    text = sensors.simulate_co2().assign(days=30).to_csv().replace(",days", "")
    status, out, err = run_cli("fit", "-", "co2 ~ 1", stdin=text.encode())
    assert (status, out, "2 names" in err, "3 fields" in err) == (1, "", True, True)


def test_forecast_of_a_seasonal_line_has_its_crossing_time():
    table = sensors.simulate_co2()
    (alert,), snapshots = replay_example("co2.yaml", table.to_csv())
    for model, rows in {"all-history": table, "ten-years": table[-120:]}.items():
        crossing = snapshots[model]["crossing"]
        assert (parse_time(crossing["since"]), crossing["curved"]) == (rows.index[0], False)
        earliest, latest = parse_time(crossing["earliest"]), parse_time(crossing["latest"])
        assert earliest < sensors.CO2_CROSSING_TIME < latest < earliest + pd.Timedelta(days=90)
        years = sensors.get_years(rows.index).to_numpy()
        seasons = np.column_stack([f(k * np.pi * years) for f in (np.sin, np.cos) for k in (2, 4)])
        design = np.column_stack([np.ones(len(rows)), years, seasons - seasons.mean(axis=0)])
        level, slope = np.linalg.lstsq(design, rows["co2"])[0][:2]
        actual_years = sensors.get_years(parse_time(crossing["time"]))
        assert actual_years == pytest.approx((400 - level) / slope, abs=1e-6)
    lead_time = sensors.CO2_CROSSING_TIME - parse_time(alert["event_time"])
    # A window of 120 rows is evaluated every eight rows, which is 245 days.
    assert 2190 - 245 < lead_time.days < 2190 + 30


def test_forecast_of_an_accelerating_trend_uses_recent_rows():
    table = sensors.simulate_co2(curvature=0.012)
    crossing = replay_example("co2.yaml", table.to_csv())[1]["all-history"]["crossing"]
    slope, level = np.polyfit(sensors.get_years(table.index), table["co2"], 1)
    assert crossing["curved"]
    assert 0 < sensors.get_years(parse_time(crossing["time"])) < (400 - level) / slope / 2


def test_each_machine_rule_fires_at_its_fault():
    alerts, _ = replay_example("machine.yaml", sensors.simulate_machine().to_csv())
    firings = [alert for alert in alerts if alert["state"] == "firing"]
    (change,) = (alert for alert in firings if alert["alert"] == "changed")
    actual = [(each["alert"], parse_time(each["event_time"])) for each in firings if each != change]
    assert sorted(actual) == [
        ("off-normal", sensors.STEP_TIME + pd.Timedelta(hours=4)),
        ("spike", sensors.SPIKE_TIME),
        ("spike", sensors.STEP_TIME),
        ("unusual", sensors.STEP_TIME + pd.Timedelta(minutes=10)),
    ]
    assert change["size"] == pytest.approx(sensors.STEP_SIZE, rel=0.05)
    # The rule works on blocks of 16 rows.
    assert abs(parse_time(change["start_time"]) - sensors.STEP_TIME) <= pd.Timedelta(minutes=80)


@pytest.mark.parametrize(
    "simulate", [sensors.simulate_air_quality, sensors.simulate_co2, sensors.simulate_machine]
)
def test_screening_keeps_every_row_of_a_drift_a_season_and_a_step(simulate, tmp_path):
    table = simulate().dropna()
    models = {"m": {"formula": f"`{table.columns[0]}` ~ trend()"}}
    config_path = tmp_path / "config.yaml"
    config_path.write_text(json.dumps({"input": {"time": "time"}, "models": models}))
    text = table.to_csv(index_label="time")
    snapshot = run_cli("replay", "-", "-c", config_path, stdin=text.encode()).snapshot
    assert snapshot["fit"]["nobs"] == len(table)
