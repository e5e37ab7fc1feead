"""Lag columns of rows that a model does not learn, and that leave its history as it is."""

import copy
from collections.abc import Sequence

import numpy as np

from streamreg.core import tables
from streamreg.core.timestamps import NO_TIME
from streamreg.formula.expressions import ExpressionInputs, Lag
from streamreg.stats.moments import NO_SERIES_INDEX
lazy from streamreg.pipeline.lag_history import LagHistory


def create_history(lags: Sequence[Lag]) -> LagHistory:
    """Return the empty history of one series."""
    history = LagHistory(lags)
    history.ensure_capacity(1)
    return history


def copy_history(history: LagHistory) -> LagHistory:
    duplicate = copy.copy(history)
    duplicate.series_state = tables.take_rows(history.series_state, np.zeros(1, np.int64))
    return duplicate


def add_following_lags(history: LagHistory, inputs: ExpressionInputs) -> ExpressionInputs:
    """Return `inputs` with the lags that its rows would have as the next ones after `history`."""
    return copy_history(history).add_lags(inputs, np.zeros(inputs.row_count, np.int64))


def add_own_lags(lags: Sequence[Lag], inputs: ExpressionInputs) -> ExpressionInputs:
    """Return `inputs` with the lags of a series of these rows alone, in time order if known."""
    row_count, fields, times_ns = inputs
    if not lags or times_ns is None:
        return add_following_lags(create_history(lags), inputs) if lags else inputs
    order = times_ns.argsort(kind="stable")
    ordered_fields = {name: column[order] for name, column in fields.items()}
    ordered = create_history(lags).add_lags(
        ExpressionInputs(row_count, ordered_fields, times_ns[order]),
        np.where(times_ns[order] == NO_TIME, NO_SERIES_INDEX, 0),
    )
    ranks = order.argsort()
    return inputs._replace(fields={name: column[ranks] for name, column in ordered.fields.items()})
