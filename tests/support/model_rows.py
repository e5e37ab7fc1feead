"""Data frames as messages, and their comparison with statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.support.harness import NOW_MS, ProcessorHarness

INPUT = {"series": "s", "time": "t", "time_unit": "s"}
START_SECONDS = NOW_MS // 1000 - 10**6


def make_frame(seed, row_count=120, series_names="ab", step_seconds=1):
    """Return interleaved series with the columns s, t, x, mode and y, in time order."""
    rng, size = np.random.default_rng(seed), row_count * len(series_names)
    frame = pd.DataFrame(
        {
            "s": np.tile(list(series_names), row_count),
            "t": START_SECONDS + np.arange(size) // len(series_names) * step_seconds,
            "x": rng.uniform(1, 5, size),
            "mode": rng.choice(["off", "normal", "boost"], size),
        }
    )
    return frame.assign(y=3 + 2 * frame.x + (frame["mode"] == "boost") + rng.normal(size=size))


def encode_rows(frame):
    """Return a JSON message for each row, without its NaN values."""
    return [
        json.dumps({name: value for name, value in row.items() if pd.notna(value)}).encode()
        for row in frame.to_dict("records")
    ]


def process_frame(frame, formula, model=None, batch_size=10**6, **input_settings):
    harness = ProcessorHarness(formula, model=model, **(INPUT | input_settings))
    messages = encode_rows(frame)
    for start in range(0, len(messages), batch_size):
        harness.process_messages(messages[start : start + batch_size])
    return harness.finish_input()


def assert_fits_match(harness, frame, formula):
    """Compare each series with statsmodels' fit of its complete rows in `frame`."""
    snapshots = harness.snapshots
    for name, rows in frame.groupby("s"):
        expected, snapshot = smf.ols(formula, rows).fit(), snapshots[f"m/{name}"]
        estimates = [coefficient["estimate"] for coefficient in snapshot["coefficients"]]
        assert snapshot["fit"]["nobs"] == expected.nobs
        assert sorted(estimates) == pytest.approx(sorted(expected.params), rel=1e-7)
