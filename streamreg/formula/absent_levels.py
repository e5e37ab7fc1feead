"""Finds the levels that a fit's rows lack, and codes its factors as R's `lm` then would.

`lm` drops such levels. If the reference level is among them, the first level that has occurred
takes its place. Here the coefficients keep their names, and those that `lm` omits are undefined.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats, Mask
from streamreg.formula.formula import Formula, Term
from streamreg.formula.term_columns import Factor, Indicator
from streamreg.stats.moments import Moments

# A reference level has no column, so its share is a difference, with this relative error.
_SHARE_TOLERANCE = 1e-12


class _FactorColumns(NamedTuple):
    """The masks are of shape (levels, terms), and `dependents` of shape (1 + terms,)."""

    factor: Factor
    # (1 + terms, levels): from the mean squares of the constant and the terms to a level's share
    share_weights: Floats
    has_level: Mask
    is_contrast: Mask  # The term compares the level with the reference.
    dependents: Mask  # the coefficients, from the intercept on, that refer to the reference


class AbsentLevels(NamedTuple):
    """What each of several fits lacks."""

    by_factor: dict[Factor, Mask]  # (fits, levels)
    is_omitted: Mask  # (fits, terms): `lm` would not list the term
    is_rebased: Mask  # (fits, 1 + terms): the coefficient refers to a substitute reference

    def omit_terms(self, moments: Moments) -> Moments:
        """Return `moments` with the omitted terms zeroed, so that a solver aliases just those."""
        is_kept = np.pad(~self.is_omitted, ((0, 0), (0, 1)), constant_values=True)
        rows, columns = np.tril_indices(moments.variable_count)
        return moments._replace(
            mean=moments.mean * is_kept[:, :, None],
            comoment=moments.comoment * (is_kept[:, rows] & is_kept[:, columns])[:, :, None],
        )

    def list_labels(self, fit_index: int) -> dict[str, list[str]]:
        """Return the absent levels of each factor that has any in one fit."""
        return {
            factor.label: [factor.levels.labels[i] for i in np.flatnonzero(is_absent[fit_index])]
            for factor, is_absent in self.by_factor.items()
            if is_absent[fit_index].any()
        }


class LevelColumns:
    """Which terms of a formula belong to each level of its factors."""

    def __init__(self, formula: Formula) -> None:
        self._factors = [_describe_factor(formula, factor) for factor in formula.factors]
        self._is_categorical = np.array([term.is_categorical for term in formula.terms])

    def compute_shares(self, moments: Moments) -> dict[Factor, Floats]:
        """Return, by fit and level, a number that grows with the level's weight in the fit."""
        squares = _compute_mean_squares(moments)
        return {each.factor: squares @ each.share_weights for each in self._factors}

    def find_absent(self, moments: Moments) -> AbsentLevels:
        """Return the levels that each accumulator lacks. An empty one lacks none."""
        squares = _compute_mean_squares(moments)
        is_omitted = np.zeros((len(squares), len(self._is_categorical)), np.bool_)
        absent = AbsentLevels({}, is_omitted, np.zeros(squares.shape, np.bool_))
        for columns in self._factors:
            is_absent = absent.by_factor[columns.factor] = _find_absent(columns, squares)
            lacks_reference = is_absent[:, :1]
            is_omitted |= is_absent @ columns.has_level
            is_omitted |= lacks_reference & columns.is_contrast[is_absent.argmin(axis=1)]
            absent.is_rebased[:] |= lacks_reference & columns.dependents
        return absent

    def find_fit_gaps(self, moments: Moments) -> Mask:
        """Return whether each fit lacks each reference level, and then each categorical term."""
        return self._find_gaps(_compute_mean_squares(moments))

    def find_row_gaps(self, values: Floats) -> Mask:
        """Return `find_fit_gaps` for each row of `values` alone."""
        return self._find_gaps(_prepend_ones(values[:-1, :, 0].T ** 2))

    def find_unseen_rows(self, moments: Moments, values: Floats) -> Mask:
        """Return whether each row of `values` has a level that the only accumulator lacks."""
        is_unseen = self.find_fit_gaps(moments) & ~self.find_row_gaps(values)
        return np.asarray(is_unseen.any(axis=1))

    @property
    def gap_count(self) -> int:
        return len(self._factors) + int(self._is_categorical.sum())

    def _find_gaps(self, squares: Floats) -> Mask:
        references = [_find_absent(columns, squares)[:, :1] for columns in self._factors]
        return np.hstack([*references, squares[:, 1:][:, self._is_categorical] == 0])


def build_level_columns(formula: Formula) -> LevelColumns | None:
    """Return None if `formula` has no factor among its terms."""
    return LevelColumns(formula) if any(term.is_categorical for term in formula.terms) else None


def _find_absent(columns: _FactorColumns, squares: Floats) -> Mask:
    weights = columns.share_weights
    is_absent: Mask = squares @ weights <= _SHARE_TOLERANCE * (squares @ abs(weights))
    return is_absent & weights.any(axis=0)


def _compute_mean_squares(moments: Moments) -> Floats:
    """Return those of the constant 1 and of each term, which are NaN with no rows."""
    diagonal = np.arange(1, moments.variable_count).cumsum() - 1  # of the packed triangle
    with np.errstate(all="ignore"):
        variances = moments.comoment[:, diagonal, 0] / moments.weight[:, :1]
    return _prepend_ones(variances + moments.mean[:, :-1, 0] ** 2)


def _prepend_ones(values: Floats) -> Floats:
    return np.concatenate([np.ones((len(values), 1)), values], axis=1)


def _describe_factor(formula: Formula, factor: Factor) -> _FactorColumns:
    terms, level_count = formula.terms, len(factor.levels.values)
    indicators = [Indicator(factor, level_index) for level_index in range(level_count)]
    has_level = np.array([[each in term.factors for term in terms] for each in indicators])
    labels = np.array([term.label for term in terms])
    is_contrast = has_level & ~np.isin(labels, labels[has_level[0]])

    def find_margin(term: Term) -> int | None:
        """Return the coefficient of `term` without the factor, where 0 is the intercept."""
        rest = set(term.factors).difference(indicators)
        candidates = [set(), *(set(each.factors) for each in terms)]
        return candidates.index(rest) if rest in candidates else None

    margins = {i: find_margin(terms[i]) for i in np.flatnonzero(is_contrast.any(axis=0)).tolist()}
    dependents = np.r_[False, is_contrast.any(axis=0)]
    dependents[[margin for margin in margins.values() if margin is not None]] = True

    # Shares come from the factor's first term, which is its simplest. The squares of that term's
    # columns add up to those of its margins, less what the rows at the reference level have.
    is_first = labels == labels[has_level.any(axis=0).argmax()]
    weights = np.vstack([np.zeros(level_count), (has_level & is_first).T])
    first_margins = {margin for index, margin in margins.items() if is_first[index]}
    if first_margins and None not in first_margins:
        weights[:, 0] = -weights.sum(axis=1)
        weights[[margin or 0 for margin in first_margins], 0] = 1
    return _FactorColumns(factor, weights, has_level, is_contrast, dependents)
