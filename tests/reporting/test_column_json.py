"""JSON that is encoded by column, against msgspec's encoding of each struct."""

from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import pytest
from msgspec import UNSET

from streamreg.core.timestamps import NO_TIME
from streamreg.reporting.column_json import encode_json_rows
from streamreg.reporting.struct_columns import (
    NullableColumn,
    StructColumns,
    TimestampColumn,
    TupleColumns,
)


class Pair(msgspec.Struct, rename={"second": "renamed"}):
    first: Any
    second: Any = UNSET


def assert_equals_msgspec(structs, row_count):
    assert encode_json_rows(structs, row_count).to_list() == list(map(msgspec.json.encode, structs))


@pytest.mark.parametrize("row_count", [1, 7, 3000])
def test_records_equal_those_of_msgspec(row_count):
    rng = np.random.default_rng(row_count)
    floats = rng.integers(2**64, size=row_count, dtype=np.uint64).view(np.float64)
    special_floats = rng.choice([np.nan, np.inf, -0.0, 1e16, 1e-7, 5e-324], row_count)
    choices = [UNSET, None, "a\nb,", {"levels": ["x"]}, Pair(1.5)]
    objects = [choices[index] for index in rng.integers(len(choices), size=row_count)]
    inner = StructColumns(
        Pair, first=NullableColumn(repeat("\n"), rng.random(row_count) < 0.5), second=objects
    )
    items = [
        StructColumns(Pair, first=floats, second=special_floats),
        StructColumns(Pair, first=np.arange(row_count), second=floats > 0),
        StructColumns(Pair, first=rng.random((row_count, 2)), second=[UNSET] * row_count),
        NullableColumn(inner, rng.random(row_count) < 0.5),
        NullableColumn(inner, np.zeros(row_count, np.bool_)),
    ]
    structs = StructColumns(
        Pair, first=TupleColumns([]), second=StructColumns(Pair, first=repeat(0), second=objects)
    )
    structs = StructColumns(Pair, first=structs, second=TupleColumns(items))
    assert_equals_msgspec(structs, row_count)


def test_floats_equal_those_of_msgspec():
    rng = np.random.default_rng(0)
    powers = [2.0**exponent for exponent in range(-1074, 1024)]
    powers += [float(f"{digit}e{exponent}") for digit in (1, 5, 9) for exponent in range(-324, 309)]
    parts = [
        *(np.nextafter(powers, 0), powers, np.nextafter(powers, np.inf)),
        rng.integers(2**64, size=50_000, dtype=np.uint64).view(np.float64),
        np.arange(2000, dtype=np.uint64).view(np.float64),
        rng.integers(2**53, size=10_000) / 2.0 ** rng.integers(8, size=10_000),  # has ties
        rng.integers(10**6, size=10_000) / 10.0 ** rng.integers(-18, 14, size=10_000),
        rng.normal(size=10_000) * 10.0 ** rng.integers(-8, 20, size=10_000),
    ]
    values = np.concatenate(parts)
    assert_equals_msgspec(StructColumns(Pair, first=values, second=-values), len(values))


def test_times_equal_those_of_format_timestamps():
    rng = np.random.default_rng(0)
    units_ns = 1000 ** rng.integers(4, size=1000)
    times_ns = np.append(rng.integers(-(2**62), 2**62, 1000) // units_ns * units_ns, NO_TIME)
    assert_equals_msgspec(StructColumns(Pair, first=TimestampColumn(times_ns)), len(times_ns))
