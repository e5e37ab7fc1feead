"""The posterior distribution of the noise's spectrum, given the segments' mean residuals.

Their cosine transform has nearly independent terms, whose variances are the spectrum. Term k makes
k half-cycles in the window, so each model describes noise relative to the window's length.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.stats.segments import MAX_SEGMENT_COUNT

_FREQUENCY_SQUARED = np.maximum(np.arange(MAX_SEGMENT_COUNT), 1.0) ** 2
# Each model's prior weight and spectrum, chosen by simulation. The first must be flat.
_MODELS = (
    (1.0, np.ones(MAX_SEGMENT_COUNT)),  # memory shorter than a segment
    (0.62, 1 + 1.65 / (1.4 + _FREQUENCY_SQUARED)),  # weak drift under white noise
    (0.016, 1 / _FREQUENCY_SQUARED),  # a random walk
    (0.1, 1 + (43 / (1 + _FREQUENCY_SQUARED)) ** 2),  # smooth drift under white noise
    (0.012, 1 + (450 / (4.5 + _FREQUENCY_SQUARED)) ** 2.5),  # part of a cycle
)
MODEL_COUNT = len(_MODELS)
# Whether the model's slowest noise dominates, so that it can be mistaken for a trend.
IS_PERSISTENT = np.arange(MODEL_COUNT) >= 2
PRIOR_WEIGHTS = np.array([prior for prior, _ in _MODELS])
SPECTRA = np.array([spectrum for _, spectrum in _MODELS])
_PRECISIONS = 1 / SPECTRA
# Entry (model, k) is log(prior) - log(determinant) / 2 for terms 1 to k.
_LOG_CONSTANTS = (
    np.log(PRIOR_WEIGHTS[:, None]) - (np.log(SPECTRA).cumsum(axis=1) - np.log(SPECTRA[:, :1])) / 2
)
# A term of which the fit absorbs less than this fraction counts as pure noise.
_MIN_LEVERAGE = 0.05
_MAX_ABSORBED_COUNT = (MAX_SEGMENT_COUNT - 1) // 3
# Keeps the likelihood finite where the segments' mean residuals are all 0.
_MIN_SUM_OF_SQUARES = 1e-24


def _build_cosine_tables() -> Floats:
    """Return the orthonormal DCT-II of each length, indexed by (length, segment, term)."""
    tables = np.zeros((MAX_SEGMENT_COUNT + 1, MAX_SEGMENT_COUNT, MAX_SEGMENT_COUNT))
    for count in range(1, MAX_SEGMENT_COUNT + 1):
        table = np.cos(np.outer(np.arange(count) + 0.5, np.arange(count)) * np.pi / count)
        tables[count, :count, :count] = table / np.linalg.norm(table, axis=0)
    return tables


_COSINE_TABLES = _build_cosine_tables()


class NoiseSpectrum(NamedTuple):
    """Scratch space for one window. `scale` times SPECTRA is each model's fitted spectrum."""

    cosine_tables: Floats
    scale: Floats  # (models,)
    terms: Floats  # (coordinates, terms): the cosine transform of the segments' means
    directions: Floats  # (directions, terms): what the fit absorbs, and then the residual
    gram: Floats  # (directions, directions)


def allocate_spectrum(variable_count: int) -> NoiseSpectrum:
    return NoiseSpectrum(
        cosine_tables=_COSINE_TABLES,
        scale=np.empty(MODEL_COUNT),
        terms=np.empty((variable_count + 1, MAX_SEGMENT_COUNT)),
        directions=np.empty((_MAX_ABSORBED_COUNT + 1, MAX_SEGMENT_COUNT)),
        gram=np.empty((_MAX_ABSORBED_COUNT + 1, _MAX_ABSORBED_COUNT + 1)),
    )


