"""A read-only mapping with one value per coefficient."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamreg.core.errors import UsageError
from streamreg.formula.formula import Formula


class CoefficientMapping[T](Mapping[str, T]):
    """One value per coefficient, by term name or index. Converts to a NumPy array."""

    def __init__(self, formula: Formula, values: Sequence[T]) -> None:
        self._formula, self._values = formula, tuple(values)

    def __getitem__(self, term: str | int) -> T:
        if not isinstance(term, str):
            return self._values[term]
        try:
            return self._values[self._formula.get_coefficient_index(term)]
        except UsageError as error:
            raise KeyError(str(error)) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._formula.coefficient_names)

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._values, dtype)

    def __repr__(self) -> str:
        return repr(dict(self))
