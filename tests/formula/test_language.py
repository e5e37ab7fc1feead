"""Factors, conditions and keys. Random formulas and conditions are checked against R."""

import contextlib
import random

import numpy as np
import pytest

from streamreg.core import binary_arrays
from streamreg.core.columns import build_number_column, build_text_column
from streamreg.core.errors import UsageError
from streamreg.formula.condition import parse_condition
from streamreg.formula.expressions import ExpressionInputs
from streamreg.formula.inversion import solve_fields
from streamreg.formula.keys import compute_key
from streamreg.formula.monotonic import transform_level
from streamreg.formula.parser import parse_formula, parse_model_terms
from streamreg.pipeline.category_keys import convert_to_category_keys
from tests.support.rscript import run_r

LEVELS = {"a": ["p", "q", "r"], "b": ["u", "v"]}
ROWS = {
    "x": [-1, 0, 0.5, 2, 3, None, 2],
    "z": [2, None, -3, 1, 0, 4, 2],
    "y": [1] * 7,
    "a": ["p", "q", "r", None, "q", "p", "r"],
    "b": ["u", "v", "v", "u", "u", "v", "u"],
}
VARIABLES = ["x", "z", "factor(a)", "b", "I(x > 1)", "poly(z, 2, raw = TRUE)", "pmax(x, 1e5)"]
FUZZ_TOKENS = (
    "x y a 0 1 2 1e999 .5 ( ( ) ) ) , + - * / : ^ ~ & | ! == != < >= = %in% . ` ' \\ "
    "factor( poly( lag( diff( pmax( I( c( is.na( log( hour() trend() weekday( fourier( TRUE "
    '"p" "1h" "" raw=TRUE `a` \0 é \ud800 ٣'
)


def build_inputs(rows):
    fields = {
        name: np.array([np.nan if value is None else compute_key(value) for value in values])
        for name, values in rows.items()
    }
    return ExpressionInputs(len(rows["x"]), fields)


def build_formula(text):
    terms = parse_model_terms(text)
    return terms.build_formula({name: LEVELS[name] for name in terms.find_factors(LEVELS)})


def generate_formula(generator):
    terms = [
        generator.choice([":", " * "]).join(generator.sample(VARIABLES, generator.randint(1, 3)))
        for _ in range(generator.randint(1, 3))
    ]
    return f"y ~ {' + '.join(terms)}{generator.choice(['', ' - 1'])}"


def generate_number(generator, depth):
    if depth == 0:
        return generator.choice(["x", "z", "2", "0.5", "-x", "z^2", "-2^2"])
    left, right = (generate_number(generator, depth - 1) for _ in range(2))
    return generator.choice(
        ["{} + {}", "{} - {}", "{} * {}", "({}) / ({})", "pmin({}, {})"]
    ).format(left, right)


def generate_condition(generator, depth):
    if depth == 0:
        left, right = (generate_number(generator, generator.randint(0, 2)) for _ in range(2))
        operator = generator.choice(["<", "<=", ">", ">=", "==", "!="])
        others = [
            "is.na(a)",
            f"is.na(x + {left})",
            "a != 'q'",
            'a %in% c("p", "r")',
            "z %in% c(-3, 2)",
        ]
        return generator.choice([f"x + {left} {operator} {right}"] * 5 + others)
    left, right = (generate_condition(generator, generator.randrange(depth)) for _ in range(2))
    return generator.choice(["{} & {}", "{} | {}", "!{} & {}", "!({} | {})"]).format(left, right)


