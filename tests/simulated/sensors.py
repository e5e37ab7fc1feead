"""Simulated counterparts of the public data sets, with known faults and crossing times."""

import numpy as np
import pandas as pd

DRIFT_START, DRIFT_END = pd.Timestamp("2024-04-10"), pd.Timestamp("2024-04-20")
DRIFT_OFFSET = 0.8
CO2_CROSSING_TIME = pd.Timestamp("2014-07-01")
SPIKE_TIME, STEP_TIME = pd.Timestamp("2024-03-07 12:00"), pd.Timestamp("2024-03-09")
STEP_SIZE = 25
_YEAR = pd.Timedelta(days=365.25)


def simulate_air_quality():
    """Return 55 days of hourly readings. The reference has `DRIFT_OFFSET` during the drift."""
    times = pd.date_range("2024-03-01", periods=55 * 24, freq="h")
    rng = np.random.default_rng(5)
    sensor, temperature, humidity = rng.normal([1100, 18, 50], [200, 6, 12], (len(times), 3)).T
    co = sensor / 200 - temperature / 50 + humidity / 100 + rng.normal(0, 0.2, len(times))
    co += DRIFT_OFFSET * ((times >= DRIFT_START) & (times < DRIFT_END))
    co[rng.choice(np.arange(24, len(times) - 1), 60)] = np.nan
    columns = {"CO(GT)": co, "PT08.S1(CO)": sensor, "T": temperature, "RH": humidity}
    return pd.DataFrame(columns, times).round(2)


def format_air_quality(table):
    """Return `table` as a European export: decimal commas, day first, empty columns and rows."""
    times = {"Date": table.index.strftime("%d/%m/%Y"), "Time": table.index.strftime("%H.%M.%S")}
    export = pd.DataFrame(times, table.index).join(table)
    text = export.to_csv(sep=";", decimal=",", na_rep="-200", index=False)
    return text.replace("\n", ";;\r\n") + ";;;;;;;\r\n" * 3


def simulate_co2(curvature=0):
    """Return monthly readings to 2009, whose trend reaches 400 at `CO2_CROSSING_TIME`."""
    months = pd.date_range("1980-01-01", "2009-12-01", freq="MS", name="month")
    years = get_years(months).to_numpy()
    seasons = 3 * np.sin(2 * np.pi * years) + np.cos(4 * np.pi * years)
    noise = np.random.default_rng(6).normal(0, 0.2, len(months))
    return pd.DataFrame({"co2": 400 + 2 * years + curvature * years**2 + seasons + noise}, months)


def get_years(times):
    """Return the years from `CO2_CROSSING_TIME` to `times`."""
    return (times - CO2_CROSSING_TIME) / _YEAR


def simulate_machine():
    """Return a reading every five minutes, with one spike and then a lasting step."""
    times = pd.date_range("2024-03-01", "2024-03-10", freq="5min", name="timestamp")
    noise = np.random.default_rng(7).uniform(-3, 3, len(times))  # always within 4 sigmas
    values = 80 + noise + 15 * (times == SPIKE_TIME) + STEP_SIZE * (times >= STEP_TIME)
    return pd.DataFrame({"value": values}, times)
