"""Scores rows against a window that is one accumulator: cumulative, unordered or with decay.

The kernel repeats the window's update on a copy of each series' moments. The operations are the
same, so the copy equals the window at the start of the next batch, bit for bit.
"""

from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from streamreg.core import double_double as dd
from streamreg.core import tables
from streamreg.core.arrays import Floats, Ints
from streamreg.core.jit import helper, kernel
from streamreg.pipeline.scoring.job import ScoringJob, record_score
from streamreg.pipeline.scoring.row_tags import OUTLIER
from streamreg.stats.moments import (
    NO_SERIES_INDEX,
    Moments,
    add_point,
    make_unroll_hint,
    to_unsigned,
)
from streamreg.stats.scores import adjust_score_for_decay, compute_score
from streamreg.windows.cumulative import CumulativeWindow
from streamreg.windows.exponential import ExponentialWindow, compute_decay_weights
from streamreg.windows.unordered import UnorderedWindow

_MIN_FACTOR = 2.0**-400  # as in `compute_decay_weights`


class _Decay(NamedTuple):
    squared_weight_moments: Moments
    pending_factors: Floats  # by accumulator: of the rejected rows since it was last rescaled
    weights: Floats  # by row
    rescale_factors: Floats  # by row


class AccumulatorScorer(NamedTuple):
    """Reads `window`, and has no state of its own."""

    window: CumulativeWindow | ExponentialWindow | UnorderedWindow

    def score_rows(self, job: ScoringJob, series_indices: Ints) -> None:
        """Run `job`, whose series are all among the distinct `series_indices`."""
        window, decay = self.window, None
        if isinstance(window, UnorderedWindow):
            moments = tables.take_rows(window.series_state.moments, series_indices)
        else:
            moments = window.get_moments(series_indices)
        positions = np.empty(series_indices.max() + 1, np.int64)
        positions[series_indices] = np.arange(len(series_indices))
        if isinstance(window, ExponentialWindow):
            decay = _compute_decay(window, job, series_indices, positions)
        _score_rows(job, moments, positions, decay, make_unroll_hint(moments.variable_count))


def _compute_decay(
    window: ExponentialWindow, job: ScoringJob, series_indices: Ints, positions: Ints
) -> _Decay:
    state, rows = window.series_state, job.rows
    is_ignored = (rows.series_indices == NO_SERIES_INDEX) | (job.tags & OUTLIER != 0)
    weights, rescale_factors = np.ones((2, len(is_ignored)))
    compute_decay_weights(
        state.is_started[series_indices],
        state.stream_time_ns[series_indices],
        window.half_life_ns,
        np.where(is_ignored, NO_SERIES_INDEX, positions[rows.series_indices]),
        rows.event_times_ns,
        rows.stream_times_ns,
        weights,
        rescale_factors,
    )
    squared_weight_moments = tables.take_rows(state.decay.squared_weight_moments, series_indices)
    return _Decay(squared_weight_moments, np.ones(len(series_indices)), weights, rescale_factors)


@kernel
def _score_rows(
    job: ScoringJob,
    moments: Moments,
    positions: Ints,
    decay: _Decay | None,
    unroll_hint: Sized,
) -> None:
    """`positions` has, by series index, the index of its accumulator."""
    rows, scratch, variable_count = job.rows, job.scratch, len(unroll_hint)
    point, deviation = scratch.point, scratch.vector
    for signed_row in range(len(rows.series_indices)):
        row = to_unsigned(signed_row)
        if rows.series_indices[row] == NO_SERIES_INDEX:
            continue
        index, weight = to_unsigned(positions[to_unsigned(rows.series_indices[row])]), 1.0
        dd.load_row(point, rows.values, row, variable_count)
        score = compute_score(moments, index, job.has_intercept, scratch, variable_count)
        if decay is not None:
            squared = decay.squared_weight_moments
            score = adjust_score_for_decay(
                score, moments, squared, index, job.has_intercept, scratch, variable_count
            )
            decay.pending_factors[index] *= decay.rescale_factors[row]
        if not record_score(job, row, score, moments, index):
            continue
        if decay is not None:
            weight, factor = decay.weights[row], max(decay.pending_factors[index], _MIN_FACTOR)
            if factor != 1:
                _rescale_weights(moments, index, factor)
                _rescale_weights(squared, index, factor**2)
                decay.pending_factors[index] = 1.0
            add_point(squared, index, point, weight**2, deviation, variable_count)
        add_point(moments, index, point, weight, deviation, variable_count)


@helper
def _rescale_weights(moments: Moments, index: int, factor: float) -> None:
    dd.scale_array(moments.weight[index], factor)
    dd.scale_array(moments.comoment[index], factor)