def compare_with_r(seed, case_count):
    generator = random.Random(seed)
    formulas = [generate_formula(generator) for _ in range(case_count)]
    conditions = [generate_condition(generator, 3) for _ in range(case_count)]
    script = [
        f"{name} <- c({', '.join('NA' if value is None else repr(value) for value in values)})"
        for name, values in ROWS.items()
    ]
    script += [
        f"m <- model.matrix({text}); cat(colnames(m), '\\n', sep = ';'); cat(m, '\\n')"
        for text in formulas
    ]
    script += [f"cat({text}, '\\n')" for text in conditions]
    lines, inputs = iter(run_r("\n".join(script)).splitlines()), build_inputs(ROWS)
    for text in formulas:
        formula = build_formula(text)
        assert list(formula.coefficient_names) == next(lines).split(";")[:-1], text
        values = formula.evaluate(inputs)[:-1, :, 0]
        values = values[:, ~np.isnan(values).any(axis=0)]
        expected = np.array(next(lines).split(), float).reshape(-1, values.shape[1])
        assert values == pytest.approx(expected[int(formula.intercept) :]), text
    for text in conditions:
        is_true, is_false = parse_condition(text).evaluate_truth(inputs)
        actual = np.select([is_true, is_false], ["TRUE", "FALSE"], "NA")
        assert actual.tolist() == next(lines).split(), text


def test_random_formulas_and_conditions_equal_r():
    compare_with_r(seed=1, case_count=80)


def fuzz_parsers(seed, case_count):
    """Mutate valid texts. Return the number that still parse."""
    generator, parsed_count = random.Random(seed), 0
    for _ in range(case_count):
        condition = generate_condition(generator, 1)
        is_formula = generator.random() < 0.6
        text = generator.choice([generate_formula(generator), f"y ~ lag(I({condition}))"])
        text = text if is_formula else condition
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(text) + 1)
            token = generator.choice(FUZZ_TOKENS.split())
            if token.endswith("(") and not is_formula:
                text = f"{token}{text}) > 0"
            else:
                text = text[:start] + token + text[start + generator.randrange(3) :]
        with contextlib.suppress(UsageError):
            parsed = build_fuzzed_formula(text) if is_formula else parse_condition(text)
            fields = dict.fromkeys(parsed.fields, np.array([1.5, np.nan, compute_key("p")]))
            inputs = ExpressionInputs(3, fields, np.arange(3))
            for lag in parsed.lags:
                fields[lag.input_name] = lag.evaluate_argument(inputs)
            assert 3 in parsed.evaluate(inputs).shape
            assert parsed.canonical_text
            parsed_count += 1
    return parsed_count


def build_fuzzed_formula(text):
    terms = parse_model_terms(text)
    return terms.build_formula(dict.fromkeys(terms.find_factors(LEVELS), ("p", 1.5)))


def test_mutated_text_evaluates_or_raises_usage_error():
    assert fuzz_parsers(seed=1, case_count=1500) > 50


@pytest.mark.parametrize(
    "template", ["{}", "y ~ I({})", "y ~ factor({})", "y ~ poly({}, 2, raw = TRUE)"]
)
def test_text_at_the_limits_does_not_overflow_the_stack(template):
    deepest = "diff(" * 18 + "!" * 50 + "-" * 49 + "x" + ")" * 18 + " > 0"
    parse = parse_formula if "~" in template else parse_condition
    parsed = parse(template.format(deepest))
    fields = dict.fromkeys("xy", np.ones(1))
    for lag in parsed.lags:
        fields[lag.input_name] = lag.evaluate_argument(ExpressionInputs(1, fields))
    assert 1 in parsed.evaluate(ExpressionInputs(1, fields)).shape
    for text in ["!" * 101 + "x", "(" * 21 + "x" + ")" * 21, "pmax(" + "x," * 5000 + "x)"]:
        with pytest.raises(UsageError, match="limit"):
            parse(template.format(text))


