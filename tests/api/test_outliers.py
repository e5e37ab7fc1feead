"""`outliers="auto"` gives the fit of `replay`, and of NumPy on the rows that are not gross."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from streamreg import OnlineOLS, UsageError
from tests.pipeline.scoring.runs import ScoreHarness, generate_rows
from tests.pipeline.screening.streams import (
    DAY,
    assert_fits_rows,
    build_rows,
    create_harness,
    replay_rows,
)

TIME = {"time": "t", "time_unit": "s"}
WINDOWS = [None, {"half_life": "1h"}, {"sliding": "2h"}, {"tumbling": "2h"}, {"rows": 50}]
ORDERINGS = [{}, {"ordered": True}, {"window": {"rows": 500}}, {"window": {"sliding": "7d"}} | TIME]


def build_faulty_rows():
    """Return rows with gross values, overflow codes, a late row and a level shift."""
    rows = build_rows(200)
    for index in (0, 5, 40, 41, 119, 199):
        rows[index]["x"] = 65535.0
    for row in rows[60:67]:
        row["y"] = 9.9e37
    rows[90]["t"] -= DAY
    for row in rows[120:]:
        row["y"] += 5000
    return rows


def learn_in_random_batches(model, rows, seed, inspect_model=lambda model: model):
    """Mix `learn_one` and `learn_many`. After each batch, `inspect_model` replaces `model`."""
    generator = np.random.default_rng(seed)
    while rows:
        row_count = generator.integers(1, 12)
        batch, rows = rows[:row_count], rows[row_count:]
        if generator.random() < 0.5:
            model.learn_many(batch)
        else:
            for row in batch:
                model.learn_one(row)
        model = inspect_model(model)
    return model


def replay_without_clock_rule(rows, window=None):
    harness = create_harness("y ~ x", {"window": window}, duplicates="keep", clock_jumps="keep")
    return replay_rows(harness, rows)


@pytest.mark.parametrize("options", ORDERINGS)
@pytest.mark.parametrize("index", [0, 3, 8, 50, 99])
def test_a_gross_value_is_left_out(options, index):
    rows = build_rows(100)
    gross_row = rows.pop(index) | {"x": 65535}
    model = OnlineOLS("y ~ x", outliers="auto", **options)
    model.learn_many([*rows[:index], gross_row, *rows[index:]])
    assert_fits_rows(model.results().snapshot(), rows, "x")
    assert model.results().left_out == 1


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("row_count", [3, 7, 42, 123, 200])
def test_an_ordered_model_equals_replay_across_batching_and_pickling(window, row_count):
    rows, closed_windows = build_faulty_rows()[:row_count], []

    def reload_model(model):
        closed_windows.extend(fit.snapshot() for fit in model.closed_windows())
        return pickle.loads(pickle.dumps(model))

    model = OnlineOLS("y ~ x", window=window, ordered=True, outliers="auto", **TIME)
    fit = learn_in_random_batches(model, rows, row_count, reload_model).results()
    harness = replay_without_clock_rule(rows, window)
    assert fit.snapshot() == harness.snapshots["m/all"] | {"model": "y"}
    assert fit.left_out == len(harness.rejections)
    if row_count == 200:
        assert closed_windows == [each | {"model": "y"} for each in harness.closed_windows]


@pytest.mark.parametrize("seed", range(5))
def test_an_unordered_model_equals_replay(seed):
    rows = build_faulty_rows()
    model = learn_in_random_batches(OnlineOLS("y ~ x", outliers="auto", **TIME), rows, seed)
    fit, snapshot = model.results(), replay_without_clock_rule(rows).snapshots["m/all"]
    assert (fit.nobs, fit.left_out) == (snapshot["fit"]["nobs"], 13)
    assert fit.snapshot()["event_time"] == snapshot["event_time"]
    expected = [coefficient["estimate"] for coefficient in snapshot["coefficients"]]
    np.testing.assert_allclose(np.asarray(fit.params), expected, rtol=1e-13)


@pytest.mark.parametrize("options", ORDERINGS)
def test_reading_a_model_does_not_change_it(options):
    def read_model(model):
        model.results(), model.to_bytes(), repr(model)
        return model

    rows = build_faulty_rows()
    read, unread = (OnlineOLS("y ~ x", outliers="auto", **options) for _ in range(2))
    learn_in_random_batches(read, rows, 1, read_model)
    assert read.to_bytes() == learn_in_random_batches(unread, rows, 1).to_bytes()


def test_the_first_rows_have_a_fit():
    model, rows = OnlineOLS("y ~ x", outliers="auto"), build_rows(10)
    assert model.results().status == "insufficient_data"
    model.learn_many(rows[:2])
    for row_count in range(3, 11):
        model.learn_one(rows[row_count - 1])
        assert_fits_rows(model.results().snapshot(), rows[:row_count], "x")


def test_held_rows_of_a_level_shift_are_learned_after_loading():
    rows = build_rows(60)
    for row in rows[50:]:
        row["y"] += 5000
    model = OnlineOLS("y ~ x", outliers="auto")
    model.learn_many(rows[:53])
    assert model.results().left_out == 3
    model = OnlineOLS.from_bytes(model.to_bytes())
    model.learn_many(rows[53:])
    assert_fits_rows(model.results().snapshot(), rows, "x")
    assert model.results().left_out == 0


def test_a_row_with_an_undefined_term_does_not_widen_the_range():
    rows = build_rows(50)
    model = OnlineOLS("y ~ log(x)", outliers="auto")
    model.learn_many([*rows, *[{"x": -1, "y": 65535}] * 9, {"x": 21, "y": 65535}, rows[-1]])
    assert (model.results().nobs, model.results().left_out) == (51, 10)


def test_only_a_screened_model_uses_format_2():
    default, kept = OnlineOLS("y ~ x"), OnlineOLS("y ~ x", outliers="keep")
    assert default.to_bytes() == kept.to_bytes()
    assert kept.to_bytes().startswith(b"streamreg\x01")
    assert b"screen" not in kept.to_bytes()
    assert OnlineOLS("y ~ x", outliers="auto").to_bytes().startswith(b"streamreg\x02")


@pytest.mark.parametrize("window", WINDOWS)
def test_a_sigma_limit_gives_the_fit_of_replay_through_pickles(window):
    rows = generate_rows(150, spikes={3: 15, 50: 1e6, 70: -15, 149: 15})
    settings = {"outliers": {"sigma": 4}, "window": window}
    expected = ScoreHarness(**settings).process_rows(rows)

    model = OnlineOLS("y ~ x", **settings, **TIME)
    model = learn_in_random_batches(model, rows, 0, lambda each: pickle.loads(pickle.dumps(each)))

    assert expected.list_outlier_offsets() == [3, 50, 70, 149]
    assert model.results().left_out == 4
    slope = expected.snapshots["m/a"]["coefficients"][1]["estimate"]
    assert model.results().params["x"] == pytest.approx(slope, rel=1e-12)
    assert model.to_bytes().startswith(b"streamreg\x04")


def test_unsupported_operations_raise():
    model = OnlineOLS("y ~ x", outliers="auto")
    for call, expected_message in [
        (lambda: model.learn_one({"x": 1}, 1, w=2), "outliers takes no weights"),
        (lambda: model.learn_many({"x": [1, 2]}, [1, 2], [1, 0]), "outliers takes no weights"),
        (lambda: model.merge(OnlineOLS("y ~ x")), "outliers cannot be merged"),
        (lambda: OnlineOLS("y ~ x").merge(model), "outliers cannot be merged"),
        (lambda: OnlineOLS("y ~ x", outliers="drop"), 'expected "keep", "auto" or'),
        (lambda: OnlineOLS("y ~ x", outliers={"sigmas": 4}), 'expected "keep", "auto" or'),
        (lambda: OnlineOLS("y ~ x", outliers={"sigma": 1}), "sigma=1; expected a number of at"),
        (lambda: OnlineOLS("y ~ x", outliers={"sigma": "4"}), "sigma='4'; expected a number"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            call()
    assert (model.results().nobs, model.results().left_out) == (0, 0)


@pytest.mark.parametrize(("value", "left_out"), [(65535, 1), (1.5e9, 1), (5000, 0)])
def test_an_isolated_first_row_of_a_level_is_rejected_only_if_implausible(value, left_out):
    responses, is_boost = np.random.default_rng(1).normal(100, 2, 60), np.arange(60) == 30
    responses[is_boost] = value
    model = OnlineOLS("y ~ mode", levels={"mode": ["off", "boost"]}, outliers="auto")
    model.learn_many({"mode": np.where(is_boost, "boost", "off"), "y": responses})
    results = model.results()
    assert (results.left_out, results.nobs) == (left_out, 60 - left_out)


def test_a_default_model_does_not_import_the_screening_kernels():
    code = """
import pickle, sys, streamreg
model = streamreg.OnlineOLS("y ~ x")
model.learn_one({"x": 1, "y": 2})
pickle.loads(pickle.dumps(model)).results()
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "streamreg.api.online" in modules
    for name in ("screen", "decider", "outlier_rule"):
        assert f"streamreg.pipeline.screening.{name}" not in modules
