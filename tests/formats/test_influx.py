import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamreg.core import binary_arrays
from streamreg.core.messages import TopicPartition, build_message_batch
from streamreg.formats.influx import InfluxDecoder
from tests.support.bounds_checks import run_with_bounds_checks
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.samples import SAMPLE_POINTS, assert_fits_sample_points


def decode_rows(values, paths):
    """Return each row's message index, with its fields or its error."""
    messages = build_message_batch(binary_arrays.from_list(values), TopicPartition("t", 0), 0, 0)
    columns, errors, message_indices, _ = InfluxDecoder(paths).decode(messages)
    return [
        (message_index, errors.get(row) or [columns[path].texts.get_bytes(row) for path in paths])
        for row, message_index in enumerate(message_indices.tolist())
    ]


def escape_text(text, special_characters):
    return "".join(f"\\{c}" if c in special_characters else c for c in text)


WORDS = st.text("ab ,=\"é'", min_size=1, max_size=6)


@given(WORDS.filter(lambda word: word[0] != "#"), WORDS, WORDS, st.text('ab ,="\\\n', max_size=6))
def test_escaped_text_round_trips(measurement, key, tag, string):
    quoted = escape_text(string, '"\\')
    line = (
        f"{escape_text(measurement, ', ')},t{escape_text(key, ', =')}={escape_text(tag, ', =')} "
        f'f{escape_text(key, ", =")}="{quoted}",n=-45i,u=7u -1'
    )
    actual = decode_rows([line.encode()], ["$measurement", f"t{key}", f"f{key}", "n", "u", "$time"])
    assert actual == [(0, [text.encode() for text in (measurement, tag, string, "-45", "7", "-1")])]


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        (b"", "no line"),
        (b"# only a comment", "no line"),
        (b",a=b x=1", "no measurement"),
        (b"m,a x=1", "a tag"),
        (b"m,a=b", "needs fields"),
        (b"m x=", "needs fields"),
        (b"m x=1,", "needs fields"),
        (b'm x="open', "closing quote"),
        (b"m x=1 noon", "timestamp"),
        (b"m x=1 1.5", "timestamp"),
        (b'{"x": 1}', "needs fields"),
    ],
)
def test_invalid_line_has_an_error_and_does_not_affect_adjacent_messages(line, expected_error):
    before, (message_index, error), after = decode_rows([b"m x=1", line, b"m x=2"], ["x"])
    assert (before, message_index, after) == ((0, [b"1"]), 1, (2, [b"2"]))
    assert expected_error in error


def test_multiline_messages_timestamps_and_filtered_measurements():
    lines = [f"pump,id=a y={y}i,x={x} {1_700_000_000 + x}\r\n" for x, y in SAMPLE_POINTS]
    content = f"# comment\n\n{''.join(lines[:4])}cpu idle=99\n"
    harness = ProcessorHarness(
        format="influx", series=["$measurement", "id"], time_unit="s", where={"id": "*"}
    )
    harness.process_messages([content.encode(), b"cpu idle=98", lines[4].encode()])
    assert_fits_sample_points(snapshot := harness.snapshots["m/pump/a"])
    assert snapshot["event_time"] == "2023-11-14T22:13:25Z"
    assert (harness.counters.messages, harness.counters.filtered, harness.rejections) == (3, 1, [])
    harness.process_messages(
        [b"pump,id=b y=1,x=1\npump,id=b y=t,x=1\npump,id=\xff y=1,x=1"], None, [NOW_MS], True
    )
    assert harness.snapshots["m/pump/b"]["event_time"] == "2027-01-15T08:00:00Z"
    assert [(r.reason, r.counted_by) for r in harness.rejections] == [("not_a_number", ("m",))]


def fuzz_decoder(round_count):
    rng, seed = random.Random(1), b'm\\ 1,a=b\\,c x=1.5,s="q\\"",n=4i 17\n# c\r\nk y=2'
    for _ in range(round_count):
        values = []
        for _ in range(rng.randrange(1, 20)):
            value = bytearray(seed[rng.randrange(20) : rng.randrange(len(seed) + 1)])
            for _ in range(rng.randrange(4) if value else 0):
                value[rng.randrange(len(value))] = rng.choice(b' ,="\\\n\r#i-9\0\xff')
            values.append(bytes(value))
        rows = decode_rows(values, ["a", "x", "s", "n", "y"])
        assert sorted({message_index for message_index, _ in rows}) == list(range(len(values)))


def test_fuzzed_lines_stay_within_bounds():
    run_with_bounds_checks(fuzz_decoder, 4000)
