"""A progress bar on standard error, for long-running reads."""

import sys
import time
from typing import Self

lazy from rich import console, markup, progress

_DISPLAY_DELAY_SECONDS = 0.5


class ProgressBar:
    """Appears after _DISPLAY_DELAY_SECONDS if stderr is a terminal, and is erased on exit."""

    def __init__(self, label: str, total: int | None) -> None:
        self._label, self._total, self._completed = label, total, 0
        self._display_time_seconds = (
            time.monotonic() + _DISPLAY_DELAY_SECONDS if sys.stderr.isatty() else None
        )
        self._bar: progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._display_time_seconds = None
        if self._bar:
            self._bar.stop()

    def advance_progress(self, amount: int) -> None:
        self._completed += amount
        if (
            self._display_time_seconds is not None
            and time.monotonic() >= self._display_time_seconds
        ):
            stderr = console.Console(stderr=True)
            self._bar = progress.Progress(console=stderr, transient=True, redirect_stdout=False)
            self._bar.add_task(markup.escape(self._label), total=self._total)
            self._bar.start()
            self._display_time_seconds = None
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._completed)
