"""R is the reference for the statistics and for the exact text of the summary."""

import numpy as np
import polars as pl
import pytest

from streamreg import OnlineOLS, compare
from streamreg.formula.parser import parse_formula
from tests.cli.runner import GOODPUT_PATH, run_cli
from tests.support.rscript import run_r

AIR_QUALITY_READER = (
    'read.csv2("{}", check.names = FALSE, na.strings = c("-200", "-200,0"))[1:9357, 3:15]'
)


def build_summary_script(table, formula, weights=""):
    return f"with({table}, print(summary(lm({formula}{weights}))))\n"


@pytest.mark.parametrize(
    ("file", "formula"),
    [
        (GOODPUT_PATH, "Goodput ~ Speed"),
        (GOODPUT_PATH, "log(Goodput) ~ Speed + I(Speed^2) - 1"),
        (GOODPUT_PATH, "Goodput ~ 1"),
        ("ccpp/Folds5x2_pp.csv", "PE ~ AT * V + AP + RH"),
        ("nile/nile.csv", "volume ~ year"),
        ("anscombe/anscombe.csv", "y ~ log(x) + I(2 * log(x))"),
        ("nab/ec2_cpu_utilization_825cc2.csv", "value ~ sqrt(value)"),
        ("airquality/AirQualityUCI.csv", "`CO(GT)` ~ `PT08.S1(CO)`"),
    ],
)
def test_public_data_print_as_in_r(request, file, formula):
    path = file if file == GOODPUT_PATH else request.getfixturevalue("shared_data") / file
    table = AIR_QUALITY_READER.format(path) if "airquality" in str(file) else f'read.csv("{path}")'
    actual = run_cli("fit", path, formula, "--na", "-200").out.splitlines()
    actual = [line for line in actual if not line.startswith("Status")]
    assert actual == run_r(build_summary_script(table, formula)).splitlines()


def test_numbers_of_every_magnitude_print_as_in_r(tmp_path):
    random, script, actual = np.random.default_rng(5), "", ""
    for case in range(200):
        row_count = random.choice([4, 7, 9, 30, 500])
        a, b, noise = random.normal(size=(3, row_count))
        y = random.normal() + a * random.choice([0, 1]) + noise * 10 ** random.uniform(-3, 1)
        scales = 10 ** random.uniform(-1, 1, 2) if case % 2 else 10 ** random.uniform(-6, 6, 2)
        rows = pl.DataFrame({"a": a * scales[0], "b": b, "y": y * scales[1], "w": np.exp(b)})
        rows.write_csv(path := tmp_path / f"{case}.csv")
        weights = "w" if case % 3 == 0 else None
        model = OnlineOLS("y ~ a + b")
        model.learn_many(rows, w=weights)
        actual += model.results().summary(rows, w=weights) + "\n"
        script += build_summary_script(
            f'read.csv("{path}")', "y ~ a + b", ", weights = w" * bool(weights)
        )
    mismatches = [
        p for p in zip(actual.splitlines(), run_r(script).splitlines(), strict=True) if p[0] != p[1]
    ]
    assert mismatches == []


def test_anova_and_comparisons_equal_r():
    formulas = ["Goodput ~ 1", "Goodput ~ Speed", "Goodput ~ Speed + log(Speed) + I(Speed^2)"]
    fits = []
    for formula in formulas:
        model = OnlineOLS(formula)
        model.learn_many(pl.read_csv(GOODPUT_PATH))
        fits.append(model.results())
    models = ", ".join(f'lm({formula}, read.csv("{GOODPUT_PATH}"))' for formula in formulas)
    r_output = run_r(
        f"m <- list({models}); nested <- do.call(anova, m)[2:3, 5:6]\n"
        "terms <- anova(m[[3]])[1:3, ]\n"
        "cat(format(c(sapply(m, AIC) - 2, t(nested), t(terms)), digits = 15))"
    )
    table, anova = list(compare(*fits).values()), list(fits[2].anova().values())
    actual = [row["AIC"] for row in table] + [row[c] for row in table[1:] for c in ("F", "Pr(>F)")]
    actual += [figure for row in anova[:3] for figure in row.values()]
    assert actual == pytest.approx(list(map(float, r_output.split())), rel=1e-9)


def test_terms_have_the_names_and_order_of_r():
    right_hand_sides = [
        "b:a + a + c",
        "a * b * c - a:b:c",
        "(a + b + c)^2 - 1",
        "0 + (a + b):(c + d)",
        "a + a + b:b - 1 + 1",
        "-1 + c * (b + a)",
        "I(a^2) + I(a*b+1) + I(a/2) + log(`d e`) + `d e` + I(-a) + I((a-1.50)^2)",
        "a + b - a",
    ]
    print_terms = (
        'cat(c(rep("(Intercept)", attr(t, "intercept")), labels(t)), sep = "|"); cat("\\n")'
    )
    expected = run_r(
        "".join(
            f"t <- terms(y ~ {right_hand_side}); {print_terms}\n"
            for right_hand_side in right_hand_sides
        )
    ).splitlines()
    assert [
        "|".join(parse_formula(f"y ~ {right_hand_side}").coefficient_names)
        for right_hand_side in right_hand_sides
    ] == expected
