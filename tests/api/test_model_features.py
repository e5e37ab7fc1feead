"""Factors, `where`, lags and time zones, against pandas and statsmodels."""

import datetime
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

from streamreg import OnlineOLS, UsageError
from tests.pipeline.screening.streams import create_harness, replay_rows

LEVELS = {"mode": ["off", "normal", "boost"]}
TIME = {"time": "t", "time_unit": "s"}


def generate_frame(row_count=120):
    random = np.random.default_rng(3)
    x, noise = random.normal(size=(2, row_count))
    mode = random.choice(LEVELS["mode"], row_count)
    state = random.choice(["running", "stopped"], row_count, p=[0.8, 0.2])
    y = 2 * x + np.roll(x, 1) + 3 * (mode == "boost") + noise
    return pd.DataFrame({"t": range(row_count), "x": x, "mode": mode, "state": state, "y": y})


def fit_rows(formula, rows, **settings):
    model = OnlineOLS(formula, **settings)
    model.learn_many(rows)
    return model.results()


def learn_in_parts(model, frame):
    """Return the model after single rows, batches, `to_bytes` and a pickle."""
    for start in range(0, len(frame), 20):
        for row in frame[start : start + 7].to_dict("records"):
            model.learn_one(row)
        model = OnlineOLS.from_bytes(model.to_bytes())
        model.learn_many(frame[start + 7 : start + 20])
        model = pickle.loads(pickle.dumps(model))
    return model


def assert_same_fit(fit, expected):
    assert fit.nobs == expected.nobs
    assert fit.sse == pytest.approx(expected.ssr, rel=1e-11)
    assert sorted(fit.params.values()) == pytest.approx(sorted(expected.params), rel=1e-10)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.astype({"mode": "category"}),
        lambda frame: frame.astype({"mode": "string"}),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        lambda frame: frame[["x", "mode", "y"]].to_numpy().tolist(),
        lambda frame: pl.DataFrame(frame.to_dict("list"), strict=False),
        lambda frame: pl.DataFrame(frame.to_dict("list"), strict=False).cast(
            {"mode": pl.Categorical}
        ),
    ],
)
def test_a_factor_is_read_from_every_container(convert):
    frame = generate_frame()
    frame.loc[5, "mode"] = None
    rows = convert(frame.astype({"mode": object}).replace({np.nan: None}))
    fit = fit_rows("y ~ x * factor(mode)", rows, levels=LEVELS)
    assert_same_fit(fit, smf.ols("y ~ x * C(mode, Treatment('off'))", frame).fit())
    assert (fit.left_out, list(fit.params)[-1]) == (1, "x:factor(mode)boost")


def test_an_undeclared_level_is_refused_by_name_unless_it_is_filtered():
    model = OnlineOLS("y ~ factor(mode)", levels=LEVELS, where='state == "running"')
    row = {"mode": "turbo", "state": "running", "y": 1}
    for call, argument in [
        (model.learn_one, row),
        (model.learn_many, [row | {"mode": "off"}, row]),
        (model.predict_one, row),
        (model.predict_many, [row]),
    ]:
        with pytest.raises(UsageError, match=r"mode is 'turbo', .* \(off, normal, boost\)"):
            call(argument)
    model.learn_one(row | {"state": "stopped"})
    assert (model.results().nobs, model.results().filtered) == (0, 1)


def test_an_absent_level_leaves_the_other_coefficients_defined():
    frame, model = generate_frame(), OnlineOLS("y ~ x + mode", levels=LEVELS)
    model.learn_many(frame := frame[frame["mode"] != "normal"])
    expected, params = (
        smf.ols("y ~ x + I(1 * (mode == 'boost'))", frame).fit(),
        model.results().params,
    )
    assert [params["x"], params["modeboost"]] == pytest.approx(list(expected.params)[1:])
    assert model.predict_one({"x": 0, "mode": "off"}) == pytest.approx(expected.params.iloc[0])
    assert math.isnan(params["modenormal"])
    assert math.isnan(model.predict_one({"x": 0, "mode": "normal"}))


