"""Warns of gross values, which `fit` keeps as R does."""

from collections.abc import Callable, Sequence

import numpy as np

from streamreg.batch.fit.chunk_validator import FitBatch
from streamreg.batch.fit.screening import FileScreen
from streamreg.core.arrays import Mask
from streamreg.formula.formula import Formula
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.screening.switching_terms import list_switching_terms

_MAX_LISTED_OUTLIER_COUNT = 5


class OutlierFinder:
    """Finds the values of `field_names` that the service would set aside as outliers."""

    def __init__(self, field_names: Sequence[str], formulas: Sequence[Formula]) -> None:
        """If the largest of `formulas` has levels or hinges, its fields replace `field_names`."""
        formula = max(formulas, key=lambda each: len(each.terms))
        self._inputs = ModelInputs(formula) if list_switching_terms(formula) else None
        self._field_names = self._inputs.fields if self._inputs else field_names
        self._screen = FileScreen(self._field_names, checks_times=False, inputs=self._inputs)

    def add_batch(self, batch: FitBatch, series_count: int) -> None:
        """Screen the next rows, whose series indices are below `series_count`."""
        rows = batch.rows_by_formula[0]
        if not rows.inputs.row_count:
            return
        self._screen.row_screen.ensure_capacity(series_count)
        if self._inputs:  # Every row's terms must be recorded, and may need its time.
            self._screen.add_rows(rows, batch.line_numbers, series_count)
            return
        is_screened: Mask | None = np.ones(rows.inputs.row_count, np.bool_)
        if self._screen.row_count:  # Before that, no series has a range.
            is_screened = self._screen.row_screen.accept_ordinary_series(
                rows.series_indices, self._screen.stack_fields(rows), series_count
            )
        if is_screened is not None:
            # Without times, skipped rows do not look like a gap.
            rows = rows._replace(inputs=rows.inputs._replace(event_times_ns=None))
            line_numbers = batch.line_numbers[is_screened]
            self._screen.add_rows(rows.select_rows(is_screened), line_numbers, series_count)

    def list_warnings(self, format_location: Callable[[int, int], str]) -> list[str]:
        """Describe the worst outliers. `format_location` takes a line number and a series index."""
        self._screen.finish_input()
        rows = self._screen.get_findings().rejected
        if not len(rows.positions):
            return []
        state = self._screen.row_screen.outlier_rule.series_state
        ranges, is_judged = (
            state.min_max[rows.series_indices],
            state.value_count[rows.series_indices] > 0,
        )
        lows, highs = ranges[..., 0], ranges[..., 1]
        with np.errstate(divide="ignore", invalid="ignore"):
            distances = np.maximum(lows - rows.fields, rows.fields - highs) / (highs - lows)
        # A value that was far from the rows before it does not dominate if later ones are as far.
        indices, fields = np.nonzero((distances > 1) & is_judged)
        worst = np.argsort(-distances[indices, fields], kind="stable")[:_MAX_LISTED_OUTLIER_COUNT]
        warnings = []
        for index, field in sorted(zip(indices[worst], fields[worst], strict=True)):
            location = format_location(rows.line_numbers[index], rows.series_indices[index])
            value = f"{rows.fields[index, field]:.15g}"
            warnings.append(
                f"{location}: {self._field_names[field]} is {value}, an outlier that can dominate "
                f"the fit: the ordinary values are {lows[index, field]:g} to "
                f"{highs[index, field]:g}. To leave it out, add --na={value}"
            )
        if unlisted_count := len(indices) - len(worst):
            warnings.append(f"{unlisted_count:,} more outliers are not listed")
        return warnings
