"""Generalised least squares under AR(1) noise, from moments and lag-1 differences."""

from streamreg.core import double_double as dd
from streamreg.core.jit import helper
from streamreg.stats.moments import Moments
from streamreg.stats.packed_triangles import get_packed_index
from streamreg.stats.serial_moments import SerialMoments


@helper
def store_whitened_moments(
    level: SerialMoments, index: int, rho: float, target: Moments, target_index: int
) -> None:
    """Store the moments whose least squares fit is the series' GLS fit under AR(1) noise.

    With u = 1 - rho, g = u n + 2 rho, and a and b the first and last point minus the mean:

        weight    = u g
        mean     += shift, where shift = rho (a + b) / g
        comoment  = u^2 comoment + rho differences + rho u (a a' + b b' - shift (a + b)')
    """
    source, u = level.moments, dd.two_sum(1.0, -rho)
    g = dd.add(dd.multiply(u, (float(source.nobs[index]), 0.0)), (2 * rho, 0.0))
    rho_u, end_weight = dd.multiply((rho, 0.0), u), dd.divide((rho, 0.0), g)
    target.nobs[target_index] = source.nobs[index]
    dd.store(target.weight[target_index], dd.multiply(u, g))
    for i in range(source.mean.shape[1]):
        a_i, b_i = _compute_end_deviations(level, index, i)
        shift = dd.multiply(end_weight, dd.add(a_i, b_i))
        dd.store(target.mean[target_index, i], dd.add(dd.load(source.mean[index, i]), shift))
        for j in range(i + 1):
            a_j, b_j = _compute_end_deviations(level, index, j)
            end_term = dd.add(dd.multiply(a_i, a_j), dd.multiply(b_i, b_j))
            end_term = dd.subtract(end_term, dd.multiply(shift, dd.add(a_j, b_j)))
            level_term = dd.multiply(
                dd.multiply(u, u), dd.load(source.comoment[index, get_packed_index(i, j)])
            )
            difference_term = dd.multiply(
                (rho, 0.0), dd.load(level.differences[index, get_packed_index(i, j)])
            )
            product = dd.add(dd.add(level_term, difference_term), dd.multiply(rho_u, end_term))
            dd.store(target.comoment[target_index, get_packed_index(i, j)], product)


@helper
def _compute_end_deviations(
    level: SerialMoments, index: int, variable: int
) -> tuple[dd.DoubleDouble, dd.DoubleDouble]:
    """Return the deviations of the first and the last point from the mean."""
    mean = dd.load(level.moments.mean[index, variable])
    first, last = dd.load(level.first[index, variable]), dd.load(level.last[index, variable])
    return dd.subtract(first, mean), dd.subtract(last, mean)
