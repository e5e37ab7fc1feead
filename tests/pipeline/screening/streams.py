"""Builds streams of one series, and feeds them as a file or through simulated Kafka."""

import numpy as np

from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import encode_message

MINUTE, HOUR, DAY, YEAR = 60, 3600, 86_400, 365 * 86_400
NOW = NOW_MS // 1000
START = NOW - 60 * DAY
TREND = 'y ~ trend("1h")'


def create_harness(formula=TREND, model=None, **settings):
    return ProcessorHarness(formula, model=model, **{"time": "t", "time_unit": "s"} | settings)


def build_rows(count, step=5 * MINUTE, start=START):
    """Return rows in which y rises by 0.5 an hour, and x is near 21."""
    noise = np.random.default_rng(start % 2**32).normal(size=(count, 2)).tolist()
    return [
        {"t": (t := start + index * step), "x": 21 + a, "y": (t - START) / HOUR / 2 + b / 20}
        for index, (a, b) in enumerate(noise)
    ]


def replay_rows(harness, rows):
    return harness.process_messages([encode_message(**row) for row in rows]).finish_input()


def send_rows(harness, rows, send_times=None):
    """Send rows through Kafka at `send_times`, which default to now, and then fire the timers."""
    timestamps_ms = [int(each * 1000) + 20 for each in send_times or [NOW] * len(rows)]
    values = [encode_message(**row) for row in rows]
    harness.process_messages(values, None, timestamps_ms, True, wall_time_ms=timestamps_ms[-1])
    return harness.advance_watermark(timestamps_ms[-1] * 10**6)


def send_live(harness, rows, send_times):
    """Send one row at a time, with a restart after each."""
    topic = CompactedTopic()
    for row, send_time in zip(rows, send_times, strict=True):
        topic.commit(send_rows(harness, [row], [send_time]))
        topic.restore(harness)
    return harness


def get_times(rows):
    return [row["t"] for row in rows]


def assert_fits_rows(snapshot, rows, predictor="t"):
    """Compare with numpy's fit of y on `predictor`, in hours if that is time."""
    x = np.array([row[predictor] for row in rows], float)
    x = (x - x[0]) / HOUR if predictor == "t" else x
    slope = np.polyfit(x, [row["y"] for row in rows], 1)[0]
    assert snapshot["fit"]["nobs"] == len(rows)
    np.testing.assert_allclose(snapshot["coefficients"][1]["estimate"], slope, rtol=1e-8)