def test_the_first_level_that_has_occurred_replaces_an_absent_reference():
    model = OnlineOLS("y ~ mode", levels=LEVELS)
    model.learn_many({"mode": ["boost", "normal"]}, [5, 3])
    assert list(model.results().params.values()) == pytest.approx([3, math.nan, 2], nan_ok=True)
    estimates = [model.predict_one({"mode": mode}) for mode in LEVELS["mode"]]
    assert estimates == pytest.approx([math.nan, 3, 5], nan_ok=True)
    np.testing.assert_array_equal(model.predict_many(LEVELS), estimates)


@pytest.mark.parametrize("settings", [{}, TIME, {"ordered": True}])
def test_lags_precede_where_and_continue_across_calls(settings):
    frame = generate_frame()
    frame.loc[30, "x"] = frame.loc[60, "y"] = np.nan
    lagged = frame.assign(x2=frame.x.shift(2), dx=frame.x.diff(), y1=frame.y.shift())
    kept = lagged[lagged.state == "running"]
    expected = smf.ols("y ~ x2 + dx + y1 + C(mode, Treatment('off'))", kept).fit()

    formula, where = "y ~ lag(x, 2) + diff(x) + lag(y) + mode", 'state == "running"'
    model = OnlineOLS(formula, levels=LEVELS, where=where, **settings)
    fit = learn_in_parts(model, frame[:110]).results()
    model = OnlineOLS(formula, levels=LEVELS, where=where, **settings)
    model.learn_many(frame[:110])
    assert fit.params == pytest.approx(dict(model.results().params), rel=1e-13)
    next_rows = fit.estimate(frame[110:112])
    assert model.predict_one(frame.iloc[110].drop("y").to_dict()) == pytest.approx(next_rows[0])

    model.learn_many(frame[110:].drop(columns="y"), frame.y[110:])
    fit = model.results()
    assert_same_fit(fit, expected)
    assert (fit.filtered, fit.left_out) == (len(frame) - len(kept), len(kept) - expected.nobs)
    np.testing.assert_allclose(fit.residuals(frame), expected.resid.reindex(frame.index))
    np.testing.assert_allclose(fit.fitted(frame), expected.predict(lagged))


def test_a_prediction_takes_its_lag_from_the_history_unless_it_is_given():
    model = OnlineOLS("y ~ lag(x)")
    model.learn_many({"x": [1, 2, 4, 7]}, [0, 2, 4, 8])
    assert model.predict_one({}) == 14
    assert model.predict_many({"x": [10, 20]}).tolist() == [14, 20]
    assert model.predict_one({"lag(x)": 3}) == 6
    assert model.predict_many({"lag(x, 1)": [5, 6]}).tolist() == [10, 12]


def test_lags_go_by_time_within_the_lateness():
    frame = generate_frame()
    delays = np.random.default_rng(4).integers(0, 8, len(frame))
    delays[40] = 30
    shuffled = frame.iloc[np.argsort(frame.t + delays, kind="stable")]
    model = OnlineOLS("y ~ lag(x)", **TIME)
    for row in shuffled.to_dict("records"):
        model.learn_one(row)
    fit = model.results()
    timely = frame.drop(40)
    assert_same_fit(fit, smf.ols("y ~ x1", timely.assign(x1=timely.x.shift())).fit())
    assert fit.left_out == 2


def test_lags_of_one_call_go_by_time_in_any_order():
    frame = generate_frame()
    frame = frame.assign(x1=frame.x.shift(), w=1 + frame.index % 3)
    model = OnlineOLS("y ~ lag(x)", **TIME)
    model.learn_many(frame[:60][::-1], w="w")
    model.learn_many(frame[60:].sample(frac=1, random_state=1), w="w")
    assert_same_fit(model.results(), smf.wls("y ~ x1", frame, weights=frame.w).fit())


