import doctest
import math
import zlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import streamreg
from streamreg import ExtrapolationWarning, OnlineOLS, Results, UsageError, compare
from streamreg.compat import RiverRegressor, SklearnRegressor

ROWS = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 5]}
SHARED_ATTRIBUTES = (
    "nobs df_resid df_model ssr ess mse_resid mse_model rsquared rsquared_adj fvalue"
)


def fit_rows(formula, *arguments, **settings):
    model = OnlineOLS(formula, **settings)
    model.learn_many(*arguments)
    return model.results()


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(3)
    a, b, noise = random.normal(size=(3, 60))
    return pd.DataFrame({"a": a, "b": b, "y": 1 + a * 0.3 + noise, "w": random.lognormal(size=60)})


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a * b", "y ~ a + b - 1"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_statistics_equal_statsmodels(frame, formula, weights):
    fit = fit_rows(formula, frame, None, weights)
    reference = smf.wls(formula, frame, weights=frame["w"] if weights else 1).fit()
    for name in f"{SHARED_ATTRIBUTES} f_pvalue llf aic bic params bse tvalues pvalues".split():
        assert np.asarray(getattr(fit, name)) == pytest.approx(
            np.asarray(getattr(reference, name))
        ), name
    assert np.asarray(fit.conf_int(0.01)) == pytest.approx(reference.conf_int(0.01).to_numpy())
    assert fit.residuals(frame) == pytest.approx(reference.resid.to_numpy())
    quartiles = np.quantile(reference.wresid, [0, 0.25, 0.5, 0.75, 1])
    assert fit.residual_quantiles(frame, w=weights) == pytest.approx(quartiles)
    prediction = fit.predict(frame, "prediction", alpha=0.1, w=2)
    expected = reference.get_prediction(frame, weights=2).summary_frame(0.1).to_numpy().T
    actual = (
        prediction.estimate,
        prediction.std_error,
        prediction.conf_low,
        prediction.conf_high,
        prediction.low,
        prediction.high,
    )
    assert np.array(actual) == pytest.approx(expected)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_a_test_of_the_mean_is_the_one_sample_test(frame, alternative):
    result = fit_rows("y ~ 1", frame).test("intercept", 0.3, alternative, alpha=0.01)
    reference = stats.ttest_1samp(frame["y"], 0.3, alternative=alternative)
    assert (result.statistic, result.p_value) == pytest.approx(
        (reference.statistic, reference.pvalue)
    )
    quantile = {"two-sided": 0.995, "greater": 0.99, "less": 0.01}[alternative]
    assert result.critical_value == pytest.approx(stats.t.ppf(quantile, 59))
    assert result.reject is (alternative != "less")
    assert ("fail to reject" in str(result)) is (alternative == "less")


def test_describe_equals_pandas(frame):
    table = fit_rows("y ~ a + b", frame).describe()
    for name in "aby":
        column = frame[name]
        expected = column.mean(), column.std(), column.min(), column.max(), column.corr(frame["y"])
        assert tuple(table[name].values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    "arguments",
    [
        (ROWS,),
        (pd.DataFrame(ROWS).convert_dtypes(),),
        (pl.DataFrame(ROWS),),
        (pl.DataFrame(ROWS).select("x"), pl.Series(ROWS["y"])),
        (pd.Series(ROWS["x"]), pd.Series(ROWS["y"])),
        (np.array([ROWS["x"]]).T, np.array([ROWS["y"]]).T),
        (pl.DataFrame(ROWS).to_dicts(),),
        (pl.DataFrame(ROWS).to_numpy(structured=True),),
        (pl.DataFrame({"x": [*ROWS["x"], None], "y": [*ROWS["y"], 9]}),),
        (pd.DataFrame({"x": [*ROWS["x"], pd.NA], "y": [*ROWS["y"], 9]}),),
        ({"x": [*ROWS["x"], None, 10**400]}, [*ROWS["y"], 9, 9]),
        ({"x": np.ma.masked_equal([*ROWS["x"], -200], -200)}, [*ROWS["y"], 9]),
        ({"x": [*ROWS["x"], 9]}, [*ROWS["y"], 9], [1, 1, 1, 1, 1, 0]),
    ],
)
def test_every_table_type_gives_the_same_fit(arguments):
    fit = fit_rows("y ~ x", *arguments)
    assert (fit.nobs, fit.params["x"], fit.sse) == (5, 0.6, 2.4)


