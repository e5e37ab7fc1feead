"""Selects the values that the rule for gross values judges, and that extend its ranges.

It ignores a category, a field that only `where` has, and the values of a filtered row, unless a
lag or a join may give them to another row.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.formula.formula import collect_field_names
from streamreg.formula.keys import mask_text_keys
from streamreg.pipeline.model_inputs import ModelInputs
from streamreg.pipeline.screening.decisions import QueuedRows
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.pipeline.screening.switching_terms import list_switching_terms
from streamreg.pipeline.screening.term_ranges import RowTerms
from streamreg.state.schema.screening import declare_term_ranges

NO_SOURCE_KEYS = np.zeros(0)
# A pooled device counts as a level. Those whose keys agree modulo this share a cell.
_SOURCE_CELL_COUNT = 128


class _TermRanges(NamedTuple):
    max_magnitudes: Floats


class JudgedRows(NamedTuple):
    """Views of the same rows, in which what does not count is NaN."""

    readings: QueuedRows  # without the values of filtered rows
    numbers: QueuedRows  # also without categories
    terms: RowTerms


class JudgedValues:
    """Owns the state of `term_ranges`. It is stored only if `schema` is set."""

    def __init__(self, spec: ScreenSpec) -> None:
        self._inputs, self._has_filtered_rows = spec.inputs, spec.has_filtered_rows
        self._has_sources = spec.is_pooled and spec.checks_values
        self._terms, self._category_count = [], int(self._has_sources)
        if spec.inputs and spec.checks_values:
            formula = spec.inputs.formula
            self._terms = list_switching_terms(formula)
            self._category_count += sum(term.is_category(formula) for term in self._terms)
        cell_count = sum(term.cell_count for term in self._terms)
        cell_count += _SOURCE_CELL_COUNT * self._has_sources
        self.schema = declare_term_ranges(cell_count) if cell_count else None
        self.series_state = _TermRanges(np.zeros((0, cell_count)))

    def select_values(self, rows: QueuedRows, source_keys: Floats = NO_SOURCE_KEYS) -> JudgedRows:
        """`source_keys` has the device of each row, if the model pools devices."""
        readings = numbers = rows.fields
        if inputs := self._inputs:
            if self._has_filtered_rows:
                readings = numbers = _mask_filtered(inputs, rows)
            if self._has_filtered_rows or inputs.lags:  # Such rows may have text for a number.
                numbers = mask_text_keys(numbers)
            if names := inputs.condition_only_fields + inputs.formula.key_fields:
                numbers = numbers.copy()
                numbers[inputs.get_indices(names)] = np.nan
        terms = self._evaluate_terms(rows, readings, source_keys)
        return JudgedRows(rows._replace(fields=readings), rows._replace(fields=numbers), terms)

    def _evaluate_terms(self, rows: QueuedRows, readings: Floats, source_keys: Floats) -> RowTerms:
        shape = self._has_sources + len(self._terms), len(rows.series_indices)
        cells, magnitudes, first_cell = np.empty(shape, np.int64), np.ones(shape), 0
        if self._has_sources:
            cells[0] = source_keys.astype(np.int64) % _SOURCE_CELL_COUNT
            first_cell = _SOURCE_CELL_COUNT
        for index, term in enumerate(self._terms, self._has_sources):
            assert self._inputs
            columns = self._inputs.name_columns(rows.fields, rows.event_times_ns)
            cells[index], magnitudes[index] = term.evaluate(columns)
            cells[index] += first_cell
            first_cell += term.cell_count
        if len(cells):
            magnitudes *= ~np.isnan(readings[-1])
        return RowTerms(*self.series_state, cells, magnitudes, self._category_count, source_keys)


def _mask_filtered(inputs: ModelInputs, rows: QueuedRows) -> Floats:
    is_filtered = inputs.find_filtered(inputs.name_columns(rows.fields, rows.event_times_ns))
    if inputs.is_paired:  # A predictor's reading may be joined to a later response.
        is_filtered = is_filtered & ~np.isnan(rows.fields[-1])
    is_lagged = np.isin(inputs.fields, collect_field_names(inputs.lags))
    return np.where(is_filtered & ~is_lagged[:, np.newaxis], np.nan, rows.fields)
