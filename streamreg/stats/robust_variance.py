"""The variance of a least squares contrast under each noise model, from a window's segments.

It is the cluster-robust variance plus the excess that the model's spectrum implies for correlation
between segments. The degrees of freedom are Satterthwaite's.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.core.jit import helper, kernel
from streamreg.stats.cluster_variance import (
    SegmentScores,
    allocate_scores,
    estimate_cluster_variance,
    fill_scores,
)
from streamreg.stats.least_squares import factorise_ldl
from streamreg.stats.moments import Moments
from streamreg.stats.noise_spectrum import (
    MODEL_COUNT,
    SPECTRA,
    NoiseSpectrum,
    allocate_spectrum,
    fill_between_variances,
    fit_spectrum,
)
from streamreg.stats.segment_basis import (
    SegmentBasis,
    allocate_basis,
    transform_contrast,
    transform_segments,
)
from streamreg.stats.segments import Segments
from streamreg.stats.t_mixture import TMixture
from streamreg.stats.uncovered_rows import (
    MIN_HIDDEN_Z_SCORES,
    compute_variance_gains,
    estimate_hidden_variance,
)

_MIN_SEGMENT_COUNT = 4
_MIN_RESIDUAL_DF = 6
# Segments that cover under half of the window's weight must have this many rows.
_MIN_PARTIAL_ROW_COUNT = 900


class _Scratch(NamedTuple):
    basis: SegmentBasis
    spectrum: NoiseSpectrum
    scores: SegmentScores


def estimate_error_distributions(
    moments: Moments,
    segments: Segments,
    has_intercept: bool,
    values: Floats,
    contrasts: Floats,
) -> TMixture:
    """Return the distribution of each contrast's error. The arguments are `estimate_robust`'s."""
    variable_count = moments.variable_count
    errors = TMixture(
        np.empty((len(values), MODEL_COUNT)),
        np.empty((*values.shape, MODEL_COUNT)),
        np.empty((*values.shape, MODEL_COUNT)),
    )
    scratch = _Scratch(
        allocate_basis(variable_count), allocate_spectrum(variable_count), allocate_scores()
    )
    _fill_error_distributions(moments, segments, has_intercept, values, contrasts, errors, scratch)
    return errors


@kernel
def _fill_error_distributions(
    moments: Moments,
    segments: Segments,
    has_intercept: bool,
    values: Floats,
    contrasts: Floats,
    errors: TMixture,
    scratch: _Scratch,
) -> None:
    basis, spectrum, scores = scratch
    response = len(basis.ldl) - 1
    for window in range(len(values)):
        factorise_ldl(moments, window, has_intercept, basis.ldl)
        sse, nobs, rank = basis.ldl[response, response, 0], moments.nobs[window], 1 * has_intercept
        for j in range(response):
            rank += basis.ldl[j, j, 0] != 0
        weight, centroid = moments.weight[window, 0], moments.mean[window]
        count = transform_segments(segments, window, weight, centroid, has_intercept, basis)
        covered_weight, row_count = (
            _sum_first(basis.weight_share, count),
            _sum_first(basis.row_count, count),
        )
        is_perfect_fit = sse == 0 and nobs > rank
        is_estimable = (
            sse > 0
            and count >= _MIN_SEGMENT_COUNT
            and row_count >= rank + _MIN_RESIDUAL_DF
            and (covered_weight >= 0.5 or row_count >= _MIN_PARTIAL_ROW_COUNT)
        )
        probability, max_df = errors.probability[window], 1.0
        hidden_variance = hidden_z_score = 0.0
        for model in range(MODEL_COUNT):
            probability[model] = 1.0 * (model == 0) if is_perfect_fit else np.nan
        if is_estimable:
            spectrum_df = fit_spectrum(basis.mean, count, covered_weight, spectrum, probability)
            max_df = float(min(spectrum_df, nobs - rank))
            if row_count < nobs:
                hidden_variance, hidden_z_score = estimate_hidden_variance(
                    basis, count, covered_weight, spectrum.scale, probability
                )

        for index in range(len(contrasts)):
            scale, df = errors.scale[window, index], errors.df[window, index]
            length = np.nan
            if (is_estimable or is_perfect_fit) and not math.isnan(values[window, index]):
                length = transform_contrast(
                    contrasts[index], weight, centroid, has_intercept, basis
                )
            if is_perfect_fit or not length > 0:
                for model in range(MODEL_COUNT):
                    scale[model], df[model] = (0.0, max_df) if length >= 0 else (np.nan, np.nan)
                continue
            fill_scores(basis, count, scores)
            fill_between_variances(spectrum, scores.influence, count, scale)
            flat_variance = scale[0]
            cluster_variance, cluster_df = estimate_cluster_variance(
                basis, count, scores, nobs / (nobs - rank), flat_variance
            )
            gain, slow_gain, hidden_gain = compute_variance_gains(scores, count, covered_weight)
            for model in range(MODEL_COUNT):
                variance = gain * (cluster_variance + max(scale[model] - flat_variance, 0.0))
                variance += slow_gain * spectrum.scale[model] * SPECTRA[model, 0]
                if hidden_z_score > MIN_HIDDEN_Z_SCORES[model]:
                    variance += hidden_gain * hidden_variance
                share = gain * cluster_variance / variance
                inverse_df = share * share / cluster_df + (1 - share) * (1 - share) / count
                scale[model] = length * math.sqrt(sse * variance)
                df[model] = min(1 / inverse_df, max_df)


@helper
def _sum_first(values: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total