def test_learn_one_accepts_every_row_type():
    model = OnlineOLS("y ~ x")
    model.learn_one(pd.Series({"x": 1, "y": 2}))
    model.learn_one({"x": np.float32(2), "other": "text"}, np.int8(4))
    model.learn_one([3], 5)
    model.learn_one({"x": 4, "y": 4})
    model.learn_one({"x": 5}, 5, w=1)
    for x, y in (({"x": None}, 1), ({"x": 1}, None), ({"x": 10**400}, 1)):
        model.learn_one(x, y)
    fit = model.results()
    assert (fit.nobs, fit.left_out, fit.params["x"]) == (5, 3, 0.6)


@pytest.mark.parametrize("formula", ["y ~ a + factor(mode)", "I(y / a) ~ b + factor(mode)"])
def test_rows_that_need_conversion_equal_statsmodels(frame, formula):
    rows = frame.assign(mode=["on", "off", None] * 20, a=frame["a"].mask(frame["b"] > 1))
    model = OnlineOLS(formula, levels={"mode": ["off", "on"]})
    for row in rows.astype(object).where(rows.notna(), None).to_dict("records"):
        model.predict_one(row)
        model.learn_one(row, w=Decimal(row["w"]))
    complete_rows = rows.dropna()
    expected = smf.wls(
        formula.replace("factor", "C"), complete_rows, weights=complete_rows["w"]
    ).fit()
    fit, point = model.results(), complete_rows.iloc[:1]
    assert (fit.nobs, fit.left_out) == (len(complete_rows), len(rows) - len(complete_rows))
    assert fit.sse == pytest.approx(expected.ssr)
    assert model.predict_one(point.iloc[0].to_dict()) == pytest.approx(
        expected.predict(point).item()
    )


def test_later_rows_change_no_earlier_results_or_merged_model():
    model = OnlineOLS("y ~ x")
    model.learn_many(ROWS, w=[2] * 5)
    fit, merged = model.results(), model.merge(model)
    model.learn_many({"x": [9], "y": [0]}, w=[3])
    expected = smf.wls("y ~ x", pd.DataFrame(ROWS), weights=2).fit()
    assert (fit.nobs, fit.sse, fit.llf) == pytest.approx((5, expected.ssr, expected.llf))
    assert (merged.results().nobs, model.results().nobs) == (10, 6)


def test_estimates_span_several_batches():
    fit, x = fit_rows("y ~ x", ROWS), np.arange(300_000.0)
    np.testing.assert_allclose(fit.estimate({"x": x}), 2.2 + 0.6 * x)
    np.testing.assert_allclose(fit.fitted({"x": x}), 2.2 + 0.6 * x)
    assert fit.estimate({"x": []}).shape == (0,)


def test_models_in_concurrent_threads_are_independent():
    x, slopes = np.arange(200_000.0), list(range(1, 17))
    with ThreadPoolExecutor(4) as pool:
        fits = pool.map(lambda slope: fit_rows("y ~ x", {"x": x}, slope * x), slopes)
    assert [fit.params["x"] for fit in fits] == slopes


