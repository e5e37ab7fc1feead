"""Parses the times that users give to commands and queries."""

import contextlib
import math
import time

import numpy as np

from streamreg.config.input import InputConfig
from streamreg.core.date_formats import parse_time
from streamreg.core.durations import NANOSECONDS_PER_UNIT, parse_duration
from streamreg.core.errors import UsageError
from streamreg.core.time_zones import localize_timestamp
from streamreg.core.timestamps import (
    MAX_TIME_NS,
    NO_TIME,
    convert_float_times,
    format_timestamp,
)


def parse_event_time(parameter: str, text: str, settings: InputConfig) -> int:
    """Return the event time of a timestamp, a number in `time_unit`, or a duration before now."""
    time_ns = NO_TIME
    with contextlib.suppress(ValueError):
        time_ns = time.time_ns() - parse_duration(text)
    if settings.time_unit:
        unit_ns = NANOSECONDS_PER_UNIT[settings.time_unit]
        with contextlib.suppress(ValueError):
            if math.fabs(float(text)) * unit_ns < MAX_TIME_NS:
                time_ns = int(convert_float_times(np.array([float(text)]), unit_ns)[0])
    if time_ns == NO_TIME:
        time_ns = parse_time(localize_timestamp(text, settings.time_zone))
    if time_ns == NO_TIME:
        raise UsageError(
            f"{parameter}: {text!r} is neither a time, such as 2027-01-15T08:00:00Z, nor a "
            "duration, such as 2d"
        )
    return time_ns


def parse_since(text: str, settings: InputConfig) -> int:
    """Return the event time of `reset --since`, which must not be in the future."""
    time_ns = parse_event_time("--since", text, settings)
    if time_ns > time.time_ns() + settings.max_ahead:
        raise UsageError(f"--since: {format_timestamp(time_ns)} is in the future")
    return time_ns
