"""Parses and formats durations such as "250ms", "1.5h" and "1h30m"."""

import re
from fractions import Fraction

from streamreg.core.errors import UsageError

MILLISECOND_NS, SECOND_NS = 1_000_000, 1_000_000_000
HOUR_NS, DAY_NS = 3_600 * SECOND_NS, 86_400 * SECOND_NS
YEAR_NS = 365 * DAY_NS
NANOSECONDS_PER_UNIT = {
    "ns": 1,
    "us": 1_000,
    "ms": MILLISECOND_NS,
    "s": SECOND_NS,
    "m": 60 * SECOND_NS,
    "min": 60 * SECOND_NS,
    "h": HOUR_NS,
    "d": DAY_NS,
    "w": 604_800 * SECOND_NS,
}
_COMPONENT_PATTERN = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?(ns|us|ms|min|s|m|h|d|w) ?")
_MAX_DURATION_NS = 36_500 * NANOSECONDS_PER_UNIT["d"]


def parse_duration(text: str) -> int:
    """Return the duration in nanoseconds. Raises UsageError if `text` is invalid."""
    if not re.fullmatch(f"(?:{_COMPONENT_PATTERN.pattern})+", text):
        raise UsageError(
            f"{text!r} is not a duration: write a number and a unit (ms, s, m, h, d or w), "
            "such as 500ms or 6h"
        )
    components = _COMPONENT_PATTERN.findall(text)
    duration_ns = round(
        sum(Fraction(number) * NANOSECONDS_PER_UNIT[unit] for number, unit in components)
    )
    if duration_ns > _MAX_DURATION_NS:
        raise UsageError(f"{text!r} is longer than the limit of 100 years")
    return int(duration_ns)


def format_duration(duration_ns: int) -> str:
    """Format to three significant digits, in the largest unit that is at most `duration_ns`."""
    unit = next((u for u in ("d", "h", "m", "s") if duration_ns >= NANOSECONDS_PER_UNIT[u]), "ms")
    return f"{float(f'{duration_ns / NANOSECONDS_PER_UNIT[unit]:.3g}'):g}{unit}"
