"""`output.format`, against the nested snapshot, Kafka Connect's JsonConverter and InfluxDB."""

import functools
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamreg.config.output_format import build_snapshot_encoder
from streamreg.config.root import Config
from streamreg.reporting.output_formats.layout import FlatLayout
from streamreg.reporting.snapshot import encode_json
from streamreg.tools.java import resolve_maven_classpath
from streamreg.tools.local_broker import KAFKA_VERSION
from tests.support.harness import ProcessorHarness
from tests.support.influxdb import run_influxdb
from tests.support.samples import encode_message, parse_strict_json

START_SECONDS = 1_790_000_000
SETTINGS = {
    "input": {"series": "s", "time": "t", "time_unit": "s", "fields": {'x "1\\"': "f"}},
    "models": {
        "wear": {
            "formula": "y ~ trend()",
            "threshold": {"above": 500},
            "baseline": "10m",
            "out_of_sample": True,
            "tests": [
                {"term": "trend()"},
                {"term": "intercept"},
                {"term": "trend()", "alpha": 0.2},
            ],
        },
        "hourly": {"formula": 'y ~\n`x "1\\"`', "window": {"tumbling": "1h"}},
        'decayed, "a"=b': {"formula": "y ~ f", "window": {"half_life": "1h"}},
    },
}
ROW_COUNTS = {"long": 100, "single": 1, "pair": 2}


@functools.cache
def list_snapshots():
    """Return closed windows and current snapshots, some of whose figures are undefined."""
    rng, harness = np.random.default_rng(3), ProcessorHarness(config=Config(**SETTINGS))
    messages = [
        encode_message(s=name, t=START_SECONDS + 60 * i, y=i + noise, f=x)
        for name, row_count in ROW_COUNTS.items()
        for i, (x, noise) in enumerate(rng.normal(size=(row_count, 2)).tolist())
    ]
    outputs = harness.processor.process_batch(harness.decode_messages(messages))
    return [*outputs.closed_windows, *harness.processor.iter_snapshots()]


def encode_snapshots(output_format, snapshots=None):
    encode = build_snapshot_encoder(Config(**SETTINGS, output={"format": output_format}))
    return [encode(snapshot) for snapshot in snapshots or list_snapshots()]


def list_flat_records():
    return [parse_strict_json(line) for line in encode_snapshots("flat")]


def drop_nulls(record):
    return {key: value for key, value in record.items() if value is not None}


def list_leaves(node):
    if isinstance(node, dict):
        node = [value for key, value in node.items() if key not in ("term", "unscored_rows")]
    if isinstance(node, list):
        return [leaf for child in node for leaf in list_leaves(child)]
    return [] if node is None else [node]


def test_the_default_format_is_the_nested_snapshot():
    assert encode_snapshots("json") == list(map(encode_json, list_snapshots()))


def test_a_flat_record_has_every_value_of_its_snapshot():
    nested_records = [parse_strict_json(line) for line in encode_snapshots("json")]
    for nested, flat in zip(nested_records, list_flat_records(), strict=True):
        assert flat.pop("event_timestamp") == np.datetime64(flat["event_time"][:-1], "ms").view(int)
        assert nested["fit"].items() <= flat.items()
        assert {f"window_{k}": v for k, v in nested["window"].items()}.items() <= flat.items()
        assert sorted(list_leaves(flat), key=hash) == sorted(list_leaves(nested), key=hash)

    index = [(each["model"], each["series"]) for each in nested_records].index(("wear", "long"))
    nested, flat = nested_records[index], list_flat_records()[index]
    intercept, slope = nested["coefficients"]
    expected = {
        "intercept_estimate": intercept["estimate"],
        "trend_std_error": slope["std_error"],
        "trend_robust_p_value": slope["robust"]["p_value"],
        "trend_sequential_conf_low": slope["sequential"]["conf_low"],
        "trend_baseline_estimate": nested["baseline"]["coefficients"][1]["estimate"],
        "baseline_nobs": 10,
        "intercept_test_statistic": nested["tests"][1]["statistic"],
        "trend_test_alpha": 0.05,
        "trend_test2_alpha": 0.2,
        "crossing_state": nested["crossing"]["state"],
        "out_of_sample_rmse": nested["out_of_sample"]["rmse"],
    }
    assert drop_nulls({name: flat[name] for name in expected}) == expected


def test_a_model_has_fixed_columns_and_each_column_has_one_type():
    columns_by_model, types_by_column = defaultdict(set), defaultdict(set)
    for record in (records := list_flat_records()):
        columns_by_model[record["model"]].add(tuple(record))
        for name, value in drop_nulls(record).items():
            types_by_column[name].add(type(value))
    assert [len(each) for each in columns_by_model.values()] == [1, 1, 1]
    assert {len(types) for types in types_by_column.values()} == {1}
    assert (types_by_column["nobs"], types_by_column["df_resid"]) == ({int}, {float})
    assert {record["sigma"] is None for record in records} == {True, False}
    assert any(record["window_final"] and record["window_end"] for record in records)
    (hourly_columns,) = columns_by_model["hourly"]
    assert not [name for name in hourly_columns if re.search("crossing|baseline|sequential", name)]