@pytest.mark.parametrize(
    ("text", "levels", "message"),
    [
        ("y ~ factor(a)", {}, "needs its levels"),
        ("y ~ factor(a)", {"a": ["p"]}, "2 to 101 levels, but a has 1"),
        ("y ~ factor(a)", {"a": [1, "1"]}, "the same level"),
        ("y ~ factor(a)", {"a": ["p", None]}, "None cannot be a level"),
        ("y ~ mode", {"mdoe": [1, 2]}, "'mdoe' is not a factor .* 'mode'"),
        ("y ~ a + a1", {"a": [0, 1]}, "two terms .* are named a1"),
        ("y ~ factor(hour()) * factor(weekday())", {}, "167 terms"),
        ("y ~ poly(x, 2)", {}, "needs raw = TRUE"),
        ("y ~ log(factor(a))", {}, "stands for several terms"),
        ("y ~ lag(x, 0)", {}, "an integer from 1 to 1000"),
        ("y ~ x > 3", {}, r"inside I\(\)"),
        ("y ~ I(a < 'p')", {}, "can only be compared with a field"),
        ("y ~ I(0 < x < 1)", {}, "cannot be chained"),
        ("y ~ I(a = 'p')", {}, "R's operator =="),
        ("y ~ I(a == true)", {}, "write TRUE"),
        ("y ~ is.na(x)", {}, "is for `where`"),
    ],
)
def test_invalid_formula_names_the_cause(text, levels, message):
    with pytest.raises(UsageError, match=message):
        parse_formula(text, levels=levels)


def test_undeclared_level_and_missing_field_give_no_row():
    formula = parse_formula("y ~ a + I(x > 0 | z > 0) + I(b %in% c('u'))", levels={"a": ["p", 2]})
    rows = {"a": ["2.0", "s", "p", "p"], "x": [1, 1, None, 1], "b": ["u", "u", "u", None]}
    values = formula.evaluate(build_inputs(rows | {"y": [1] * 4, "z": [1] * 4}))[:, :, 0]
    assert np.isnan(values).any(axis=0).tolist() == [False, True, True, True]


def test_canonical_text_has_levels_and_time_zone_only_where_used():
    def get_text(text, **settings):
        return parse_formula(text, **settings).canonical_text

    assert get_text("y~I(x/1e5)+trend()", time_zone="Asia/Tokyo") == "y ~ 1 + I(x/100000) + trend()"
    assert get_text("y ~ hour()", time_zone="Asia/Tokyo") != get_text("y ~ hour()")
    assert get_text("y ~ a", levels={"a": ["p", "r"]}) != get_text(
        "y ~ a", levels={"a": ["q", "r"]}
    )


def test_columns_and_single_values_have_the_same_stable_keys():
    texts = ["off", "Off", "true", "trueish", "1.50", " 2", "-", "é", str(2**60), "1e999", ""]
    column = build_text_column(binary_arrays.from_list([text.encode() for text in texts]))
    keys = convert_to_category_keys(column)
    np.testing.assert_array_equal(keys, [compute_key(text) for text in texts])
    assert keys[[2, 4, 5]].tolist() == [1, 1.5, 2]
    assert convert_to_category_keys(build_number_column(np.array([2**60]))).item() == keys[8]
    fnv_hash = 0xAF63DC4C8601EC8C  # FNV-1a's published value for "a"
    expected_bits = (1983 << 52) + (fnv_hash ^ fnv_hash >> 57) % 2**57
    assert np.float64(compute_key("a")).view(np.int64) == expected_bits


def test_new_terms_are_inverted_or_refused():
    formula = parse_formula(
        "y ~ a + pmax(x - 18, 0) + diff(z) + I(w > 0)", levels={"a": LEVELS["a"]}
    )
    solutions = [solve_fields(variable, 1.0, {"z": 5}, 0) for variable in formula.variables]
    assert solutions[1]["a"] == compute_key("r")
    assert (solutions[2]["x"], solutions[3]["lag(z, 1)"]) == (19, 4)
    assert np.isnan(solutions[4]["w"])
    with pytest.raises(UsageError, match="cannot be inverted"):
        transform_level(parse_formula("pmax(y, 0) ~ x").response, 1.0)
