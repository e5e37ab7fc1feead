"""The timestamp forms beyond ISO 8601, and dates whose order is ambiguous."""

import datetime
import json
import random

import pytest

from streamreg.config.input import InputConfig
from streamreg.config.time_arguments import parse_event_time
from streamreg.core import binary_arrays
from streamreg.core.date_formats import parse_time, parse_times
from streamreg.core.timestamps import NO_TIME, format_timestamp
from tests.support.harness import ProcessorHarness

# By format of strftime: the date order that it needs.
DATE_ORDERS_BY_FORMAT = {
    "%Y/%m/%d %H:%M:%S": None,
    "%Y%m%d%H%M%S": None,
    "%d.%m.%y %H.%M.%S": None,
    "%a, %d %b %Y %H:%M:%S %z": None,
    "%B %-d, %Y %-I:%M:%S %p": None,
    "%d-%b-%y %H:%M:%S": None,
    "%Y-%m-%d %H:%M:%S %z CEST m=+0.25": None,
    "%Y-%m-%dT%H:%M:%S.%f%:z[Asia/Kolkata]": None,
    "%a %b %d %Y %H:%M:%S GMT%z (India Standard Time)": None,
    "%-d/%-m/%Y %H:%M:%S": "dmy",
    "%m/%d/%y, %I:%M:%S\u202f%p": "mdy",
    "%y-%m-%dT%H:%M:%SZ": "ymd",
    "%y.%m.%d %H:%M:%S": "ymd",
}


def fuzz_grammar(text_count):
    """Texts from strftime give their time, and a mutated one gives the same in any batch."""
    rng = random.Random(3)
    for date_order in (None, "dmy", "mdy", "ymd"):
        formats = [key for key, order in DATE_ORDERS_BY_FORMAT.items() if order == date_order]
        texts, expected_ns, mutated_texts = [], [], []
        for time_format in rng.choices(formats, k=text_count):
            seconds = rng.randrange(-360 * 86_400, 98 * 365 * 86_400)
            offset_minutes = rng.randrange(-720, 840, 15) if "z" in time_format else 0
            zone = datetime.timezone(datetime.timedelta(minutes=offset_minutes))
            texts.append(datetime.datetime.fromtimestamp(seconds, zone).strftime(time_format))
            expected_ns.append(seconds * 10**9)
            characters = list(texts[-1][: rng.randrange(1, 60)])
            characters[rng.randrange(len(characters))] = rng.choice("09-+:./, TZp[(?\0\n\u2212")
            mutated_texts.append("".join(characters))
        array = binary_arrays.from_list([*map(str.encode, texts + mutated_texts), None])
        expected_ns += [parse_time(text, date_order) for text in mutated_texts]
        assert parse_times(array, date_order)[0].tolist() == [*expected_ns, NO_TIME]


def test_fuzzed_timestamps_match_the_standard_library():
    fuzz_grammar(150)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("13/02/2026", "2026-02-13T00:00:00Z"),
        ("02/13/26", "2026-02-13T00:00:00Z"),
        ("02/02/2026", "2026-02-02T00:00:00Z"),
        ("01/02/2026", None),
        ("13/02/26", None),
        ("2026-02-13T09:00[Europe/Paris]", None),
        ("2026-02-13 09:00 CET", None),
        ("2026-02-13 09:00 +0100 PM", None),
    ],
)
def test_text_is_read_only_if_it_has_one_meaning(text, expected):
    assert format_timestamp(parse_time(text)) == expected


def test_date_order_and_time_zone_apply_to_messages():
    def process_date(text, **settings):
        value = json.dumps({"t": text, "x": 1, "y": 2}).encode()
        return ProcessorHarness(time="t", **settings).process_messages([value]).finish_input()

    (rejection,) = process_date("03/04/2025 10:00").rejections
    assert rejection.reason == "bad_time"
    assert "order of day, month and year; set input.date_order" in rejection.detail
    (rejection,) = process_date("13/04/2025 10:00", date_order="mdy").rejections
    assert "not a date in the order mdy" in rejection.detail
    harness = process_date("03/04/2025 10:00", date_order="dmy", time_zone="Europe/Berlin")
    assert harness.snapshots["m/all"]["event_time"] == "2025-04-03T08:00:00Z"


def test_time_zone_applies_to_the_time_of_a_query():
    settings = InputConfig(time_zone="Europe/Berlin")
    time_ns = parse_event_time("--since", "3.4.2025 10:00", settings)
    assert format_timestamp(time_ns) == "2025-04-03T08:00:00Z"
