"""The settings of `restart`, as plain values."""

from dataclasses import dataclass
from typing import NamedTuple

from streamreg.formula.expressions import Expression


class RestartField(NamedTuple):
    """The field whose change restarts a series."""

    name: str
    key_index: int  # in `ObservationBatch.restart_keys`
    field_id: int  # positive; stored with each key, so that those of another field are ignored


@dataclass(frozen=True)
class RestartSpec:
    """When a model restarts a series."""

    field: RestartField | None
    response: Expression
    step_limits: tuple[float, float] | None  # below and above; an unset one is infinite
    alert: str | None
    max_gap_ns: int | None  # only if `alert` is a silence rule
