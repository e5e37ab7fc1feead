"""Time zone tables, checked against the conversions of `datetime`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numba
import numpy as np
import pytest

from streamreg.core import time_zones
from streamreg.core.errors import UsageError
from streamreg.core.time_zones import convert_time_to_local, convert_time_to_utc, load_time_zone

EPOCH = datetime(1970, 1, 1)
ZONE_NAMES = ["Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia", "America/Havana", "UTC"]


@pytest.mark.parametrize("name", ZONE_NAMES)
def test_conversions_equal_those_of_datetime(name):
    zone, info = load_time_zone(name), ZoneInfo(name)
    boundaries = np.concatenate([zone.transitions_ns, zone.local_starts_ns]) // 10**9
    random_seconds = np.random.default_rng(0).integers(-9 * 10**9, 9 * 10**9, 2000)
    near_boundaries = boundaries[:, None] + [-3601, -3600, -1, 0, 1799, 3599, 3600]
    seconds = np.concatenate([near_boundaries.ravel(), random_seconds])
    naive_times = [EPOCH + timedelta(seconds=value) for value in seconds.tolist()]

    expected = [
        time.replace(tzinfo=UTC).astimezone(info).replace(tzinfo=UTC).timestamp()
        for time in naive_times
    ]
    assert (time_zones.convert_to_local(zone, seconds * 10**9) // 10**9).tolist() == expected
    first, second = (
        np.array([time.replace(tzinfo=info, fold=fold).timestamp() for time in naive_times])
        for fold in (0, 1)
    )
    assert (time_zones.convert_to_utc(zone, seconds * 10**9) // 10**9 == first).all()
    later = time_zones.convert_to_utc(zone, seconds * 10**9, fold=True) // 10**9
    assert (later == np.maximum(first, second)).all()


@pytest.mark.parametrize(("name", "offset_hours"), [("Europe/Berlin", 2), (None, 0)])
def test_compiled_code_converts_without_allocating(name, offset_hours):
    @numba.njit(_nrt=False)
    def convert_both_ways(zone, time_ns):
        local_time_ns = convert_time_to_local(zone, time_ns)
        return local_time_ns, convert_time_to_utc(zone, local_time_ns, False)

    time_ns = int(datetime(2026, 7, 1, tzinfo=UTC).timestamp()) * 10**9
    expected = time_ns + offset_hours * 3600 * 10**9, time_ns
    assert convert_both_ways(load_time_zone(name), time_ns) == expected


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("Europe/Berlinn", "did you mean 'Europe/Berlin'"),
        ("new york", "did you mean 'America/New_York'"),
        ("CEST", "expected an IANA name"),
        ("+01:00", "expected an IANA name"),
        ("Europe", "unknown time zone 'Europe'"),
        ("", "expected an IANA name"),
    ],
)
def test_an_unknown_name_gets_a_hint(name, hint):
    with pytest.raises(UsageError, match=hint):
        time_zones.validate_time_zone_name(name)
