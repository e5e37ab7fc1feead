"""IANA time zones as tables of transitions, for conversions in numpy and in kernels.

A local time is the reading of the zone's wall clock, in nanoseconds since 1970-01-01 00:00.
"""

import bisect
import difflib
import functools
import itertools
import zoneinfo
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from streamreg.core.arrays import Ints, Mask
from streamreg.core.date_formats import parse_times, to_text_array
from streamreg.core.errors import UsageError
from streamreg.core.jit import helper
from streamreg.core.timestamps import format_timestamps

# zoneinfo does not list a zone's transitions, so its offset is sampled. The database has none
# before 1844, and no two within three days.
_SAMPLE_TIMES_SECONDS = range(
    int(datetime(1840, 1, 1, tzinfo=UTC).timestamp()),
    int(datetime(2262, 1, 1, tzinfo=UTC).timestamp()),
    3 * 86_400,
)


class TimeZone(NamedTuple):
    """The periods in which a zone has a constant UTC offset. Kernels take it as an argument."""

    offsets_ns: Ints  # local time minus UTC, by period
    transitions_ns: Ints  # in UTC; transition i separates the periods i and i + 1
    # For each transition, the local time from which the new offset is the only one that applies,
    # and the local time from which it may apply. They differ where clocks are set back.
    unambiguous_starts_ns: Ints
    local_starts_ns: Ints


def validate_time_zone_name(name: str) -> str:
    """Return `name`. Raises UsageError, with a suggestion, unless it is an IANA time zone."""
    try:
        zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
        raise UsageError(f"unknown time zone {name!r}; {_suggest_time_zone(name)}") from None
    return name


@functools.cache
def load_time_zone(name: str | None) -> TimeZone:
    """Return the table of the zone `name`. None is UTC, which has no transitions."""
    transitions, offsets = _find_transitions(name) if name else ([], [0])
    transitions_ns = np.array(transitions, np.int64) * 10**9
    offsets_ns = np.array(offsets, np.int64) * 10**9
    return TimeZone(
        offsets_ns,
        transitions_ns,
        transitions_ns + np.maximum(offsets_ns[:-1], offsets_ns[1:]),
        transitions_ns + offsets_ns[1:],
    )


def convert_to_local[T: (int, Ints)](zone: TimeZone, times_ns: T) -> T:
    """Return the local times at the Unix times `times_ns`."""
    periods = np.searchsorted(zone.transitions_ns, times_ns, side="right")
    local_times_ns: T = times_ns + zone.offsets_ns[periods]
    return local_times_ns


def convert_to_utc[T: (int, Ints)](zone: TimeZone, local_times_ns: T, fold: bool = False) -> T:
    """Return the Unix times at `local_times_ns`.

    A repeated local time gives its first occurrence, or with `fold` its second. A skipped one is
    read with the offset before the transition: 02:30 equals 03:30 if 02:00 became 03:00.
    """
    starts_ns = zone.local_starts_ns if fold else zone.unambiguous_starts_ns
    periods = np.searchsorted(starts_ns, local_times_ns, side="right")
    times_ns: T = local_times_ns - zone.offsets_ns[periods]
    return times_ns


# The same conversions of one time, for compiled code.
convert_time_to_local = helper(convert_to_local)
convert_time_to_utc = helper(convert_to_utc)


def localize_times(zone: TimeZone, times_ns: Ints, is_local: Mask) -> tuple[Ints, Mask]:
    """Convert the rows of `is_local` to UTC. Also return the mask of those that occur twice."""
    first_times_ns = convert_to_utc(zone, times_ns)
    is_ambiguous = is_local & (first_times_ns != convert_to_utc(zone, times_ns, fold=True))
    return np.where(is_local, first_times_ns, times_ns), is_ambiguous


def localize_timestamp(text: str, zone_name: str | None) -> str:
    """Return `text` in UTC if it is a timestamp with no offset, and otherwise unchanged."""
    times_ns, is_local = parse_times(to_text_array(text))
    if zone_name is None or not is_local[0]:
        return text
    return str(format_timestamps(convert_to_utc(load_time_zone(zone_name), times_ns))[0])


def _find_transitions(name: str) -> tuple[list[int], list[int]]:
    """Return the Unix seconds of each transition, and the offset in seconds of each period."""
    zone = zoneinfo.ZoneInfo(validate_time_zone_name(name))

    def get_offset(time_seconds: int) -> timedelta:
        return datetime.fromtimestamp(time_seconds, zone).utcoffset() or timedelta()

    transitions, offsets = [], [get_offset(_SAMPLE_TIMES_SECONDS[0])]
    for start, end in itertools.pairwise(_SAMPLE_TIMES_SECONDS):
        if get_offset(end) != offsets[-1]:
            index = bisect.bisect(
                range(start, end), False, key=lambda t: get_offset(t) != offsets[-1]
            )
            transitions.append(start + index)
            offsets.append(get_offset(end))
    return transitions, [int(offset.total_seconds()) for offset in offsets]


def _suggest_time_zone(name: str) -> str:
    zone_names = sorted(zoneinfo.available_timezones())
    names_by_spelling = {zone.rpartition("/")[2].casefold(): zone for zone in zone_names}
    names_by_spelling |= {zone.casefold(): zone for zone in zone_names}
    matches = difflib.get_close_matches(name.casefold(), names_by_spelling, n=1, cutoff=0.8)
    if matches and not name.isupper():  # The closest name to the abbreviation CEST is EST.
        return f"did you mean {names_by_spelling[matches[0]]!r}?"
    return "expected an IANA name, such as Europe/Berlin or America/New_York"
