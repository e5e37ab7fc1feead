"""The parts of a command that need no broker."""

import itertools
import time

import numpy as np
import pytest

from streamreg.config.input import InputConfig
from streamreg.config.time_arguments import parse_since
from streamreg.core import binary_arrays
from streamreg.core.errors import UsageError
from streamreg.core.hashing import hash_keys
from streamreg.runtime.commands.backfill_job import group_records, remove_series, split_record
from streamreg.runtime.commands.similar_names import SimilarNameFinder
from streamreg.state.command_state import Backfill, TopicOffsets
from streamreg.state.series_index import SeriesIndex
from tests.cli.runner import run_cli

NOON_NS = 1_793_707_200 * 10**9  # 2026-11-03T12:00:00Z


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("2026-11-03T12:00:00Z", {}),
        ("2026-11-03 13:00", {"time": "t", "time_zone": "Europe/Berlin"}),
        ("1793707200000", {"time": "t", "time_unit": "ms"}),
    ],
)
def test_since_is_read_as_the_input_times_are(text, settings):
    assert parse_since(text, InputConfig(series="s", **settings)) == NOON_NS


def test_since_may_be_a_duration():
    start_ns = time.time_ns()
    since_ns = parse_since("2d", InputConfig(series="s"))
    assert start_ns <= since_ns + 2 * 86_400 * 10**9 <= time.time_ns()


@pytest.mark.parametrize(
    ("text", "expected"),
    [("yesterday", "neither a time"), ("nan", "neither a time"), ("2200-01-01", "in the future")],
)
def test_a_wrong_since_is_refused(text, expected):
    with pytest.raises(UsageError, match=expected):
        parse_since(text, InputConfig(series="s", time="t", time_unit="s"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--relearn"], "need --model or --series"),
        (["--model", "m", "--baseline"], "needs --series"),
        (["--series", "a", "--baseline", "--since", "1d"], "excludes --since"),
    ],
)
def test_conflicting_options_are_refused(arguments, expected):
    status, _, error = run_cli("reset", *arguments)
    assert (status, expected in error) == (2, True)


def test_the_nearest_name_is_found_among_many():
    names = [f"{kind}-{number}" for kind in ("pump", "fan") for number in range(5000)]
    encoded, index = binary_arrays.from_list([name.encode() for name in names]), SeriesIndex()
    series_indices = index.get_or_insert(encoded, hash_keys(encoded), np.ones(len(names), bool))
    finder = SimilarNameFinder(index, series_indices)
    assert finder.find_similar("FAN_4321")[0] == "fan-4321"
    assert finder.find_similar("pmup-1234")[0] == "pump-1234"
    assert finder.find_similar("") == finder.find_similar("zzzzzz") == []


def test_a_later_command_takes_its_series_from_an_earlier_backfill():
    of_model, of_series = Backfill("m", {}), Backfill("m", {}, series=["a", "b"])
    assert remove_series(of_model, ["a"]) == Backfill("m", {}, excluded_series=["a"])
    assert remove_series(of_series, ["a", "c"]) == Backfill("m", {}, series=["b"])
    assert remove_series(of_series, ["a", "b"]) is remove_series(of_model, None) is None


def test_a_split_partitions_the_series_of_a_record():
    def list_series(record):
        return {*(record.series or "abcd")} - {*record.excluded_series} if record else set()

    records = [Backfill("m", {}, series=list(names)) for names in ("a", "ab", "bc")]
    records += [Backfill("m", {}, excluded_series=list(names)) for names in ("", "a", "bc")]
    for record, other in itertools.product(records, repeat=2):
        common, remainder = split_record(record, other)
        assert list_series(common) == list_series(record) & list_series(other)
        assert list_series(remainder) == list_series(record) - list_series(other)


def test_only_shards_at_one_position_share_a_reader():
    start, further = {}, {"in": TopicOffsets("id", [5])}
    records = [Backfill("m", start, "c", ["a"]), Backfill("m", further, "c", ["b"])]
    records += [Backfill("m", start, "c", ["d"]), Backfill("m", start, "c")]
    assert [list(group) for group in group_records(list(enumerate(records)))] == [[0, 2], [1], [3]]
