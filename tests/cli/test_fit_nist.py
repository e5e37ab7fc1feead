"""NIST's Statistical Reference Datasets, through `fit`. Run with -s to see the digits."""

import math
import re

import pytest

from tests.cli.runner import get_estimates, run_cli


def build_polynomial_formula(degree):
    return "y ~ x" + "".join(f" + I(x^{power})" for power in range(2, degree + 1))


# Each formula, and the correct digits that exact arithmetic achieves on the same float64 inputs.
DATASETS = {
    "Norris": (build_polynomial_formula(1), 14.1),
    "Pontius": (build_polynomial_formula(2), 13.5),
    "NoInt1": ("y ~ x - 1", 14.7),
    "NoInt2": ("y ~ x - 1", 15),
    "Filip": (build_polynomial_formula(10), 13),  # 7.6 if the powers are rounded to float64
    "Longley": ("y ~ .", 14.6),
    "Wampler1": (build_polynomial_formula(5), 15),
    "Wampler2": (build_polynomial_formula(5), 13.2),
    "Wampler3": (build_polynomial_formula(5), 15),
    "Wampler4": (build_polynomial_formula(5), 15),
    "Wampler5": (build_polynomial_formula(5), 15),
}


def count_correct_digits(actual, certified):
    errors = [abs(a - b) / (abs(b) or 1) for a, b in zip(actual, certified, strict=True)]
    return round(-math.log10(max(*errors, 1e-15)), 1)


@pytest.mark.parametrize("name", DATASETS)
def test_certified_values(shared_data, name):
    formula, expected_digits = DATASETS[name]
    lines = (shared_data / "nist" / f"{name}.dat").read_text().splitlines()
    certified = [line.split()[1:] for line in lines[30:60] if re.match(r"\s*B\d+ ", line)]
    values, errors = (list(map(float, column)) for column in zip(*certified, strict=True))
    table = "\n".join([lines[59].removeprefix("Data:"), *lines[60:]])
    snapshot = run_cli("fit", "-", formula, "--json", stdin=table.encode()).snapshot
    estimate_digits = count_correct_digits(get_estimates(snapshot), values)
    error_digits = count_correct_digits([c["std_error"] for c in snapshot["coefficients"]], errors)
    print(f"{name}: {estimate_digits} digits of the estimates, {error_digits} of their errors")
    assert estimate_digits >= expected_digits
    assert error_digits >= 12
