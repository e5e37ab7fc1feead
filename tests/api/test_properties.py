"""Algebraic properties of the estimator, checked against exact rational arithmetic."""

import functools
import math
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from streamreg import OnlineOLS
from tests.api.exact import compute_exact_fit

FORMULAS = {True: "y ~ a + b", False: "y ~ a + b - 1"}


@st.composite
def generate_rows(draw):
    """Columns a, b, y and w, with offsets, such as Unix time, that make float64 sums cancel."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.integers(5, 40))
    a, b, noise = random.normal(size=(3, size))
    y = 3 * a - b + noise * draw(st.sampled_from([1, 1e-5])) + draw(st.sampled_from([0, 1e6]))
    weights = random.lognormal(sigma=draw(st.sampled_from([0, 3])), size=size)
    a = a * draw(st.sampled_from([1, 1e3])) + draw(st.sampled_from([0, 1.8e9]))
    return np.column_stack([a, b * draw(st.sampled_from([1, 1e-7])), y, weights])


def fit_model(rows, intercept=True):
    model = OnlineOLS(FORMULAS[intercept])
    model.learn_many(rows[:, :2], rows[:, 2], None if (rows[:, 3] == 1).all() else rows[:, 3])
    return model


def assert_exact(model, rows, intercept=True):
    fit, exact = model.results(), compute_exact_fit(rows.tolist(), intercept)
    mse = exact.sse / (len(rows) - len(exact.params))
    approx = functools.partial(pytest.approx, rel=1e-13, abs=0)
    assert fit.nobs == len(rows)
    assert list(fit.params.values()) == approx([float(value) for value in exact.params])
    assert list(fit.bse.values()) == approx([math.sqrt(mse * v) for v in exact.unit_variances])
    assert fit.sse == approx(float(exact.sse))


@given(generate_rows(), st.booleans())
def test_a_batch_equals_row_by_row(rows, intercept):
    row_by_row_model = OnlineOLS(FORMULAS[intercept])
    for a, b, y, w in rows.tolist():
        row_by_row_model.learn_one({"a": a, "b": b}, y, w)
    assert_exact(row_by_row_model, rows, intercept)
    assert_exact(fit_model(rows, intercept), rows, intercept)


@given(generate_rows(), st.lists(st.integers(0, 40), max_size=6), st.randoms(), st.booleans())
def test_merged_splits_equal_the_unsplit_fit(rows, split_indices, random, intercept):
    parts = [fit_model(part, intercept) for part in np.split(rows, sorted(split_indices))]
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(parts.pop().merge(parts.pop()))
    assert_exact(parts[0], rows, intercept)


@given(generate_rows())
def test_empty_is_the_identity_of_merge(rows):
    model, empty = fit_model(rows), OnlineOLS(FORMULAS[True])
    assert model.merge(empty).to_bytes() == model.to_bytes()
    assert_exact(empty.merge(model), rows)
    assert empty.results().nobs == 0


@given(generate_rows(), st.integers(0, 40))
def test_bytes_and_pickles_round_trip_and_accept_updates(rows, split_index):
    model = fit_model(rows[:split_index])
    for copy in (OnlineOLS.from_bytes(model.to_bytes()), pickle.loads(pickle.dumps(model))):
        assert copy.to_bytes() == model.to_bytes()
        copy.learn_many(rows[split_index:, :2], rows[split_index:, 2], rows[split_index:, 3])
        assert_exact(copy, rows)


@given(generate_rows())
def test_reading_results_has_no_side_effects(rows):
    inspected_model, control_model = OnlineOLS(FORMULAS[True]), OnlineOLS(FORMULAS[True])
    for index, (a, b, y, w) in enumerate(rows.tolist()):
        for model in (inspected_model, control_model):
            model.learn_one({"a": a, "b": b}, y, w)
        if index == 3:
            early_results = inspected_model.results()
            before = (
                early_results.summary(),
                early_results.describe()["y"],
                repr(inspected_model),
                inspected_model.merge(inspected_model),
            )
    assert inspected_model.to_bytes() == control_model.to_bytes()
    assert (early_results.summary(), early_results.describe()["y"]) == before[:2]


@given(st.integers(1, 20_000))
def test_memory_is_bounded(row_count):
    model = OnlineOLS("y ~ x")
    size = len(model.to_bytes())
    for row in range(row_count):
        model.learn_one({"x": row}, row % 7)
    assert len(model.to_bytes()) == size
    assert len(model._row_buffer) < 2**17
    assert model.results().nobs == row_count


@given(
    st.lists(st.tuples(*[st.integers(-99, 99)] * 3), min_size=6, max_size=30),
    st.integers(-(10**12), 10**12),
    st.integers(-60, 60),
)
def test_results_follow_shifts_and_rescalings(integer_rows, shift, power):
    rows = np.column_stack([integer_rows, np.ones(len(integer_rows))])
    exact = compute_exact_fit(rows.tolist())
    assume(exact and exact.sse)
    scale = 2.0**power
    fit = fit_model((rows + np.array([shift, 0, shift, 0])) * [1, scale, 1 / scale, 1]).results()
    slopes = [fit.params["a"] * scale, fit.params["b"] * scale**2]
    assert slopes == pytest.approx([float(b) for b in exact.params[1:]], rel=1e-13, abs=1e-17)
    assert fit.sse * scale**2 == pytest.approx(float(exact.sse), rel=1e-13)
    assert fit.tvalues["a"] == pytest.approx(fit_model(rows).results().tvalues["a"])
