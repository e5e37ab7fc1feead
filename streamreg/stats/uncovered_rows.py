"""Extends a variance to the rows that are in a window's total but in none of its segments.

Such rows were learned by a release without segments, or have decayed to a negligible weight.
"""

import math

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.stats.cluster_variance import SegmentScores
from streamreg.stats.noise_spectrum import IS_PERSISTENT, MODEL_COUNT, SPECTRA
from streamreg.stats.segment_basis import SegmentBasis

# The evidence of hidden noise that each model requires: less where it implies slow noise itself.
MIN_HIDDEN_Z_SCORES = np.where(IS_PERSISTENT, 1.5, 2.5)
# The fit has absorbed the slowest term of hidden noise, which is about this times the rest.
_ABSORBED_NOISE_RATIO = 2.0
_MIN_UNCOVERED_WEIGHT = 1e-12


@helper
def compute_variance_gains(
    scores: SegmentScores, count: int, covered_weight: float
) -> tuple[float, float, float]:
    """Return the factors by which three quantities enter the variance of the whole window.

    They are the segments' own variance, the spectrum at frequency 0, and the hidden variance. The
    part of the other rows' influence that varies as it does within the segments has the same
    variance per leverage. The rest of it is slow, and is exposed to slow noise.
    """
    if covered_weight > 1 - _MIN_UNCOVERED_WEIGHT:
        return 1.0, 0.0, 0.0
    covered_leverage = influence = 0.0
    for b in range(count):
        covered_leverage += scores.leverage[b]
        influence += scores.influence[b]
    other_leverage = max(1 - covered_leverage, 0.0)
    fast_share = (covered_leverage - influence * influence / covered_weight) / covered_weight
    slow_share = 1 - min(max(fast_share, 0.0), 1.0)
    return (
        1 + other_leverage * (1 - slow_share) / covered_leverage if slow_share < 1 else 1.0,
        other_leverage * slow_share * covered_weight / count,
        other_leverage * slow_share * slow_share * (1 - covered_weight) * _ABSORBED_NOISE_RATIO,
    )


@helper
def estimate_hidden_variance(
    basis: SegmentBasis, count: int, covered_weight: float, scale: Floats, probability: Floats
) -> tuple[float, float]:
    """Return the fraction of the MSE that is too slow to vary within the segments, and its z-score.

    Such noise offsets the segments' residuals, or leaves them less variance than the window's.
    `scale` and `probability` are the results of `fit_spectrum`.
    """
    residual = len(basis.mean) - 1
    offset = mean_square = mean_square_variance = log_offset_variance = 0.0
    for b in range(count):
        offset += basis.weight_share[b] * basis.mean[residual, b] / covered_weight
        mean_square += basis.gram[residual, residual, b] / covered_weight
    for b in range(count):
        deviation = basis.gram[residual, residual, b] / mean_square - basis.weight_share[b]
        mean_square_variance += deviation * deviation / (covered_weight * covered_weight)
    for model in range(MODEL_COUNT):
        log_offset_variance += probability[model] * math.log(
            scale[model] * SPECTRA[model, 0] / count
        )
    missing_variance = 1 - (mean_square - offset * offset)
    z_score = max(
        abs(offset) / math.exp(log_offset_variance / 2),
        missing_variance / math.sqrt(mean_square_variance),
    )
    return max(offset * offset, missing_variance), z_score
