"""The term values that each series has had, since its value ranges say nothing of any others.

Only terms that switch on or off are recorded: levels, their interactions, steps and hinges. Such a
term has a cell for each combination of its levels, and each cell has the greatest magnitude that
the value ranges cover.
"""

import math
from typing import NamedTuple

from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper
from streamreg.pipeline.screening.decisions import NO_ROW


class RowTerms(NamedTuple):
    """The cells of all terms are numbered in one sequence. Without such terms, all are empty."""

    max_magnitudes: Floats  # (series, cells)
    cells: Ints  # (terms, rows)
    magnitudes: Floats  # (terms, rows); 0 where a row does not determine the term
    category_count: int  # of the first terms, which no gross value can change
    source_keys: Floats  # by row; empty unless the series pools devices


@helper
def record_terms(terms: RowTerms, series_index: int, row: int, coverage: float) -> None:
    """Record that the value ranges cover the fraction `coverage` of each term of `row`."""
    for term in range(len(terms.cells)):
        index, magnitude = (series_index, terms.cells[term, row]), terms.magnitudes[term, row]
        terms.max_magnitudes[index] = max(terms.max_magnitudes[index], coverage * magnitude)


@helper
def clear_terms(terms: RowTerms, series_index: int) -> None:
    for cell in range(terms.max_magnitudes.shape[1]):
        terms.max_magnitudes[series_index, cell] = 0.0


@helper
def get_extrapolation_ratio(
    terms: RowTerms, series_index: int, row: int, other_row: int, is_response: bool
) -> float:
    """Return how many times as large a term of `row` is as in its series and in `other_row`.

    It is at least 1, and infinite for a new level. `other_row` may be NO_ROW. Only categories
    count for a predictor, since a gross value would otherwise excuse itself.
    """
    ratio = 1.0
    for term in range(len(terms.cells) if is_response else terms.category_count):
        cell, magnitude = terms.cells[term, row], terms.magnitudes[term, row]
        known = terms.max_magnitudes[series_index, cell]
        if other_row != NO_ROW and terms.cells[term, other_row] == cell:
            known = max(known, terms.magnitudes[term, other_row])
        if magnitude > known:
            ratio = max(ratio, magnitude / known if known else math.inf)
    return ratio


@helper
def is_same_source(terms: RowTerms, row: int, other_row: int) -> bool:
    return len(terms.source_keys) == 0 or terms.source_keys[row] == terms.source_keys[other_row]
