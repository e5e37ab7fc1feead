"""The options of `fit` that select and parse rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from streamreg.connectors.files.request import ParseOptions


@dataclass(frozen=True)
class InputOptions:
    """All formulas use the same rows."""

    formulas: Sequence[str]
    parse_options: ParseOptions = field(default_factory=ParseOptions)
    series_columns: Sequence[str] = ()
    weight_column: str | None = None
    time_column: str | None = None
    time_unit: str | None = None
    missing_sentinels: Sequence[float | str] = ()
    checks_times: bool = True  # with the clock rule, if a formula uses time
    condition: str | None = None  # --where

    @property
    def reserved_columns(self) -> list[str]:
        """The series, weight and time columns, which `.` in a formula excludes."""
        names = [*self.series_columns, self.weight_column, *(self.time_column or "").split("+")]
        return list(filter(None, names))
