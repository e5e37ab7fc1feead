import math

import numpy as np
import pytest

from streamreg.core.durations import parse_duration
from streamreg.core.errors import UsageError
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.parser import parse_formula


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("I(-x^2)", -9),
        ("I(2^-x)", 0.125),
        ("I(2^x^2)", 512),
        ("I(x - 1 - 1)", 1),
        ("I(12 / x * 2)", 8),
        ("I(x ** 0.5)", math.sqrt(3)),
        ("log10(x + 97):sqrt(3 * x)", 6),
        ('trend("1h")', 1.5),
    ],
)
def test_arithmetic_has_the_usual_precedence(expression, value):
    inputs = ExpressionInputs(1, {"x": np.array([3.0]), "y": np.zeros(1)}, np.array([5400 * 10**9]))
    assert parse_formula(f"y ~ {expression}").evaluate(inputs)[0, 0, 0] == pytest.approx(value)


def test_dot_expands_to_remaining_columns():
    formula = parse_formula("log(y) ~ . - b + a:c", ["a", "y", "b", "c", "d e"])
    assert formula.coefficient_names == ("(Intercept)", "a", "c", "`d e`", "a:c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = x", "needs a response"),
        ("y ~", "found the end"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ y", "both the response"),
        ("y ~ 0", "no terms"),
        ("y ~ lg(x)", "did you mean 'log'"),
        ("y ~ air temp", "back-quotes"),
        ("y ~ __import__('os')", "not a function"),
        ("y ~ temp + rh - tmp", "no 'tmp' to remove; did you mean 'temp'"),
        ("y ~ fourier(1d)", "a period in quotes"),
        ("y ~ fourier('1d', 0)", "whole harmonics"),
        ("y ~ fourier('1d', 99999999999)", "limit of 100 terms"),
        ("y ~ .", "name each predictor"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvwx"), "limit of 100 terms"),
        ("y ~ " + "(" * 999 + "x" + ")" * 999, "nested deeper"),
        ("y ~ I(" + "-" * 999 + "x)", "limit of 100 operators"),
    ],
)
def test_invalid_formula_error_names_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        parse_formula(text)


@pytest.mark.parametrize(
    ("text", "seconds"), [("250ms", 0.25), ("1.5h", 5400), ("1h30m", 5400), ("2 w", 1_209_600)]
)
def test_valid_duration_is_parsed(text, seconds):
    assert parse_duration(text) == seconds * 10**9


@pytest.mark.parametrize("text", ["", "5", "h", "-1s", "1y", "1M", "99999999d"])
def test_invalid_duration_is_rejected(text):
    with pytest.raises(UsageError, match=r"not a duration|limit of 100 years"):
        parse_duration(text)
