"""A file that is ordered newest first gives the results of the same rows in time order."""

import io
import json
import tempfile

import numpy as np
import polars as pl
import pytest

from streamreg.batch import reversal, row_order
from streamreg.connectors.files import message_lines, parquet, text_batches
from tests.cli.runner import run_cli

CONFIG = """
input: {series: g, time: t, time_unit: s}
models:
  hourly: {formula: 'y ~ trend("1h")', window: {tumbling: 1h}}
  growth:
    formula: 'y ~ trend("1h")'
    alerts: {rising: {when: slope, above: 0.3, for: 1h}}
"""
START_SECONDS = 1_700_006_400  # 2023-11-15T00:00:00Z
NOTICE = "is ordered newest first, so it was read in reverse"


def build_frame(series_names="a", time_count=144, rows_per_time=1):
    """Return interleaved series that rise by 0.5 an hour, with a time every ten minutes."""
    steps = np.repeat(np.arange(time_count), len(series_names) * rows_per_time)
    noise = np.random.default_rng(1).normal(0, 0.02, len(steps))
    names = np.resize(list(series_names), len(steps))
    return pl.DataFrame({"g": names, "t": START_SECONDS + 600 * steps, "y": steps / 12 + noise})


def encode_frame(frame, suffix):
    output = io.BytesIO()
    getattr(frame, "write_ndjson" if suffix == "jsonl" else f"write_{suffix}")(output)
    return output.getvalue()


def encode_arrays(frames):
    return "".join(json.dumps(frame.to_dicts()) + "\n" for frame in frames).encode()


