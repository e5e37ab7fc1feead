"""Rows on their way through the stages of a library model."""

from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Bytes, Floats, Ints, Mask
from streamreg.formula.expressions import ExpressionInputs
from streamreg.pipeline.scoring.row_tags import OUTLIER


class InputBatch(NamedTuple):
    """Fields and times, with what else must stay with each row."""

    inputs: ExpressionInputs
    weights: Floats | None = None
    tags: Bytes | None = None  # `row_tags`, if the rows have been screened for a scorer

    def find_outliers(self) -> Mask:
        """Return the rows that screening has rejected and counted, and that are never learned."""
        if self.tags is None:
            return np.zeros(self.inputs.row_count, np.bool_)
        return (self.tags & OUTLIER).view(np.bool_)

    def select_rows(self, row_mask: Mask) -> InputBatch:
        """Return the rows of `row_mask`. Nothing is copied if it selects all."""
        return self if row_mask.all() else self.take_rows(np.flatnonzero(row_mask))

    def take_rows(self, rows: Ints) -> InputBatch:
        _, fields, times_ns = self.inputs
        return InputBatch(
            ExpressionInputs(
                len(rows),
                {name: column[rows] for name, column in fields.items()},
                None if times_ns is None else times_ns[rows],
            ),
            None if self.weights is None else self.weights[rows],
            None if self.tags is None else self.tags[rows],
        )
