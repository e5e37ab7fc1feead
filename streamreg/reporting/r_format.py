"""Formats numbers as R prints them. Tests compare the result with R's own output."""

import math
import sys
from collections.abc import Iterable, Sequence

SIGNIFICANT_DIGITS = 4
SIGNIFICANCE_LEGEND = "---\nSignif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_SIGNIFICANCE_CODES = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_EPSILON = sys.float_info.epsilon


def format_column(values: Iterable[float], digits: int = SIGNIFICANT_DIGITS) -> list[str]:
    """Format `values` with `digits` each, in the narrower of fixed and scientific notation."""
    values = [value + 0.0 for value in values]
    finite_values = [value for value in values if math.isfinite(value)]
    digits_and_exponents = [_get_digits_and_exponent(value, digits) for value in finite_values] or [
        (1, 0)
    ]
    decimal_places = max(
        0, *(digit_count - 1 - exponent for digit_count, exponent in digits_and_exponents)
    )
    fixed, scientific = (
        f".{decimal_places}f",
        f".{max(digit_count for digit_count, _ in digits_and_exponents) - 1}e",
    )
    format_spec = min(
        fixed,
        scientific,
        key=lambda spec: max((len(format(value, spec)) for value in finite_values), default=0),
    )
    return [format(value, format_spec) if math.isfinite(value) else "NA" for value in values]


def format_number(value: float, digits: int = SIGNIFICANT_DIGITS) -> str:
    return format_column([float(f"{value:.{digits}g}")], digits)[0]


def format_general(value: float) -> str:
    return (f"{value:.{SIGNIFICANT_DIGITS}g}" if math.isfinite(value) else "NA").rjust(
        SIGNIFICANT_DIGITS + 1
    )


def round_to_common_scale(values: Sequence[float], digits: int) -> list[float]:
    """Round `values` to the decimal place that leaves the largest with `digits` digits."""
    largest = max(map(abs, values))
    decimal_places = max(0, math.floor(digits - math.log10(largest) + 0.5)) if largest else digits
    return [round(value, decimal_places) for value in values]


def format_estimates(values: Sequence[float]) -> list[str]:
    """Format coefficients and standard errors with the same number of decimal places."""
    smallest = min((abs(value) for value in values if value and math.isfinite(value)), default=1)
    decimal_places = max(1, SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(smallest)))
    return format_column(round(value, decimal_places) for value in values)


def format_statistics(values: Sequence[float]) -> list[str]:
    texts = format_column(round(value, SIGNIFICANT_DIGITS - 1) for value in values)
    return [
        text if math.isfinite(value) else "NA" for text, value in zip(texts, values, strict=True)
    ]


def format_p_values(values: Sequence[float], digits: int = SIGNIFICANT_DIGITS - 1) -> list[str]:
    """Format p-values. One below machine epsilon is printed as an upper bound."""
    texts: dict[float, str] = {}
    for low, high in ((_EPSILON, 1e-4), (1e-4, math.inf)):
        group = [value for value in values if low <= value < high]
        texts.update(zip(group, format_column(group, digits), strict=True))
    max_width = max(map(len, texts.values()), default=0)
    bound_digits = max(1, digits - 2)
    if texts and bound_digits + 6 > max_width:
        bound_digits = min(bound_digits, max(1, max_width - 7))
    separator = "" if bound_digits == 1 and max_width <= 6 else " "
    bound = f"<{separator}{format_number(_EPSILON, bound_digits)}"
    return [bound if value < _EPSILON else texts.get(value, "NA") for value in values]


def get_significance_code(p_value: float) -> str:
    return next((code for threshold, code in _SIGNIFICANCE_CODES if p_value <= threshold), "")


def _get_digits_and_exponent(value: float, digits: int) -> tuple[int, int]:
    """Return the significant digit count and decimal exponent of `value` rounded to `digits`."""
    mantissa, exponent = f"{abs(value):.{digits - 1}e}".split("e")
    return max(1, len(mantissa.replace(".", "").rstrip("0"))), int(exponent)
