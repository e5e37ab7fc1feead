"""Columns of the accumulators that several components share.

Part of the format: variables are the predictors followed by the response; a trailing dimension
of 2 is a double-double (high, low), except in `extent`, where it is (min, max); and a symmetric
matrix is its lower triangle, row by row.
"""

from streamreg.state.schema.base import BOOL, FLOAT64, INT64, UINT8, Column, nest_columns


def declare_moments(variable_count: int) -> tuple[Column, ...]:
    """Return the columns of a Welford accumulator."""
    return (
        Column("nobs", "nobs", INT64),
        Column("weight", "weight", FLOAT64, (2,)),
        Column("mean", "mean", FLOAT64, (variable_count, 2)),
        Column("comoment", "comoment", FLOAT64, _get_triangle_shape(variable_count)),
        Column("extent", "min_max", FLOAT64, (variable_count, 2)),
    )


def declare_serial_moments(variable_count: int) -> tuple[Column, ...]:
    """Return the columns of the moments and lag-1 differences of a sequence."""
    return (
        *nest_columns("moments", "moments", declare_moments(variable_count)),
        Column("differences", "differences", FLOAT64, _get_triangle_shape(variable_count)),
        Column("first", "first", FLOAT64, (variable_count, 2)),
        Column("last", "last", FLOAT64, (variable_count, 2)),
    )


def declare_ordered_moments(variable_count: int, segment_capacity: int) -> tuple[Column, ...]:
    """Return the columns of the totals and the segments. The open segment has no entry."""
    closed_count, triangle_shape = segment_capacity - 1, _get_triangle_shape(variable_count)
    segments = (
        Column("closed_count", "closed_count", UINT8),
        Column("log2_length", "log2_length", UINT8),
        Column("first_time", "first_time_ns", INT64),
        Column("last_time", "last_time_ns", INT64, (closed_count,)),
        Column("mean", "mean", FLOAT64, (closed_count, variable_count)),
        Column("factors", "factors", FLOAT64, (closed_count, triangle_shape[0])),
        Column("checkpoint.nobs", "checkpoint_nobs", INT64),
        Column("checkpoint.mean", "checkpoint_mean", FLOAT64, (variable_count, 2)),
        Column("checkpoint.comoment", "checkpoint_comoment", FLOAT64, triangle_shape),
    )
    return (
        *nest_columns("rows", "rows", declare_serial_moments(variable_count)),
        *nest_columns("segments", "segments", segments),
    )


def declare_decay_state(variable_count: int, segment_capacity: int) -> tuple[Column, ...]:
    """Return the columns that decay adds to those of `declare_ordered_moments`."""
    weights = (
        Column("row_count", "row_count", INT64, (segment_capacity - 1,)),
        Column("weight", "weight", FLOAT64, (segment_capacity - 1,)),
        Column("checkpoint.weight", "checkpoint_weight", FLOAT64, (2,)),
    )
    return (
        *nest_columns("squared", "squared_weight_moments", declare_moments(variable_count)),
        *nest_columns("segments", "segment_weights", weights),
    )


def declare_linear_predictors(variable_count: int) -> tuple[Column, ...]:
    """Return the columns of fitted coefficients in centred form."""
    return (
        Column("ready", "is_fitted", BOOL),
        Column("centre", "centroid", FLOAT64, (variable_count, 2)),
        Column("slopes", "slopes", FLOAT64, (variable_count, 2)),
    )


def _get_triangle_shape(variable_count: int) -> tuple[int, int]:
    return variable_count * (variable_count + 1) // 2, 2
