"""Rows of solar plants, each with a weather station, and their fits from pandas' merge_asof."""

import random

import pandas as pd

from tests.support.harness import NOW_MS
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

WITHIN_SECONDS = 900
START_SECONDS = 1_700_000_000
PLANTS = ("north", "south")
FORMULA = "power ~ irradiance"
INPUT_SETTINGS = {
    "series": "inverter",
    "time": "t",
    "time_unit": "s",
    "shared": {"key": "plant", "fields": ["irradiance"], "within": f"{WITHIN_SECONDS}s"},
}
assert START_SECONDS * 1000 < NOW_MS


def generate_rows(step_count=120, inverter_count=3, seed=0, start_step=0):
    """Return the stations' rows and the inverters', each by time. A step is 150 seconds.

    A station reports at every other step, and not from the 40th to the 60th of each 100. The
    first inverter of a plant has its station's times.
    """
    generator, readings, responses = random.Random(seed), [], []
    for step in range(start_step, start_step + step_count):
        for plant in PLANTS:
            t, irradiance = START_SECONDS + 150 * step, generator.uniform(100, 900)
            if step % 2 == 0 and not 40 <= step % 100 < 60:
                readings.append({"plant": plant, "t": t, "irradiance": irradiance})
            for number in range(inverter_count):
                power = 0.2 * irradiance + generator.gauss(0, 5)
                names = {"plant": plant, "inverter": f"{plant}-{number}"}
                responses.append(names | {"t": t + 7 * number, "power": power})
    return readings, sort_by_time(responses)


def sort_by_time(rows):
    return sorted(rows, key=lambda row: row["t"])


def encode_rows(rows):
    return [encode_message(**row) for row in rows]


def merge_readings(readings, responses):
    """Return every response, with NaN where no reading is in reach."""
    left, right = (pd.DataFrame(sort_by_time(rows)) for rows in (responses, readings))
    return pd.merge_asof(left, right, on="t", by="plant", tolerance=WITHIN_SECONDS)


def assert_fits_match(snapshots, pairs, predictors=("irradiance",), model="m"):
    """`pairs` has the rows that `model` must have learned."""
    names = {name for name in snapshots if name.startswith(f"{model}/")}
    assert names == {f"{model}/{inverter}" for inverter in pairs.inverter}
    for inverter, rows in pairs.groupby("inverter"):
        assert_matches_statsmodels(
            snapshots[f"{model}/{inverter}"], rows[list(predictors)], rows.power, rel=1e-6
        )


def assert_matches_merge_asof(snapshots, counters, readings, responses):
    joined = merge_readings(readings, responses)
    assert_fits_match(snapshots, joined.dropna())
    assert counters.unpaired["m"] == joined.irradiance.isna().sum()
