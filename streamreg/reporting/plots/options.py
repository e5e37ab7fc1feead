"""Plot options, validated before any row is read."""

import os
from dataclasses import dataclass
from pathlib import Path

from streamreg.core.errors import UsageError

PLOT_KINDS = ("fit", "residuals", "qq")
MAX_PLOT_SERIES_COUNT = 16
_FILE_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class PlotOptions:
    kind: str = "fit"
    path: str | os.PathLike[str] | None = None
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    confidence_level: float = 0.95

    def __post_init__(self) -> None:
        if self.kind not in (*PLOT_KINDS, "all"):
            raise UsageError(f"there is no {self.kind!r} plot; expected fit, residuals, qq or all")
        if self.path is None:
            return
        if Path(self.path).suffix.lower() not in _FILE_SUFFIXES:
            raise UsageError(f"cannot write {self.path}: a plot's name ends in .png, .svg or .pdf")
        if not Path(self.path).parent.is_dir():
            raise UsageError(f"cannot write {self.path}: its directory does not exist")

    @property
    def kinds(self) -> tuple[str, ...]:
        return PLOT_KINDS if self.kind == "all" else (self.kind,)
