"""The reason and the detail text of a row that screening has set aside."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.core.durations import NANOSECONDS_PER_UNIT
from streamreg.core.timestamps import find_fitting_unit, format_timestamps
from streamreg.pipeline.screening.decisions import RowStatus
from streamreg.pipeline.screening.outlier_rule import NO_FIELD
from streamreg.pipeline.screening.spec import ScreenSpec
from streamreg.reporting.rejections import RejectionReason

_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds"}


class RowEvidence(NamedTuple):
    """A row, and the state of its series when it was judged."""

    status: int
    event_time_ns: int
    stream_time_ns: int
    fields: list[float]
    figures: list[float]  # as in `Decisions.evidence`


def describe_row(spec: ScreenSpec, evidence: RowEvidence) -> tuple[RejectionReason, str]:
    """Return the reason and the detail of one row."""
    if evidence.status == RowStatus.OUTLIER and evidence.figures[0] == NO_FIELD:
        readings = zip(spec.field_names[::-1], evidence.fields[::-1], strict=True)
        return RejectionReason.OUTLIER, (
            ", ".join(
                f"{name} is {value:.10g}" for name, value in readings if not math.isnan(value)
            )
            + ", which is too far from the fit of the series' other first rows (outliers.sigma)"
        )
    if evidence.status == RowStatus.OUTLIER:
        field, low, high = int(evidence.figures[0]), *evidence.figures[1:]
        return RejectionReason.OUTLIER, (
            f"{spec.field_names[field]} is {evidence.fields[field]:.10g}, far outside the series' "
            f"range of {low:g} to {high:g}, and the level did not persist"
        )
    time, clock = format_timestamps(np.array([evidence.event_time_ns, evidence.stream_time_ns]))
    match evidence.status:
        case RowStatus.FUTURE_TIME:
            return RejectionReason.FUTURE_TIME, (
                f"the time {time} is ahead of the series' clock at {clock}, and the following "
                "rows did not confirm the jump"
            )
        case RowStatus.CLOCK_SET:
            return RejectionReason.BAD_TIME, (
                f"the series' clock was not set before the time {time}, so its "
                f"{int(evidence.figures[0]):,} earlier rows are removed from the fit"
            )
        case RowStatus.WRONG_TIME_UNIT:
            number = evidence.event_time_ns // NANOSECONDS_PER_UNIT[spec.time_unit or "ns"]
            unit = find_fitting_unit(number) or ""
            return RejectionReason.BAD_TIME, (
                f"the time {number} is {time} in the time unit {spec.time_unit}; the unit that "
                f"fits is {unit} ({_UNIT_NAMES[unit]})"
            )
    return RejectionReason.BAD_TIME, f"the time {time} is far before the series' clock at {clock}"