def test_frames_with_time_zones():
    times = pd.date_range("2027-03-28", periods=5, freq="h", tz="Europe/Berlin")
    polars = pl.from_epoch(pl.Series(times.as_unit("s").asi8)).dt.replace_time_zone("UTC")
    for column in (pd.Series(times), polars.dt.convert_time_zone("Asia/Tokyo"), list(times)):
        snapshot = fit_rows('y ~ trend("1h")', {"t": column}, ROWS["y"], time="t").snapshot()
        assert snapshot["coefficients"][1]["estimate"] == pytest.approx(0.6)
        assert snapshot["event_time"] == "2027-03-28T03:00:00Z"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.learn_one({"xx": 1}, 2), "no 'x'; did you mean 'xx'"),
        (lambda m: m.learn_many([{"x": 1}, {"xx": 2}], [1, 2]), "no 'x'; did you mean 'xx'"),
        (lambda m: m.learn_many({"x": [1, 2]}, [None, True]), "True, which is not a number"),
        (lambda m: m.learn_one({"x": "3"}, 2), "'3', which is not a number"),
        (lambda m: m.learn_one({"x": 3}, 2, -1), "none may be negative"),
        (lambda m: m.learn_many({"x": [1, 2]}, [1, 2, 3]), "x has 2, y has 3"),
        (lambda m: m.learn_many({"x": [1, 2]}, 3), "y is a single value"),
        (lambda m: m.learn_many(np.ones((3, 2)), [1, 2, 3]), r"shape \(3, 2\)"),
        (lambda m: m.learn_many(pd.DataFrame(ROWS), pd.Series(ROWS["y"])[::-1]), "indexes"),
        (lambda m: m.learn_many({"x": np.zeros(1, "M8[s]")}, [1]), "use trend"),
        (lambda m: m.merge(OnlineOLS("y ~ z")), "terms differ"),
        (lambda m: m.results().conf_int(95), "between 0 and 1"),
        (lambda m: m.results().test("x", alternative="larger"), "two-sided, greater or less"),
        (lambda m: m.results().summary(ROWS), "not the 0 rows that were fitted"),
        (lambda m: m.from_bytes(m.to_bytes()[:-9]), "damaged"),
        (lambda m: m.from_bytes(b"{}"), "not a saved"),
        (lambda m: OnlineOLS("y ~ trend()"), "needs times"),
        (lambda m: fit_rows("y ~ trend()", ROWS, time="x"), "time_unit"),
    ],
)
def test_invalid_usage_raises_and_leaves_the_model_unchanged(call, message):
    model = OnlineOLS("y ~ x")
    with pytest.raises(UsageError, match=message):
        call(model)
    assert model.to_bytes() == OnlineOLS("y ~ x").to_bytes()


def test_summary_rejects_different_rows_of_equal_count():
    with pytest.raises(UsageError, match="rows that were fitted"):
        fit_rows("y ~ x", ROWS).summary(ROWS["x"], ROWS["y"][::-1])


def test_results_are_frozen_and_a_summary_without_rows_has_no_residuals():
    fit = fit_rows("y ~ x", ROWS)
    with pytest.raises(AttributeError, match="frozen"):
        fit.nobs = 3
    assert "Residuals" not in fit.summary()
    assert "Residuals" in fit.summary(ROWS)
    with pytest.warns(ExtrapolationWarning, match="x = 6 is outside the range seen, 1 to 5"):
        assert fit.predict({"x": [5, 6]}).extrapolating.tolist() == [False, True]


def test_only_nested_models_on_the_same_rows_are_tested(frame):
    a, b = fit_rows("y ~ a", frame), fit_rows("y ~ b", frame)
    assert math.isnan(compare(a, b)["y ~ b"]["F"])
    with pytest.raises(UsageError, match="same rows"):
        compare(fit_rows("y ~ a", frame[1:]), fit_rows("y ~ b", frame[:-1]))
    with pytest.raises(UsageError, match="different responses"):
        compare(a, fit_rows("b ~ a", frame))


def test_the_saved_format_does_not_change():
    assert zlib.crc32(OnlineOLS("y ~ x").to_bytes()[:-4]) == 0x6BACEB74


@pytest.mark.parametrize(
    "documented", [streamreg, OnlineOLS, Results, compare, RiverRegressor, SklearnRegressor]
)
def test_docstring_examples_pass(documented):
    names = {
        "OnlineOLS": OnlineOLS,
        "RiverRegressor": RiverRegressor,
        "SklearnRegressor": SklearnRegressor,
        "compare": compare,
        "rows": ROWS,
        "fit": fit_rows("y ~ x", ROWS),
    }
    # module=False disables the filter by `__module__`, which for OnlineOLS is the public name.
    finder = doctest.DocTestFinder(recurse=documented is not streamreg)
    runner = doctest.DocTestRunner()
    owners = getattr(documented, "__mro__", [documented])
    for owner in (
        each for each in owners if "streamreg" in getattr(each, "__module__", "streamreg")
    ):
        for example in finder.find(owner, module=False, extraglobs=names):
            runner.run(example)
    assert runner.tries
    assert not runner.failures


def test_manual_examples_pass(monkeypatch, tmp_path):
    root = Path(streamreg.__file__).parents[1]
    (tmp_path / "examples").symlink_to(root / "examples")
    monkeypatch.chdir(tmp_path)
    page = (root / "docs" / "library.md").read_text().replace("```", "")
    examples = doctest.DocTestParser().get_doctest(page, {}, "library.md", None, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted
    assert not result.failed
