"""A Parquet file gives the fits of the same table as CSV, and a corrupt one is an error."""

import io
import json
import random

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamreg.connectors.files import parquet
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.request import ColumnSelection, ParseOptions
from streamreg.connectors.files.tables import open_table
from streamreg.core.errors import StreamregError
from tests.cli.runner import run_cli

ROW_COUNT = 6000
# The spellings of "b" and of "ü" are one series each. None and "" name no series.
LABELS = ["c", "b", " b ", "ü", "u\u0308", "a/1", "", None]


def build_table():
    rng = np.random.default_rng(1)
    x = rng.integers(0, 100, ROW_COUNT)
    labels = [LABELS[code] for code in rng.integers(0, len(LABELS), ROW_COUNT)]
    labels[-20::2] = ["last"] * 10
    return pa.table(
        {
            "g": labels,
            "h": rng.choice(["on", "off", "NA"], ROW_COUNT),
            "n": rng.integers(-1, 3, ROW_COUNT),
            "t": np.arange(ROW_COUNT)[::-1] + 1_800_000_000,
            "x": x,
            "y": 2 * x + rng.integers(0, 40, ROW_COUNT) / 4,
        }
    )


TABLE = build_table()


def encode_table(table, **options):
    pq.write_table(table, stream := io.BytesIO(), **options)
    return stream.getvalue()


def fit_content(path, content, *arguments):
    """Return each series' name, row count and estimates, in the order of the output."""
    path.write_bytes(content)
    result = run_cli("fit", path, *arguments, "--json")
    assert result.status == 0, result.err
    return [
        (
            snapshot["series"],
            snapshot["fit"]["nobs"],
            [coefficient["estimate"] for coefficient in snapshot["coefficients"]],
        )
        for snapshot in map(json.loads, result.out.splitlines())
    ]


def assert_same_as_csv(directory, table, arguments, **write_options):
    csv_content = pl.from_arrow(table).write_csv().encode()
    expected_fits = fit_content(directory / "t.csv", csv_content, *arguments)
    fits = fit_content(directory / "t.parquet", encode_table(table, **write_options), *arguments)
    assert fits == [
        (name, row_count, pytest.approx(estimates, rel=1e-12))
        for name, row_count, estimates in expected_fits
    ]


def replace_column(name, array):
    return TABLE.set_column(TABLE.column_names.index(name), name, array)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_VALUE_COUNT", 1)


@pytest.mark.parametrize(
    "write_options",
    [{}, {"row_group_size": 70}, {"row_group_size": 2990}, {"use_dictionary": False}],
    ids=str,
)
@pytest.mark.parametrize(
    "arguments",
    [
        ["y ~ x", "--by", "g"],
        ["y ~ x", "--by", "g", "--by", "h"],
        ["y ~ x", "--by", "n"],
        ["y ~ x + h"],
        ["y ~ x + factor(h)", "--by", "g"],
        ["y ~ x", "--by", "g", "--where", 'h == "on"'],
        ["y ~ lag(x, 1)", "--by", "g", "--time", "t", "--time-unit", "s"],
    ],
    ids=" ".join,
)
def test_fits_are_independent_of_encoding_and_row_groups(tmp_path, write_options, arguments):
    assert_same_as_csv(tmp_path, TABLE, arguments, **write_options)


@pytest.mark.parametrize(
    ("name", "data_type"),
    [
        *[("x", pa.type_for_alias(alias)) for alias in ("int8", "uint8", "int32", "uint64")],
        *[("y", pa.type_for_alias(alias)) for alias in ("float32", "string", "large_string")],
        ("x", pa.string()),
        ("g", pa.string_view()),
        ("g", pa.dictionary(pa.int8(), pa.string())),
        ("n", pa.uint64()),
    ],
    ids=str,
)
@pytest.mark.parametrize("has_nulls", [False, True])
def test_column_types(tmp_path, name, data_type, has_nulls):
    values = np.abs(TABLE[name].to_numpy()) if name == "n" else TABLE[name].to_numpy()
    is_null = has_nulls & (np.arange(ROW_COUNT) % 7 == 3)
    table = replace_column(name, pa.array(values, mask=is_null).cast(data_type))
    assert_same_as_csv(tmp_path, table, ["y ~ x", "--by", "n" if name == "n" else "g"])


