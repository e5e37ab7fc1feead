"""The cluster-robust variance of a contrast, with a window's segments as the clusters.

It allows for unequal variance, and for correlation within a segment. Variances are relative to the
SSE, for a contrast of length 1 in the `SegmentBasis`.
"""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.stats.segment_basis import SegmentBasis
from streamreg.stats.segments import MAX_SEGMENT_COUNT

_MIN_DF = 4.0
_MAX_BOUNDARY_CORRECTION = 0.2
# Below this, what the fit leaves of a segment's leverage is rounding error.
_MIN_REMAINING_FRACTION = 1e-8


class SegmentScores(NamedTuple):
    """Scratch space for one contrast a. With G a segment's cross products, u = G a."""

    score: Floats  # the residual's coordinate of u
    leverage: Floats  # a'u
    absorbed: Floats  # u'u: the fit takes this much from the score's expected square, a'u
    influence: Floats  # the contrast's derivative by the segment's mean response


def allocate_scores() -> SegmentScores:
    return SegmentScores(*np.empty((4, MAX_SEGMENT_COUNT)))


@helper
def fill_scores(basis: SegmentBasis, count: int, scores: SegmentScores) -> None:
    """Fill `scores` for `basis.contrast`."""
    direction, (product, leverage, absorbed, influence) = basis.contrast, scores
    residual = len(direction) - 1
    for b in range(count):
        leverage[b] = absorbed[b] = influence[b] = 0.0
    for i in range(residual + 1):
        for b in range(count):
            product[b] = 0.0
        for j in range(residual):
            for b in range(count if direction[j, 0] != 0 else 0):
                product[b] += basis.gram[i, j, b] * direction[j, 0]
        for b in range(count if i < residual else 0):
            leverage[b] += direction[i, 0] * product[b]
            absorbed[b] += product[b] * product[b]
            influence[b] += direction[i, 0] * basis.mean[i, b] * basis.weight_share[b]


@helper
def estimate_cluster_variance(
    basis: SegmentBasis,
    count: int,
    scores: SegmentScores,
    df_correction: float,
    flat_variance: float,
) -> tuple[float, float]:
    """Return the variance and its degrees of freedom.

    `df_correction` is n / (n - rank). `flat_variance` is the variance that the segments' mean
    residuals imply if they are independent and equally variable.
    """
    variance = independent_variance = sum_of_squares = between_score = total_influence = 0.0
    covered_weight = row_count = total_leverage = squared_leverage = within_leverage = 0.0
    for b in range(count):
        leverage, influence = scores.leverage[b], scores.influence[b]
        expected = leverage * basis.weight_share[b] / basis.row_count[b] * df_correction
        remaining = leverage - scores.absorbed[b]
        if remaining > _MIN_REMAINING_FRACTION * max(leverage, _MIN_REMAINING_FRACTION):
            variance += scores.score[b] * scores.score[b] * leverage / remaining
        else:
            variance += expected
        independent_variance += expected
        sum_of_squares += expected * expected
        between_score += influence * basis.mean[len(basis.mean) - 1, b]
        total_influence += influence
        covered_weight += basis.weight_share[b]
        row_count += basis.row_count[b]
        total_leverage += leverage
        squared_leverage += leverage * leverage
        within_leverage += leverage - influence * influence / basis.weight_share[b]
    if not sum_of_squares > 0:
        return 0.0, _MIN_DF

    # Correlation within segments implies some across their boundaries. The noise's spectrum
    # accounts for that only in the part of the influence that varies between segments.
    exposed_leverage = within_leverage + total_influence * total_influence / covered_weight
    memory = max(variance / independent_variance - 1, 0.0) * count / row_count
    variance *= 1 + min(memory * exposed_leverage / total_leverage, _MAX_BOUNDARY_CORRECTION)
    # A cycle whose period is a segment's length adds the same bias to every score.
    variance = max(variance, covered_weight * between_score * between_score)
    # Periodic residuals can cancel exactly in every segment.
    variance = max(variance, independent_variance * count / row_count / 4)

    # Where a few segments dominate, all segments' residuals add evidence, but may only raise the
    # variance. Decay is no reason to doubt them, so they can restore the df that it takes.
    df = independent_variance * independent_variance / sum_of_squares - 1
    pooled_variance = max(independent_variance, flat_variance)
    pooled_df = max(total_leverage * total_leverage / squared_leverage - 1, df, _MIN_DF)
    variance += (1 - df / pooled_df) * max(pooled_variance - variance, 0.0)
    df = max(df, _MIN_DF)
    return variance, df + (pooled_df - df) * min(pooled_variance / variance, 1.0)
