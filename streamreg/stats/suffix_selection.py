"""Selects the recent rows over which a line holds, by Lepski's (1990) method.

A candidate is the model's whole window, or a suffix of its segments. The longest is chosen whose
present level agrees with that of every shorter suffix.

`segments` and `suffixes` are arrays with a `LineSums` in each row. Segment 0 is the newest, and
suffix k is the union of segments 0 to k.
"""

import math

from streamreg.core.arrays import Floats
from streamreg.core.jit import helper
from streamreg.stats.line_sums import (
    EMPTY_SUMS,
    LineSums,
    Noise,
    compute_level,
    compute_leverage,
    compute_residual_variance,
    compute_slope,
    compute_white_variance,
    estimate_noise,
    load_sums,
    merge_sums,
)

WHOLE_WINDOW, NO_ROWS = -2, -1  # in place of a suffix's index

_MIN_SUFFIX_ROW_COUNT = 16
_MIN_TESTED_ROW_COUNT = 32
_MAX_SUFFIX_FRACTION = 0.75  # A longer suffix says little about its candidate.
# A suffix of m rows among n disagrees beyond sqrt(a + b ln(n / m)) standard errors, since there
# have been n / m chances of that. These are (a, b). The first pair protects a straight line. Once
# that is rejected, the second limits the lag behind a curve.
_FIRST_CRITICAL_TERMS, _LATER_CRITICAL_TERMS = (6.25, 5.0), (1.5, 3.0)
_SLOW_MULTIPLICITY = 0.4  # scales b for slow noise, which has fewer independent chances
# Levels agree if they differ by less than this fraction of the distance to the threshold.
_NEGLIGIBLE_GAP_FRACTION = 0.002
# A step is a jump of this many times the usual difference between rows.
_MIN_STEP_RATIO = 6.0
# A step of this fraction of the distance to the threshold is never treated as noise.
_LARGE_STEP_GAP_FRACTION = 1 / 3
# A line whose t statistic exceeds this is checked for being only a step.
_MIN_STEP_T = 3.0
# In residual variances, by how much a step must fit better than a line. A suffix may have been
# selected because of a step, so there the line must fit better than the step.
_WINDOW_SHIFT_PENALTY, _SUFFIX_SHIFT_PENALTY = 1.0, -2.0
# Autocorrelation within this many standard errors of 0 does not count as slow noise.
_AUTOCORRELATION_MARGIN = 1.5


@helper
def select_suffix(
    whole: LineSums,
    segments: Floats,
    suffixes: Floats,
    max_jumps: Floats,
    inside_count: int,
    history_row_count: float,
    threshold: float,
) -> tuple[int, Noise]:
    """Return the index of a suffix, WHOLE_WINDOW, or NO_ROWS just after a step.

    Also return the noise against which the first candidate was judged.

    The first `inside_count` segments lie within the window, and one more may overlap it.
    `threshold` is a value of z. `history_row_count` includes the rows that have left the window.
    """
    step = _find_large_step(segments, suffixes, max_jumps, inside_count, threshold)
    # The window, which is the first candidate unless it has a step, takes the index `inside_count`.
    index = inside_count if step == NO_ROWS else step - 1
    first_index, first_noise = index, Noise(0.0, 0.0, 0.0)
    while index > 0:
        candidate, last = whole, len(segments) - 1
        if index < inside_count:
            candidate, last = load_sums(suffixes[index]), index
        if min(candidate.row_count, suffixes[last, 0]) < _MIN_TESTED_ROW_COUNT:
            break
        noise = _estimate_reference_noise(candidate, segments, suffixes, last)
        terms, tested_count = _LATER_CRITICAL_TERMS, candidate.row_count
        if index == first_index:
            terms, first_noise = _FIRST_CRITICAL_TERMS, noise
            tested_count = max(tested_count, history_row_count)
        if _is_consistent(candidate, noise, suffixes[: last + 1], terms, tested_count, threshold):
            break
        index -= 1
    is_whole = index == inside_count
    if inside_count and (not is_whole or whole.row_count < _MIN_TESTED_ROW_COUNT):
        penalty = _WINDOW_SHIFT_PENALTY if is_whole else _SUFFIX_SHIFT_PENALTY
        step = _find_level_shift(segments, suffixes, min(index, inside_count - 1), penalty)
        if step != NO_ROWS:
            return step - 1, first_noise
    return WHOLE_WINDOW if is_whole else index, first_noise


@helper
def is_step(segments: Floats, suffixes: Floats, max_jumps: Floats, index: int) -> bool:
    """Return whether segment `index` has a jump far larger than those of the rows after it."""
    segment, newer = load_sums(segments[index]), load_sums(suffixes[index - 1])
    squared_jump, scale = max_jumps[index] ** 2, _MIN_STEP_RATIO**2 / newer.difference_count
    if squared_jump > scale * newer.difference_yy:
        return True
    # The other predictors may hide a step among jumps of their own, which z does not have.
    excess = segment.difference_zz
    excess -= segment.difference_count * newer.difference_zz / newer.difference_count
    return bool(scale * newer.difference_zz < squared_jump < 2 * excess)


