"""A model's `where`, as far as one shared reading decides it."""

from dataclasses import dataclass, field

import numpy as np

from streamreg.core.arrays import Mask
from streamreg.formula.expressions import ExpressionInputs, Field
from streamreg.formula.formula import Formula, collect_field_names
from streamreg.pipeline.model_inputs import ModelInputs


@dataclass(frozen=True)
class ReadingInputs(ModelInputs):
    """One shared field of `model`. A reading is filtered if every row that takes it will be."""

    model: ModelInputs = field(kw_only=True)

    def find_filtered(self, inputs: ExpressionInputs) -> Mask:
        unknown = dict.fromkeys(self.model.fields, np.full(inputs.row_count, np.nan))
        return self.model.find_filtered(inputs._replace(fields={**unknown, **inputs.fields}))


def build_reading_inputs(model: ModelInputs, name: str) -> ReadingInputs | None:
    """Return None if `where` filters no reading of the field `name` for every use of it."""
    condition = model.condition
    if not condition or name not in condition.fields or condition.uses_time:
        return None
    if name in collect_field_names(model.lags):
        return None
    return ReadingInputs(Formula(name, Field(name), (), intercept=True), model=model)