def get_identifiers(terms):
    names = FlatLayout(terms, terms, ["sequential", "baseline"]).column_types
    return [name.removesuffix("_estimate") for name in names if name.endswith("_estimate")]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (["(Intercept)", "Speed", "log(x)", "a:b", "I(x^2)"], "intercept Speed log_x a_b I_x_2"),
        (["`PM2.5`", "`2nd`", "température", "温度"], "PM2_5 term_2nd temperature term_#"),
        (["(Intercept)", "intercept", "a:b", "a_b"], "intercept_# intercept a_b_# a_b"),
        (["T", "t", "I(x^2)", "I(x * 2)"], "T_# t_# I_x_2_# I_x_2_#"),
        (
            ["factor(mode)boost", "I(x > 3)TRUE", "poly(x, 2, raw = TRUE)1"],
            "factor_mode_boost I_x_3_TRUE poly_x_2_raw_TRUE_1",
        ),
        (["I(x > 3)TRUE", "I(x < 3)TRUE", "a1", "a-1"], "I_x_3_TRUE_# I_x_3_TRUE_# a1 a_1"),
        (["f", "response", "x", "x_robust"], "f_# response_# x_# x_robust_#"),
    ],
)
def test_a_term_has_a_readable_identifier_unless_that_would_collide(terms, expected):
    assert re.fullmatch(expected.replace("#", "[0-9a-f]{8}"), " ".join(get_identifiers(terms)))


TERM_PARTS = ["x", "X", "f", "_", ":", "é", "温", "2", "robust", "test", "baseline", "long" * 10]


@given(st.sets(st.lists(st.sampled_from(TERM_PARTS), min_size=1, max_size=3).map("".join)))
def test_columns_are_distinct_sql_names_in_any_order_of_terms(term_set):
    def list_columns(terms):
        return list(FlatLayout(terms, terms, []).column_types)

    terms = sorted(term_set)
    columns, fixed_count = list_columns(terms), len(list_columns([]))
    expected_count = fixed_count + len(terms) * (len(list_columns(["a"])) - fixed_count)
    assert len({name.lower() for name in columns}) == expected_count
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name) for name in columns)
    assert get_identifiers(terms[::-1]) == get_identifiers(terms)[::-1]


def test_kafka_connect_reads_each_record_with_its_schema(java):
    artifacts = (f"org.apache.kafka:connect-{name}:{KAFKA_VERSION}" for name in ("json", "api"))
    source_path = Path(__file__).parents[1] / "support" / "ConnectReader.java"
    output = subprocess.check_output(
        [java, "-cp", resolve_maven_classpath("+".join(artifacts)), source_path],
        input=b"\n".join(encode_snapshots("connect")),
    )
    java_classes = {float: "Double", int: "Long", bool: "Boolean", str: "String"}
    expected = [
        {name: [java_classes[type(value)], value] for name, value in drop_nulls(record).items()}
        | {"event_timestamp": ["Date", record["event_timestamp"]]}
        for record in list_flat_records()
    ]
    lines = [line for line in output.splitlines() if line.startswith(b"{")]
    assert list(map(parse_strict_json, lines)) == expected


def query_points(client):
    response = client.get("/query", params={"q": "SELECT * FROM streamreg", "epoch": "ns"})
    (table,) = response.json()["results"][0]["series"]
    return [drop_nulls(dict(zip(table["columns"], row, strict=True))) for row in table["values"]]


def test_influxdb_stores_each_record_under_any_series_name(tmp_path):
    expected_tags = {name: name for name in ("a b,c=d", "#温度", '"', "DOMAIN\\pump", "50%", " ")}
    expected_tags |= {
        "two\r\nlines": "two%0D%0Alines",
        "two%0D%0Alines": "two%250D%250Alines",
        "end\\": "end%5C",
        "a\\,b\\\\c\\\n": "a%5C,b%5C\\c\\%0A",
        "": None,
    }
    renamed = [msgspec.structs.replace(list_snapshots()[0], series=name) for name in expected_tags]
    expected = {}
    for record in list_flat_records():  # A later point replaces one with the same tags and time.
        point = drop_nulls(record) | {"formula": record["formula"].replace("\n", " ")}
        point["time"] = point.pop("event_timestamp") * 10**6
        expected[point["model"], point["series"], point.pop("event_time")] = point

    with run_influxdb(tmp_path) as client:
        response = client.post("/write", content=b"\n".join(encode_snapshots("influx")))
        assert response.status_code == 204, response.text
        points = query_points(client)
        assert len(points) == len(expected)
        assert [point for point in points if point not in expected.values()] == []

        response = client.post("/write", content=b"\n".join(encode_snapshots("influx", renamed)))
        assert response.status_code == 204, response.text
        tags = {point.get("series") for point in query_points(client)}
        assert tags == {*expected_tags.values(), *ROW_COUNTS}
