"""Runs rows through a model with `restart`, in batches and with restores in between."""

import numpy as np
import pytest

from tests.support.changelog import CompactedTopic
from tests.support.harness import ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

START = 1_742_774_400  # 2025-03-24T00:00:00Z
TIMED_INPUT = {"series": "s", "time": "t", "time_unit": "s"}


class RestartHarness(ProcessorHarness):
    """Also accumulates the restarts."""

    def __init__(self, restart, formula="y ~ x", input_settings=TIMED_INPUT, **model):
        super().__init__(formula, model=model | {"restart": restart}, **input_settings)
        self.restarts = []

    def record_outputs(self, outputs):
        self.restarts += outputs.restarts
        return super().record_outputs(outputs)

    def process_rows(self, rows, batch_size=None):
        """Process `rows` to the end. With a `batch_size`, restore after every third batch."""
        messages, topic = [encode_message(**row) for row in rows], CompactedTopic()
        for number, start in enumerate(range(0, len(rows), batch_size or len(rows))):
            topic.commit(self.process_messages(messages[start:][:batch_size]))
            if batch_size and number % 3 == 0:
                topic.restore(self)
        return self.finish_input()

    def list_restart_seconds(self, series="a"):
        return [get_second(each.event_time) for each in self.restarts if each.series == series]


def get_second(time):
    return int(np.datetime64(time.removesuffix("Z"), "s").astype(int)) - START


def build_rows(levels, series="a", seed=0, noise=0.1, **columns):
    """Return a row for each second, with y = level + x / 2 + noise."""
    x, errors = np.random.default_rng(seed).uniform(-1, 1, (2, len(levels)))
    columns = {"x": x, "y": np.array(levels) + x / 2 + noise * errors} | columns
    return [
        {"s": series, "t": START + second}
        | {name: np.array(column[second]).item() for name, column in columns.items()}
        for second in range(len(levels))
    ]


def shuffle_rows(rows, max_delay=6):
    delays = np.random.default_rng(1).uniform(0, max_delay, len(rows))
    return [rows[index] for index in np.argsort([row["t"] for row in rows] + delays)]


def assert_fits_rows(snapshot, rows):
    assert_matches_statsmodels(
        snapshot, [row["x"] for row in rows], [row["y"] for row in rows], 1e-6
    )


def assert_approximately_equal(actual, expected):
    """Compare JSON values, whose floats may differ by rounding."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_approximately_equal(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-6, abs=1e-9)
    else:
        assert actual == expected


def assert_same_outputs(actual, expected):
    def collect_outputs(harness):
        return [
            harness.snapshots,
            sorted(harness.closed_windows, key=lambda each: each["series"]),
            sorted(harness.alerts, key=lambda each: (each["series"], each["alert"])),
            sorted(map(list, harness.restarts)),
            sorted(each.detail for each in harness.rejections),
            harness.counters.to_flat_dict(),
        ]

    assert_approximately_equal(collect_outputs(actual), collect_outputs(expected))