@pytest.fixture
def replay(tmp_path):
    def replay(content, name="rows.csv"):
        (tmp_path / "c.yaml").write_text(CONFIG)
        if isinstance(content, pl.DataFrame):
            content = encode_frame(content, name.rpartition(".")[2])
        (path := tmp_path / name).write_bytes(content)
        path = "-" if name.startswith("stdin") else path
        return run_cli("replay", path, "-c", tmp_path / "c.yaml", stdin=content)

    return replay


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(text_batches, "BATCH_CHARACTER_COUNT", 2000)
    monkeypatch.setattr(message_lines, "BATCH_BYTES", 3000)
    monkeypatch.setattr(parquet, "_BATCH_VALUE_COUNT", 1)
    monkeypatch.setattr(reversal, "_MAX_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(row_order, "_MAX_SAMPLE_ROW_COUNT", 256)


def assert_same_outputs(actual, expected):
    assert NOTICE in actual.err
    assert NOTICE not in expected.err
    assert actual.status == expected.status == 0
    assert sorted(actual.out.splitlines()) == sorted(expected.out.splitlines())
    assert actual.err.splitlines()[1] == expected.err.splitlines()[0]


@pytest.mark.parametrize("stem", ["rows", "stdin"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_alerts_and_windows_are_those_of_the_sorted_file(replay, stem, suffix):
    frame = build_frame()
    result = replay(frame.reverse(), f"{stem}.{suffix}")
    assert_same_outputs(result, replay(frame))
    assert [each["state"] for each in result.snapshots if "alert" in each] == ["firing"]
    windows = [each for each in result.snapshots if each["model"] == "hourly"]
    expected = [np.polyfit(hour["t"], hour["y"], 1)[0] * 3600 for hour in frame.iter_slices(6)]
    assert [each["coefficients"][1]["estimate"] for each in windows] == pytest.approx(expected)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("sort_columns", [["t"], ["g", "t"]])
def test_many_batches_with_several_series_and_equal_times(replay, suffix, sort_columns):
    frame = build_frame("abcd", 200, rows_per_time=3).sort(sort_columns, maintain_order=True)
    assert_same_outputs(replay(frame.reverse(), f"rows.{suffix}"), replay(frame))


@pytest.mark.usefixtures("small_batches")
def test_more_series_than_the_sample_has_rows(replay, monkeypatch):
    monkeypatch.setattr(row_order, "_MAX_SAMPLE_SERIES_COUNT", 8)
    frame = build_frame([f"s{index}" for index in range(301)], 4)
    assert_same_outputs(replay(frame.reverse()), replay(frame))


@pytest.mark.parametrize("row", [0, 70, 143])
@pytest.mark.parametrize("wrong_time", [0, START_SECONDS + 10**7])
def test_wrong_clock_does_not_affect_the_direction(replay, row, wrong_time):
    frame = build_frame()
    frame[row, "t"] = wrong_time
    assert_same_outputs(replay(frame.reverse()), replay(frame))


@pytest.mark.parametrize(("line_row_count", "is_descending"), [(6, True), (6, False), (144, True)])
def test_lines_with_several_rows(replay, line_row_count, is_descending):
    lines = list(build_frame().iter_slices(line_row_count))
    reversed_lines = [line.sort("t", descending=is_descending) for line in reversed(lines)]
    result = replay(encode_arrays(reversed_lines), "rows.jsonl")
    assert_same_outputs(result, replay(encode_arrays(lines), "rows.jsonl"))


def test_rejections_keep_their_line_numbers(replay):
    lines = build_frame().reverse().write_csv().splitlines()
    lines[9] += "V"
    assert "1 not_a_number, first on line 10" in replay("\n".join(lines).encode()).err


DISORDERED_FRAMES = {
    "shuffled": build_frame().sample(fraction=1, shuffle=True, seed=1),
    "backlog after live rows": pl.concat([build_frame()[72:], build_frame()[:72]]),
    "newest-first uploads": pl.concat(part.reverse() for part in build_frame().iter_slices(12)),
}


@pytest.mark.parametrize("name", DISORDERED_FRAMES)
def test_other_orders_are_not_reversed(replay, name):
    assert NOTICE not in replay(DISORDERED_FRAMES[name]).err


def test_rows_that_alerts_or_windows_skip_are_counted(replay):
    stderr = replay(DISORDERED_FRAMES["backlog after live rows"]).err
    assert "72 late" in stderr
    assert "growth: 72 out of order by more than input.lateness" in stderr
    assert "out of order" not in replay(build_frame().reverse()).err


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_fit_resolves_the_repeated_hour_and_keeps_the_order_of_its_outputs(tmp_path, suffix):
    frame = build_frame("ab").with_columns(pl.col("t") - 17 * 86400).reverse()  # 29 October
    local_times = pl.from_epoch("t").dt.convert_time_zone("Europe/Berlin").dt.strftime("%F %T")
    (path := tmp_path / f"rows.{suffix}").write_bytes(
        encode_frame(frame.with_columns(local_times), suffix)
    )
    options = "--time", "t", "--time-zone", "Europe/Berlin", "--by", "g", "--json"
    result = run_cli("fit", path, 'y ~ trend("1h")', *options, "--residuals", tmp_path / "out.csv")
    assert result.err.count(NOTICE) == 1
    for snapshot, rows in zip(result.snapshots, frame.partition_by("g"), strict=True):
        assert snapshot["series"] == rows["g"][0]
        expected = np.polyfit((rows["t"] - START_SECONDS) / 3600, rows["y"], 1)[0]
        assert snapshot["coefficients"][1]["estimate"] == pytest.approx(expected, rel=1e-9)
        assert "durbin_watson" not in snapshot["fit"]
    residuals = pl.read_csv(tmp_path / "out.csv")
    assert (residuals["fitted"] + residuals["residual"]).to_numpy() == pytest.approx(
        frame["y"].to_numpy()
    )


@pytest.mark.usefixtures("small_batches")
def test_only_a_newest_first_file_needs_a_temporary_file(replay, monkeypatch, tmp_path):
    monkeypatch.setattr(text_batches, "BATCH_CHARACTER_COUNT", 5000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert replay(build_frame(time_count=500)).status == 0
    status, _, stderr = replay(build_frame(time_count=500).reverse())
    assert status == 1
    assert "set TMPDIR" in stderr
