"""Models that were saved in formats 3 and 5 load whole. The files are never regenerated."""

import pickle
from pathlib import Path

import msgspec
import numpy as np
import pytest

from streamreg import OnlineOLS
from tests.api.released_models import SAVED_ROW_COUNT, TOTAL_ROW_COUNT, create_model, learn_rows
from tests.support.released_state import approximate_floats

SAVED_MODELS = msgspec.msgpack.decode(Path(__file__).with_name("models-v3.msgpack").read_bytes())
FORMAT_5_SETTINGS = {
    "threshold": {"formula": "y ~ trend()", "threshold": 50, "window": {"tumbling": "30s"}},
    "terms": {
        "formula": "y ~ lag(x, 2) + mode",
        "levels": {"mode": ["off", "on"]},
        "where": "x > -1 & hour() == 1",
        "time_zone": "Europe/Berlin",
        "outliers": "auto",
    },
}


def create_format_5_model(name):
    return OnlineOLS(**FORMAT_5_SETTINGS[name], time="t", time_unit="s")


def learn_format_5_rows(model, start, stop):
    t = np.arange(start, stop)
    mode = np.where(t % 3, "on", "off")
    model.learn_many({"t": t, "x": 2 * np.sin(t), "mode": mode}, t / 10 + np.cos(t * t))


@pytest.mark.parametrize("name", SAVED_MODELS)
def test_a_saved_model_continues_with_its_robust_figures(name):
    restored, uninterrupted = OnlineOLS.from_bytes(SAVED_MODELS[name]), create_model(name)
    learn_rows(uninterrupted, name, 0, SAVED_ROW_COUNT)
    for model in (restored, uninterrupted):
        learn_rows(model, name, SAVED_ROW_COUNT, TOTAL_ROW_COUNT)
    snapshot = restored.results().snapshot()
    assert snapshot["coefficients"][1]["robust"]["std_error"] > 0
    assert snapshot == approximate_floats(uninterrupted.results().snapshot())


@pytest.mark.parametrize("name", FORMAT_5_SETTINGS)
def test_a_pickle_of_format_5_continues_with_its_closed_windows_and_held_rows(name):
    restored = pickle.loads(Path(__file__).with_name("models-v5.pickle").read_bytes())[name]
    uninterrupted = create_format_5_model(name)
    learn_format_5_rows(uninterrupted, 0, 80)
    outcomes = []
    for model in (restored, uninterrupted):
        learn_format_5_rows(model, 80, 110)
        fits = [*model.closed_windows(), model.results()]
        outcomes.append([fit.snapshot() | {"filtered": fit.filtered} for fit in fits])
    assert outcomes[0][-1]["status"] == "ok"
    assert outcomes[0] == approximate_floats(outcomes[1])