def test_series_are_in_order_of_appearance_and_unused_entries_are_none(tmp_path):
    codes = pa.array(2 - np.arange(ROW_COUNT) % 2, pa.int8())
    table = replace_column("g", pa.DictionaryArray.from_arrays(codes, ["unused", "a", "b"]))
    (path := tmp_path / "t.parquet").write_bytes(encode_table(table))
    result = run_cli("fit", path, "y ~ x", "--by", "g", "--json")
    assert [json.loads(line)["series"] for line in result.out.splitlines()] == ["b", "a"]
    assert result.err == ""


def test_column_of_only_nulls_has_no_usable_row(tmp_path):
    table = replace_column("g", pa.nulls(ROW_COUNT, pa.string()))
    (path := tmp_path / "t.parquet").write_bytes(encode_table(table))
    assert "6,000 with no g" in run_cli("fit", path, "y ~ x", "--by", "g").err


def test_distant_int96_time_is_excluded(tmp_path):
    times = np.array(["9999-01-01", "2027-01-01", "2027-01-02"], "datetime64[us]")
    table = pa.table({"t": times, "y": [0, 1, 3]})
    content = encode_table(table, use_deprecated_int96_timestamps=True, store_schema=False)
    arguments = ['y ~ trend("1d")', "--time", "t", "--clock-jumps", "keep"]
    ((_, row_count, estimates),) = fit_content(tmp_path / "t.parquet", content, *arguments)
    assert (row_count, estimates[1]) == (2, pytest.approx(2))


@pytest.mark.parametrize("data_page_version", ["1.0", "2.0"])
def test_page_with_a_wrong_checksum_is_an_error(tmp_path, data_page_version):
    content = encode_table(
        replace_column("y", pa.array(np.arange(ROW_COUNT) + 0.5)),
        compression="none",
        use_dictionary=False,
        write_page_checksum=True,
        data_page_version=data_page_version,
    )
    corrupt_content = content.replace(np.float64(5000.5).tobytes(), np.float64(5001.5).tobytes())
    (path := tmp_path / "t.parquet").write_bytes(corrupt_content)
    result = run_cli("fit", path, "y ~ x")
    assert (result.status, result.out) == (1, "")
    assert "t.parquet as Parquet" in result.err
    assert "checksum verification failed" in result.err


def test_text_that_is_not_utf8_is_an_error(tmp_path):
    content = encode_table(TABLE, compression="none").replace(b"last", b"la\xfft")
    (path := tmp_path / "t.parquet").write_bytes(content)
    result = run_cli("fit", path, "y ~ x", "--by", "g")
    assert (result.status, result.out) == (1, "")
    assert "UTF8" in result.err


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_corrupt_byte_is_an_error_or_is_read(tmp_path, compression):
    content = encode_table(TABLE.select(["g", "x", "y"])[:40], compression=compression)
    rng, path, error_count = random.Random(1), tmp_path / "t.parquet", 0
    for _ in range(300):
        corrupt_content = bytearray(content)
        corrupt_content[rng.randrange(len(content))] = rng.choice(
            [0, 0x7F, 0xFF, rng.randrange(256)]
        )
        path.write_bytes(corrupt_content)
        try:
            with InputFile(str(path)) as file, open_table(file, ParseOptions(), []) as table:
                batches = list(table.iter_batches(ColumnSelection(["x", "y"], ["g"])))
        except StreamregError:
            error_count += 1
        else:
            assert sum(len(batch.line_numbers) for batch in batches) == 40
    assert error_count > 30