@helper
def _is_consistent(
    candidate: LineSums,
    noise: Noise,
    suffixes: Floats,
    critical_terms: tuple[float, float],
    tested_count: float,
    threshold: float,
) -> bool:
    """Return whether `candidate` has the present level of each of its `suffixes`.

    Slow noise is assumed not to average out at all, so that a cycle of any period counts as noise.
    """
    margin = 1 + _AUTOCORRELATION_MARGIN / math.sqrt(noise.row_count)
    white_variance = noise.variance * min((1 - noise.autocorrelation) * margin, 1.0)
    slow_variance = noise.variance - white_variance
    level, leverage = compute_level(candidate, 0.0), compute_leverage(candidate)
    tolerance = _NEGLIGIBLE_GAP_FRACTION * abs(threshold - level)
    for index in range(len(suffixes)):
        suffix = load_sums(suffixes[index])
        if (
            not _MIN_SUFFIX_ROW_COUNT
            <= suffix.row_count
            <= _MAX_SUFFIX_FRACTION * candidate.row_count
        ):
            continue
        excess_leverage = max(compute_leverage(suffix) - leverage, leverage / 4)
        variance = max(white_variance, compute_white_variance(suffix)) * excess_leverage
        constant, multiplicity = critical_terms
        multiplicity *= math.log(tested_count / suffix.row_count)
        squared_limit = (constant + multiplicity) * variance
        squared_limit += (constant + _SLOW_MULTIPLICITY * multiplicity) * slow_variance
        if abs(compute_level(suffix, 0.0) - level) > math.sqrt(squared_limit) + tolerance:
            return False
    return True


@helper
def _estimate_reference_noise(
    candidate: LineSums, segments: Floats, suffixes: Floats, last: int
) -> Noise:
    """Return the noise of the quieter half of `candidate`, since a bend inflates that of one half.

    If the segments are much younger than the window, return the noise of all of `candidate`.
    """
    row_count, reference = suffixes[last, 0], candidate
    if 2 * row_count >= candidate.row_count:
        split, older = last - 1, load_sums(segments[last])
        while split > 0 and suffixes[split, 0] + suffixes[split - 1, 0] > row_count:
            older = merge_sums(older, load_sums(segments[split]))
            split -= 1
        newer = load_sums(suffixes[max(split, 0)])
        for half in (older, newer):
            is_quieter = compute_residual_variance(half) < compute_residual_variance(reference)
            if is_quieter and 3 * half.row_count >= row_count:
                reference = half
    return estimate_noise(reference)


@helper
def _find_large_step(
    segments: Floats, suffixes: Floats, max_jumps: Floats, inside_count: int, threshold: float
) -> int:
    """Return the newest segment with a large, lasting step, or NO_ROWS.

    Repeated steps, such as the cleanups of a disk, would otherwise count as a cycle.
    """
    for segment in range(1, min(inside_count, len(segments) - 1)):
        newer, older = load_sums(suffixes[segment - 1]), load_sums(segments[segment + 1])
        if newer.row_count < _MIN_SUFFIX_ROW_COUNT or not is_step(
            segments, suffixes, max_jumps, segment
        ):
            continue
        shift = abs(older.mean_z - compute_level(newer, older.mean_x))
        gap = abs(threshold - compute_level(newer, segments[segment, 1]))
        if (
            min(shift, max_jumps[segment] * _MIN_STEP_RATIO) > _LARGE_STEP_GAP_FRACTION * gap
            and shift**2 > _MIN_STEP_RATIO**2 * compute_residual_variance(newer)
            and shift > max_jumps[segment] / 2
        ):
            return segment
    return NO_ROWS


@helper
def _find_level_shift(segments: Floats, suffixes: Floats, last: int, penalty: float) -> int:
    """Return the segment at which a shift of level explains suffix `last` better than its line.

    `penalty` is added to the shift's SSE, in residual variances. Return NO_ROWS if there is no such
    segment, or if the line is flat.
    """
    sums, best_segment, best_gain = load_sums(suffixes[last]), NO_ROWS, 0.0
    slope, variance = compute_slope(sums), compute_residual_variance(sums)
    if last == 0 or not slope * sums.xz > _MIN_STEP_T**2 * variance:
        return NO_ROWS
    older = EMPTY_SUMS
    for index in range(last, -1, -1):
        # Neither model is charged for the variation within the segment of the shift.
        segment = load_sums(segments[index])
        line_sse = variance * (sums.row_count - 2)
        line_sse -= segment.zz + slope * (slope * segment.xx - 2 * segment.xz)
        gain = line_sse - older.zz - (load_sums(suffixes[index - 1]).zz if index else 0.0)
        if gain - penalty * variance > best_gain:
            best_segment, best_gain = index, gain - penalty * variance
        older = merge_sums(older, segment)
    return best_segment
