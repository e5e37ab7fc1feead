"""Robust inference in plain NumPy from raw rows, and the product's result for the same rows."""

import numpy as np
from scipy import fft, linalg, special, stats

from streamreg.stats import noise_spectrum
from streamreg.stats.inference import compute_fit_statistics
from streamreg.stats.moments import Moments, allocate_moments, merge_moments
from streamreg.stats.robust import RobustEstimates, estimate_robust
from streamreg.stats.segments import Segments, allocate_segments


def build_moments(rows: np.ndarray, weights: np.ndarray) -> Moments:
    """Merge one accumulator per row, which needs no kernel for each number of variables."""
    source = allocate_moments(*rows.shape)
    source.nobs[:], source.weight[:, 0], source.mean[:, :, 0] = 1, weights, rows
    source.min_max[:] = rows[:, :, None]
    moments = allocate_moments(1, rows.shape[1])
    merge_moments(moments, np.zeros(len(rows), np.int64), source)
    return moments


def build_segments(rows: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> Segments:
    """Return one window whose segment i is `rows[bounds[i]:bounds[i + 1]]`, factorized by QR."""
    variable_count = rows.shape[1]
    segments = allocate_segments(1, variable_count)
    segments.count[0], segments.origin[0] = len(bounds) - 1, rows[0]
    for position in range(len(bounds) - 1):
        selection = slice(bounds[position], bounds[position + 1])
        values, weight = rows[selection] - rows[0], weights[selection]
        segments.row_count[0, position], segments.weight[0, position] = len(values), weight.sum()
        if weight.any():
            segments.mean[0, position] = mean = weight @ values / weight.sum()
            remainder = np.sqrt(weight)[:, None] * (values - mean)
            factors = np.zeros((variable_count, variable_count))
            for j in range(variable_count):  # modified Gram-Schmidt
                if pivot := remainder[:, j] @ remainder[:, j]:
                    factors[j:, j] = remainder[:, j] @ remainder[:, j:] / pivot
                    remainder[:, j + 1 :] -= np.outer(remainder[:, j], factors[j + 1 :, j])
                    factors[j, j] = pivot
            segments.factors[0, position] = factors[np.tril_indices(variable_count)]
    return segments


def estimate_coefficients(
    rows: np.ndarray,
    bounds: np.ndarray,
    has_intercept: bool = True,
    weights: np.ndarray | None = None,
) -> RobustEstimates:
    """Return the product's robust estimates. The response is the last column of `rows`."""
    weights = np.ones(len(rows)) if weights is None else weights
    variable_count = rows.shape[1]
    moments = build_moments(rows[weights > 0], weights[weights > 0])
    contrasts = np.eye(variable_count)[0 if has_intercept else 1 :, :, None] * [1.0, 0.0]
    coefficients = compute_fit_statistics(moments, has_intercept).coefficients.value
    segments = build_segments(rows, weights, bounds)
    return estimate_robust(moments, segments, has_intercept, coefficients, contrasts)


def compute_expected_p_values(
    rows: np.ndarray, bounds: np.ndarray, has_intercept: bool, weights: np.ndarray
) -> np.ndarray:
    """Return each coefficient's two-sided p-value, by the formulas of docs/statistics.md."""
    predictors, response = rows[:, :-1], rows[:, -1]
    design = np.column_stack([np.ones(len(rows)), predictors]) if has_intercept else predictors
    inverse = np.linalg.inv(design.T @ (weights[:, None] * design))
    influences = inverse @ design.T * weights
    residuals = response - design @ (influences @ response)
    count = len(bounds) - 1
    membership = np.repeat(np.eye(count), np.diff(bounds), axis=1)
    averaging = membership * weights / (membership @ weights)[:, None]
    cosines = fft.dct(np.eye(count), norm="ortho", axis=0)

    design_terms = cosines[1:] @ averaging @ design
    hat = design_terms @ inverse @ design_terms.T * weights.sum() / count
    absorbed = np.zeros((0, count - 1))
    while len(absorbed) < (count - 1) // 3 and hat.diagonal().max() >= 0.05:
        pivot = hat.diagonal().argmax()
        absorbed = np.vstack([absorbed, hat[pivot]])
        hat = hat - np.outer(hat[pivot], hat[pivot]) / hat[pivot, pivot]
    null_space = linalg.null_space(absorbed) if len(absorbed) else np.eye(count - 1)
    terms, spectrum_df = null_space.T @ cosines[1:] @ averaging @ residuals, null_space.shape[1]
    spectra = noise_spectrum.SPECTRA[:, :count]
    covariances = null_space.T @ (spectra[:, 1:, None] * null_space)
    scales = np.linalg.solve(covariances, terms) @ terms / spectrum_df
    log_likelihoods = -(np.linalg.slogdet(covariances)[1] + spectrum_df * np.log(scales)) / 2
    probabilities = special.softmax(log_likelihoods + np.log(noise_spectrum.PRIOR_WEIGHTS))

    residual_df = len(rows) - design.shape[1]
    mse = weights @ residuals**2 / weights.sum() * len(rows) / residual_df
    p_values = []
    for influence in influences:
        leverages = membership @ (influence**2 / weights)
        products = (membership * influence) @ design
        remaining = 1 - np.einsum("bi,ij,bj->b", products, inverse, products) / leverages
        segment_influences = membership @ influence
        cluster_variance = ((membership @ (influence * residuals)) ** 2 / remaining).sum()
        expected = mse * leverages * (membership @ weights) / np.diff(bounds)
        mean_influences = averaging @ (influence / weights) - influence.sum() / weights.sum()
        between_share = membership @ weights @ mean_influences**2 / leverages.sum()
        memory = max(cluster_variance / expected.sum() - 1, 0) * count / len(rows)
        cluster_variance *= 1 + min(memory * (1 - between_share), 0.2)
        cluster_variance = max(cluster_variance, (segment_influences @ averaging @ residuals) ** 2)
        cluster_variance = max(cluster_variance, expected.sum() * count / len(rows) / 4)
        cluster_df = expected.sum() ** 2 / (expected @ expected) - 1
        between = scales * (spectra @ (cosines @ segment_influences) ** 2)
        pooled_variance = max(expected.sum(), between[0])
        pooled_df = max(leverages.sum() ** 2 / (leverages @ leverages) - 1, cluster_df, 4)
        blend = pooled_variance + cluster_df / pooled_df * (cluster_variance - pooled_variance)
        cluster_variance = max(cluster_variance, blend)
        cluster_df = np.interp(
            pooled_variance / cluster_variance, [0, 1], [max(cluster_df, 4), pooled_df]
        )
        excess = np.maximum(between - between[0], 0)
        variance = cluster_variance + excess
        df = variance**2 / (cluster_variance**2 / cluster_df + excess**2 / count)
        statistics = abs(influence @ response) / np.sqrt(variance)
        tails = stats.t.sf(statistics, np.minimum(df, min(spectrum_df, residual_df)))
        p_values.append(2 * probabilities @ tails)
    return np.array(p_values)