@helper
def _transform_cosine(table: Floats, values: Floats, count: int, terms: Floats) -> None:
    """Store the DCT-II of the first `count` `values` in `terms`. `table` is of that length."""
    for k in range(MAX_SEGMENT_COUNT):
        terms[k] = 0.0
    for b in range(count):
        value = values[b]
        for k in range(MAX_SEGMENT_COUNT):
            terms[k] += value * table[b, k]


@helper
def fit_spectrum(
    means: Floats, count: int, weight_share: float, spectrum: NoiseSpectrum, probability: Floats
) -> int:
    """Fill `probability` and `spectrum.scale`, and return the latter's degrees of freedom.

    `means` is that of a `SegmentBasis`, whose `count` segments hold `weight_share` of the weight.
    The likelihood is restricted (REML) to the directions that the fit has not absorbed.
    """
    terms, directions, gram = spectrum.terms, spectrum.directions, spectrum.gram
    for i in range(1, len(terms)):
        _transform_cosine(spectrum.cosine_tables[count], means[i], count, terms[i])
    last = _find_absorbed_directions(terms, count, weight_share, directions)
    for k in range(count):
        directions[last, k] = terms[len(terms) - 1, k]
    df, max_log_posterior = count - 1 - last, -math.inf
    for model in range(MODEL_COUNT):
        determinant = 1.0
        for i in range(last + 1):
            for j in range(i + 1):
                total = 0.0
                for k in range(1, count):
                    total += _PRECISIONS[model, k] * directions[i, k] * directions[j, k]
                for k in range(j):
                    total -= gram[i, k] * gram[j, k] / gram[k, k]
                gram[i, j] = total
            determinant *= gram[i, i] if i < last else 1.0
        sum_of_squares = max(gram[last, last], _MIN_SUM_OF_SQUARES)
        spectrum.scale[model] = sum_of_squares / df
        probability[model] = (
            _LOG_CONSTANTS[model, count - 1]
            - (math.log(determinant) + df * math.log(sum_of_squares)) / 2
        )
        max_log_posterior = max(max_log_posterior, probability[model])
    total = 0.0
    for model in range(MODEL_COUNT):
        probability[model] = math.exp(probability[model] - max_log_posterior)
        total += probability[model]
    for model in range(MODEL_COUNT):
        probability[model] /= total
    return df


@helper
def fill_between_variances(
    spectrum: NoiseSpectrum, influence: Floats, count: int, variances: Floats
) -> None:
    """Store each fitted model's variance of the segments' mean residuals times `influence`."""
    terms = spectrum.terms[0]
    _transform_cosine(spectrum.cosine_tables[count], influence, count, terms)
    for model in range(MODEL_COUNT):
        total = 0.0
        for k in range(count):
            total += SPECTRA[model, k] * terms[k] * terms[k]
        variances[model] = spectrum.scale[model] * total


@helper
def _find_absorbed_directions(
    terms: Floats, count: int, weight_share: float, directions: Floats
) -> int:
    """Store the main directions of the predictors' `terms`, which are overwritten; count them.

    This is a pivoted Cholesky factorization of the hat matrix, so it does not depend on how the
    predictors are ordered or scaled. Two thirds of the terms are left for the noise.
    """
    predictor_count = len(terms) - 2
    direction_count = 0
    while direction_count < min(predictor_count, (count - 1) // 3):
        pivot, pivot_term = 0.0, 0
        for k in range(1, count):
            total = 0.0
            for i in range(1, predictor_count + 1):
                total += terms[i, k] * terms[i, k]
            if total > pivot:
                pivot, pivot_term = total, k
        if pivot * weight_share / count < _MIN_LEVERAGE:
            break
        for k in range(count):
            total = 0.0
            for i in range(1, predictor_count + 1):
                total += terms[i, pivot_term] * terms[i, k]
            directions[direction_count, k] = total / pivot
        for i in range(1, predictor_count + 1):
            multiplier = terms[i, pivot_term]
            for k in range(count):
                terms[i, k] -= multiplier * directions[direction_count, k]
        direction_count += 1
    return direction_count