@pytest.mark.parametrize("outliers", ["auto", {"sigma": 4}])
@pytest.mark.parametrize("formula", ["y ~ x + mode", "y ~ lag(x) + mode"])
def test_screening_gives_the_fit_of_replay(formula, outliers):
    frame = generate_frame()
    frame.loc[[3, 50, 118], "x"], frame.loc[[20, 70], "y"] = 65535, [np.nan, 25]
    frame.loc[frame.state == "stopped", "y"] = 1e6
    frame.loc[:60, "mode"] = frame["mode"].replace("boost", "off")
    settings = {"levels": LEVELS, "where": 'state == "running"', "outliers": outliers}
    harness = create_harness(formula, settings, duplicates="keep", clock_jumps="keep")
    replay_rows(harness, frame.replace({np.nan: None}).to_dict("records"))
    model = learn_in_parts(OnlineOLS(formula, ordered=True, **settings, **TIME), frame)
    fit, (expected,) = model.results(), harness.snapshots.values()
    assert fit.snapshot()["fit"] == expected["fit"]
    assert fit.filtered == harness.counters.filtered_rows["m"]
    assert fit.nobs + fit.filtered + fit.left_out == len(frame)
    assert fit.sigma < 4
    point = {"t": 120, "x": 0, "mode": "off"}
    assert model.predict_one(point) == pytest.approx(model.predict_many(point)[0], nan_ok=True)


def test_models_merge_only_if_they_select_rows_alike():
    frame, settings = generate_frame(), {"levels": LEVELS, "where": "x > 0"}
    left, right = (OnlineOLS("y ~ mode", **settings) for _ in range(2))
    left.learn_many(frame[:50])
    right.learn_many(frame[50:])
    merged = left.merge(right).results()
    assert_same_fit(merged, smf.ols("y ~ C(mode, Treatment('off'))", frame[frame.x > 0]).fit())
    assert merged.filtered == (frame.x <= 0).sum()
    reordered = {"levels": {"mode": LEVELS["mode"][::-1]}}
    for other, expected_message in [
        (OnlineOLS("y ~ mode", levels=LEVELS), "cannot merge where='x > 0' with where=None"),
        (OnlineOLS("y ~ mode", **settings | reordered), "their terms differ"),
        (OnlineOLS("y ~ lag(x)"), r"lag\(\) or diff\(\) cannot be merged"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            left.merge(other)


@pytest.mark.parametrize(
    "convert",
    [
        lambda times: times.tz_localize(None),
        lambda times: times.tz_convert("Asia/Tokyo"),
        lambda times: times.tz_localize(None).to_pydatetime().tolist(),
        lambda times: times.strftime("%Y-%m-%d %H:%M:%S"),
        lambda times: times.strftime("%Y-%m-%dT%H:%M:%S%z"),
        lambda times: pl.Series(times.tz_convert(datetime.UTC).to_pydatetime().tolist()),
    ],
)
def test_calendar_terms_and_days_are_in_the_time_zone(convert):
    times = pd.date_range("2026-03-27", periods=96, freq="h", tz="Europe/Berlin")
    columns = {"t": convert(times), "y": times.hour + 100 * (times.day_of_week + 1)}
    settings = {"time": "t", "time_zone": "Europe/Berlin", "where": "hour() != 3"}
    model = OnlineOLS("y ~ hour() + weekday()", **settings)
    model.learn_many({name: column[:60] for name, column in columns.items()})
    model = OnlineOLS.from_bytes(model.to_bytes())
    for t, y in zip(columns["t"][60:], columns["y"][60:], strict=True):
        assert model.predict_one({"t": t}) == pytest.approx(y)
        model.learn_one({"t": t}, y)
    assert list(model.results().params.values()) == pytest.approx([0, 1, 100])
    assert model.results().filtered == 4

    daily = OnlineOLS("y ~ 1", window={"tumbling": "1d"}, **settings)
    daily.learn_many(columns)
    assert [fit.nobs for fit in daily.closed_windows()] == [23, 23, 22]


def test_invalid_settings_are_named():
    for formula, settings, expected_message in [
        ("y ~ factor(mode)", {}, "needs its levels"),
        ("y ~ mode", {"levels": ["a", "b"]}, "expected a mapping"),
        ("y ~ x", {"where": "hour() > 3"}, "'hour\\(\\) > 3' needs times"),
        ("y ~ x", {"where": len}, "expected text"),
        ("y ~ x", {"time_zone": "Berlin"}, "did you mean 'Europe/Berlin'"),
    ]:
        with pytest.raises(UsageError, match=expected_message):
            OnlineOLS(formula, **settings)
    for value in (b"off", {"a": 1}, datetime.date.min):
        with pytest.raises(UsageError, match="expected text, a number or a boolean"):
            OnlineOLS("y ~ mode", levels=LEVELS).learn_one({"mode": value}, 1)
