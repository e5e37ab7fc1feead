"""Converts differences of a response such as log(y) to the unit of the measured quantity."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamreg.formula.expressions import Call, Expression

_INVERSE_LOGARITHMS: dict[str, Callable[[Any], Any]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda value: np.power(10.0, value),
}
INVERSE_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **_INVERSE_LOGARITHMS,
    "log1p": np.expm1,
    "sqrt": lambda value: np.maximum(value, 0.0) ** 2,
}


class ResponseScale:
    """`quantity` is the argument of a logarithm or a square root, or else the response itself."""

    def __init__(self, response: Expression) -> None:
        self.response = self.quantity = str(response)
        self.function = ""
        if isinstance(response, Call) and response.function in INVERSE_FUNCTIONS:
            self.function, self.quantity = response.function, str(response.argument)

    def convert_difference(self, level: float, difference: float) -> float:
        """Return the change in `quantity` when the response moves from `level` by `difference`."""
        if (inverse := INVERSE_FUNCTIONS.get(self.function)) is None:
            return difference
        with np.errstate(all="ignore"):
            return float(inverse(level + difference) - inverse(level))

    def convert_to_percent(self, difference: float) -> float | None:
        """Return the relative change in `quantity`, or None unless the response is a logarithm."""
        is_logarithm = self.function in _INVERSE_LOGARITHMS
        return 100 * self.convert_difference(0.0, difference) if is_logarithm else None
