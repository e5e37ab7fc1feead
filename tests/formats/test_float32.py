import struct

import polars as pl
import pytest

from tests.cli.runner import run_cli
from tests.support.harness import ProcessorHarness
from tests.support.registry import MockSchemaRegistry, build_record_schema
from tests.support.samples import (
    SAMPLE_POINTS,
    assert_fits_sample_points,
    encode_message,
    encode_sample_messages,
)


def round_to_float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def test_avro_float_sentinel_is_missing():
    schema = build_record_schema(x="float", y="float")
    with MockSchemaRegistry() as registry:
        messages = [
            registry.encode(schema, {"x": x, "y": y}) for x, y in [*SAMPLE_POINTS, (6, -999.9)]
        ]
        harness = ProcessorHarness(
            format="avro", schema_registry={"url": registry.url}, missing=[-999.9]
        )
        harness.process_messages(messages).finish_input()
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert (harness.counters.missing["m"], harness.reasons) == (1, [])


@pytest.mark.parametrize(
    ("sentinel", "text"),
    [
        (-999.9, "-999.9000244140625"),
        (-999.9, "-999.900024"),
        (-999.9, '"-999.9000244140625"'),
        (-9999.9, "-9999.900391"),
        (-999.9000244140625, "-999.9"),
        (3.4028235e38, "3.4028234663852886e38"),
        (99999999, "1.0E8"),
    ],
)
def test_sentinel_matches_its_32_bit_value_in_json(sentinel, text):
    messages = [*encode_sample_messages(), b'{"x": 6, "y": %s}' % text.encode()]
    harness = ProcessorHarness(missing=[sentinel]).process_messages(messages).finish_input()
    assert_fits_sample_points(harness.snapshots["m/all"])
    assert (harness.counters.missing["m"], harness.reasons) == (1, [])


@pytest.mark.parametrize(
    ("sentinel", "reading"),
    [(-999.9, -999.90001), (1e-60, 0), (1e-9, 0), (1e300, 1), (-999.9, round_to_float32(0.1))],
)
def test_other_readings_are_learned_unchanged(sentinel, reading):
    harness = ProcessorHarness("y ~ 1", missing=[sentinel])
    harness.process_messages([encode_message(y=reading)]).finish_input()
    assert harness.snapshots["m/all"]["fit"]["response_mean"] == reading


def test_range_includes_the_32_bit_values_of_its_bounds():
    readings = [round_to_float32(0.7), round_to_float32(99.9), 0.69999999, 99.900001]
    assert readings[0] < 0.7 < 99.9 < readings[1]
    harness = ProcessorHarness("y ~ 1", ranges={"y": [0.7, 99.9]})
    harness.process_messages([encode_message(y=y) for y in readings])
    assert [(r.offset, r.reason) for r in harness.rejections] == [
        (2, "out_of_range"),
        (3, "out_of_range"),
    ]


@pytest.mark.parametrize(
    ("allowed", "included", "excluded"),
    [(0.1, round_to_float32(0.1), 0.1000001), (2**24 + 1, 2**24 + 1, 2**24)],
)
def test_where_matches_32_bit_fractions_and_exact_integers(allowed, included, excluded):
    messages = [*encode_sample_messages(mode=included), encode_message(x=6, y=0, mode=excluded)]
    harness = ProcessorHarness(where={"mode": allowed}).process_messages(messages).finish_input()
    assert_fits_sample_points(harness.snapshots["m/all"])


def test_parquet_float32_sentinel_is_missing_in_fit_and_replay(tmp_path):
    path, config_path = tmp_path / "rows.parquet", tmp_path / "config.yaml"
    schema = {"x": pl.Float32, "y": pl.Float32}
    pl.DataFrame([*SAMPLE_POINTS, (6, -999.9)], schema, orient="row").write_parquet(path)
    config_path.write_text("input: {missing: [-999.9]}\nmodels: {m: {formula: y ~ x}}")
    assert_fits_sample_points(run_cli("fit", path, "y ~ x", "--na=-999.9", "--json").snapshot)
    assert_fits_sample_points(run_cli("replay", path, "-c", config_path).snapshot)
