"""`input.shared` on one processor, against pandas' merge_asof."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest

from streamreg.core.durations import SECOND_NS
from streamreg.pipeline.watermarks import WatermarkUpdate
from tests.support.changelog import CompactedTopic
from tests.support.harness import NOW_MS, ProcessorHarness
from tests.support.oracle import assert_matches_statsmodels
from tests.support.protobuf import CompiledSchema
from tests.support.solar import (
    FORMULA,
    INPUT_SETTINGS,
    START_SECONDS,
    WITHIN_SECONDS,
    assert_fits_match,
    assert_matches_merge_asof,
    encode_rows,
    generate_rows,
    merge_readings,
    sort_by_time,
)

NOW_NS = NOW_MS * 10**6
READINGS, RESPONSES = generate_rows()
ARRIVAL_ORDERS = {
    "readings before equal times": sort_by_time(READINGS + RESPONSES),
    "readings after equal times": sort_by_time(RESPONSES + READINGS),
    "readings first": READINGS + RESPONSES,
    "readings last": RESPONSES + READINGS,
    "one series at a time": READINGS + sorted(RESPONSES, key=lambda row: row["inverter"]),
}


@pytest.fixture(autouse=True)
def set_wall_time(monkeypatch):
    def set_time(seconds):
        for module in ("join", "field_store"):
            target = f"streamreg.pipeline.shared.{module}.get_wall_time"
            monkeypatch.setattr(target, lambda: NOW_NS + round(seconds * SECOND_NS))

    set_time(0)
    return set_time


def create_harness(formula=FORMULA, **settings):
    return ProcessorHarness(formula, **INPUT_SETTINGS | settings)


def process_rows(harness, rows, batch_size=None, restores=False):
    topic = CompactedTopic()
    for start in range(0, len(rows), batch_size or len(rows)):
        harness.process_messages(encode_rows(rows[start:][:batch_size]))
        if restores:
            topic.commit(harness)
            topic.restore(harness)
    return harness


def pass_time(harness, seconds):
    """Fire the timers as if all input had been processed `seconds` after NOW_NS."""
    update = WatermarkUpdate(NOW_NS, np.zeros(0, int), is_caught_up=True)
    complete_time_ns = NOW_NS + round(seconds * SECOND_NS)
    harness.record_outputs(harness.processor.advance_watermark(update, {}, complete_time_ns))
    return harness.record_outputs(harness.processor.expire_idle_series(update))


def assert_matches_all_rows(harness, readings=READINGS, responses=RESPONSES):
    assert_matches_merge_asof(harness.snapshots, harness.counters, readings, responses)


@pytest.mark.parametrize("order", ARRIVAL_ORDERS)
def test_every_arrival_order_gives_the_fit_of_merge_asof(order):
    rows = ARRIVAL_ORDERS[order]
    harness = process_rows(create_harness(), rows, 197, restores=True).finish_input()
    assert_matches_all_rows(harness)
    assert harness.counters.unpaired["m"] > 0
    assert (harness.counters.messages, harness.counters.filtered) == (len(rows), 0)
    assert harness.rejections == []


def test_readings_within_the_lateness_are_awaited():
    readings, responses = generate_rows(40, inverter_count=1)
    generator = random.Random(1)
    arrivals = [(row["t"] + generator.uniform(0, 700), row) for row in readings]
    arrivals += [(row["t"], row) for row in responses]
    rows = [row for _, row in sorted(arrivals, key=lambda pair: pair[0])]
    harness = process_rows(create_harness(lateness="700s"), rows, batch_size=2)
    assert 0 < harness.counters.rows["m"] < len(responses)
    assert_matches_all_rows(harness.finish_input(), readings, responses)


def test_a_backlog_that_follows_newer_rows_takes_its_own_readings():
    readings, responses = generate_rows(36, inverter_count=1)
    rows = sort_by_time(responses + readings)
    rows = rows[:48] + rows[84:96] + rows[48:84] + rows[96:]
    harness = process_rows(create_harness(), rows, batch_size=1).finish_input()
    assert_matches_all_rows(harness, readings, responses)


def test_timeouts_release_the_rows_of_a_silent_station():
    readings, responses = generate_rows(50)
    harness = process_rows(create_harness(lateness="20s"), readings + responses)
    joined = merge_readings(readings, responses)
    is_final = joined.t + 20 < readings[-1]["t"]
    assert pass_time(harness, 15).counters.rows["m"] == is_final.sum()
    assert_fits_match(pass_time(harness, 25).snapshots, joined.dropna())
    assert harness.counters.unpaired["m"] == 0
    assert_matches_all_rows(pass_time(harness, 35), readings, responses)
    assert harness.counters.unpaired["m"] > 0


@pytest.mark.parametrize("model", [{}, {"alerts": {"steep": {"when": "slope", "above": 9}}}])
def test_a_gross_first_reading_is_withdrawn_from_the_fits_that_used_it(model, set_wall_time):
    readings, responses = generate_rows(22, inverter_count=1)
    readings[0] |= {"irradiance": 1e9}
    harness, topic = create_harness(model=model), CompactedTopic()
    steps = itertools.batched(sort_by_time(readings + responses), 6, strict=True)
    for index, step_rows in enumerate(steps):
        set_wall_time(60 * index)
        process_rows(harness, step_rows)
        for seconds in (60 * index + 15, 60 * index + 30):
            set_wall_time(seconds)
            pass_time(harness, seconds)
        topic.commit(harness)
        topic.restore(harness)
        if index == 1:
            assert harness.snapshots["m/north-0"]["coefficients"][1]["estimate"] < 1e-6
    assert harness.finish_input().reasons == ["outlier"]
    assert_matches_all_rows(harness, readings[1:], responses)


def process_live_steps(harness, steps, set_wall_time, step_seconds=60):
    """Process each step, and fire the timers twice before the next."""
    for index, step_rows in enumerate(steps):
        set_wall_time(step_seconds * index)
        process_rows(harness, step_rows)
        for fraction in (0.25, 0.75):
            set_wall_time(seconds := step_seconds * (index + fraction))
            pass_time(harness, seconds)
    return harness.finish_input()


def test_a_refit_counts_an_unpaired_row_once(set_wall_time):
    readings, responses = generate_rows(24, inverter_count=1)
    readings = readings[4:]
    readings[0] |= {"irradiance": 1e9}
    steps = itertools.batched(sort_by_time(readings + responses), 4, strict=True)
    harness = process_live_steps(create_harness(), steps, set_wall_time)
    assert_matches_all_rows(harness, readings[1:], responses)


def test_a_series_with_a_fit_takes_no_gross_first_reading_of_a_new_key(set_wall_time):
    readings, responses = generate_rows(48, inverter_count=1)
    for row in readings + responses:
        if row["t"] >= START_SECONDS + 150 * 24:
            row["plant"] += "-new"
    gross_reading = readings.pop(24) | {"irradiance": 1e9}
    steps = itertools.batched(sort_by_time([gross_reading, *readings, *responses]), 6, strict=False)
    harness = process_live_steps(create_harness(), steps, set_wall_time)
    assert harness.reasons == ["outlier"]
    assert_matches_all_rows(harness, readings, responses)


def test_a_steady_upload_through_several_partitions_gives_no_row_a_stale_reading(set_wall_time):
    """In each tenth of a second, the last but one reading of each station is still in transit."""
    readings, responses = generate_rows(40, inverter_count=1)
    steps = [[] for _ in range(6)]
    for row in responses + readings:
        index, step = divmod((row["t"] - START_SECONDS) // 150, 8)
        steps[index + ("irradiance" in row and step == 4)].append(row)
    harness = pass_time(create_harness(), 0)
    process_live_steps(harness, map(sort_by_time, steps), set_wall_time, step_seconds=0.1)
    assert_matches_all_rows(harness, readings, responses)


def test_live_rows_are_released_once_their_readings_have_settled(set_wall_time):
    readings, responses = generate_rows(30, inverter_count=1)
    harness = process_rows(pass_time(create_harness(), 0), readings + responses)
    for seconds in (1, 2):
        assert harness.counters.rows["m"] == 0
        set_wall_time(seconds)
        pass_time(harness, seconds)
    assert harness.counters.rows["m"] == sum(row["t"] < readings[-1]["t"] for row in responses)


def test_rows_wait_for_a_station_that_is_catching_up(set_wall_time):
    harness = process_rows(create_harness(), RESPONSES)
    set_wall_time(100)
    pass_time(process_rows(harness, READINGS[:30]), 105)
    assert_matches_all_rows(process_rows(harness, READINGS[30:]).finish_input())


@pytest.mark.parametrize(
    ("changes", "reason", "detail"),
    [
        ({"irradiance": "dark"}, "not_a_number", 'irradiance is "dark", not a finite number'),
        ({"irradiance": None}, "missing_field", "irradiance is missing"),
        ({"irradiance": 1e6}, "outlier", "irradiance is 1000000"),
        ({"plant": None}, "missing_field", "(input.shared.key)"),
        ({"plant": [1]}, "bad_series", "(input.shared.key)"),
        ({"t": None}, "missing_field", "t is missing"),
        ({"t": 86_400}, "bad_time", "1970-01-02"),
        ({"plant": None, "irradiance": None, "inverter": "a", "power": 1}, "missing_field", "key)"),
        ({"inverter": "station"}, "missing_field", "a shared reading must have no inverter"),
        ({"irradiance": "dark", "inverter": "a", "power": 1}, "not_a_number", "irradiance is"),
    ],
)
def test_a_bad_row_is_rejected_once_and_changes_no_fit(changes, reason, detail):
    rows = list(ARRIVAL_ORDERS["readings before equal times"])
    rows.insert(200, {"plant": "north", "t": rows[200]["t"], "irradiance": 500} | changes)
    models = {"m": {"formula": FORMULA}, "square": {"formula": "power ~ I(irradiance^2)"}}
    harness = process_rows(create_harness(models=models), rows[:201])
    process_rows(harness, rows[201:]).finish_input()
    (rejection,) = harness.rejections
    assert (rejection.reason, rejection.offset) == (reason, 200)
    assert detail in rejection.detail
    assert rejection.value == encode_rows(rows)[200]
    assert_matches_all_rows(harness)


def test_duplicates_sentinels_and_unused_fields_are_counted_once():
    sentinel = READINGS[30] | {"t": READINGS[30]["t"] + 1, "irradiance": -999}
    wind = {"plant": "north", "t": START_SECONDS, "wind": 3}
    rows = [*READINGS[:31], READINGS[28], sentinel, wind, *READINGS[31:], *RESPONSES]
    shared = INPUT_SETTINGS["shared"] | {"fields": ["irradiance", "wind"]}
    harness = process_rows(create_harness(missing=-999, shared=shared), rows).finish_input()
    counters = harness.counters
    assert (counters.duplicates, counters.missing["m"], counters.filtered) == (1, 1, 1)
    assert harness.rejections == []
    assert_matches_all_rows(harness)


def test_a_model_without_shared_fields_learns_at_once():
    models = {"m": {"formula": FORMULA}, "other": {"formula": "power ~ t"}}
    rows = [*RESPONSES, *READINGS[:4]]
    harness = process_rows(create_harness(models=models), rows)
    assert harness.rejections == []
    assert_fits_match(harness.snapshots, pd.DataFrame(RESPONSES), ["t"], model="other")


def test_a_row_keeps_its_own_value_and_follows_its_own_key():
    responses = [
        row | {"plant": "south"} if row["inverter"] == "north-1" and index % 5 else row
        for index, row in enumerate(RESPONSES)
    ]
    own_rows = [
        {"inverter": "own", "t": row["t"], "irradiance": row["irradiance"], "power": index % 7}
        for index, row in enumerate(READINGS[::2])
    ]
    rows = sort_by_time(responses + READINGS + own_rows)
    harness = process_rows(create_harness(), rows, batch_size=200).finish_input()
    pairs = pd.concat([merge_readings(READINGS, responses).dropna(), pd.DataFrame(own_rows)])
    assert_fits_match(harness.snapshots, pairs)


def test_the_key_may_be_an_alias_of_the_kafka_key_and_part_of_the_series():
    rows = ARRIVAL_ORDERS["readings last"]
    harness = create_harness(series=["plant", "inverter"], fields={"plant": "$key"})
    values = encode_rows({k: v for k, v in row.items() if k != "plant"} for row in rows)
    harness.process_messages(values, [row["plant"].encode() for row in rows]).finish_input()
    pairs = merge_readings(READINGS, RESPONSES).dropna()
    assert_fits_match(harness.snapshots, pairs.assign(inverter=pairs.plant + "/" + pairs.inverter))


def test_long_format_composes_with_pairing():
    generator = random.Random(2)
    temperatures = [row | {"t": row["t"] - 2, "temp": generator.random()} for row in RESPONSES]
    rows = [
        {key: row[key] for key in ("plant", "inverter", "t") if key in row}
        | {"name": name, "value": row[name]}
        for name, part in (("temp", temperatures), ("power", RESPONSES), ("irradiance", READINGS))
        for row in part
    ]
    harness = create_harness(
        f"{FORMULA} + temp", readings={"name": "name", "value": "value"}, pair_within="5s"
    )
    process_rows(harness, sort_by_time(rows), batch_size=500, restores=True).finish_input()
    joined = merge_readings(READINGS, RESPONSES).assign(temp=[row["temp"] for row in temperatures])
    assert_fits_match(harness.snapshots, joined.dropna(), ["irradiance", "temp"])
    assert harness.counters.unpaired["m"] == joined.irradiance.isna().sum()
    assert harness.rejections == []


def test_where_factors_lags_and_pooling_use_the_shared_values():
    readings = [row | {"sky": "clear" if row["t"] % 900 < 400 else "overcast"} for row in READINGS]
    models = {
        "bright": {"formula": FORMULA, "where": 'irradiance > 300 & sky == "clear"'},
        "factor": {"formula": "power ~ factor(sky)", "levels": {"sky": ["clear", "overcast"]}},
        "lagged": {"formula": "power ~ lag(irradiance, 1)"},
        "pooled": {"formula": FORMULA, "series": []},
    }
    shared = INPUT_SETTINGS["shared"] | {"fields": ["irradiance", "sky"]}
    harness = create_harness(models=models, shared=shared)
    process_rows(harness, sort_by_time(RESPONSES + readings), 300, restores=True).finish_input()
    assert harness.rejections == []
    joined, snapshots = merge_readings(readings, RESPONSES), harness.snapshots
    pairs = joined.dropna()
    bright = pairs[(pairs.irradiance > 300) & (pairs.sky == "clear")]
    assert_fits_match(snapshots, bright, model="bright")
    assert harness.counters.filtered_rows["bright"] == len(pairs) - len(bright)
    assert_fits_match(snapshots, pairs.assign(x=pairs.sky == "overcast"), ["x"], model="factor")
    lagged = joined.assign(x=joined.groupby("inverter").irradiance.shift()).dropna()
    assert_fits_match(snapshots, lagged, ["x"], model="lagged")
    assert_matches_statsmodels(snapshots["pooled/all"], pairs[["irradiance"]], pairs.power, 1e-6)


def test_a_reading_is_not_judged_again_against_the_copies_that_pass_where():
    readings, responses = generate_rows(30, inverter_count=1)
    for row, value in zip(readings[::2], [100, 280, 190, 500, 501, 900, 500], strict=False):
        row["irradiance"] = value
    harness = create_harness(model={"where": "irradiance > 300"})
    pairs = merge_readings(readings, responses).query("irradiance > 300")
    assert process_rows(harness, readings + responses).finish_input().rejections == []
    assert_fits_match(harness.snapshots, pairs)


def test_filtered_readings_at_night_make_no_outlier_of_one_at_dawn():
    readings, responses = generate_rows(inverter_count=1)
    for row, value in zip(readings[::2], [0, 0.1] * 12 + [400, 1, 500], strict=False):
        row["irradiance"] = value
    spike = readings[80] | {"t": readings[80]["t"] + 1, "irradiance": 1e6}
    harness = create_harness(model={"where": "irradiance > 50 & power > 0"})
    process_rows(harness, sort_by_time([*readings, spike, *responses]), 150, restores=True)
    assert [each.value for each in harness.finish_input().rejections] == encode_rows([spike])
    pairs = merge_readings(readings, responses).query("irradiance > 50 & power > 0")
    assert_fits_match(harness.snapshots, pairs)


def test_one_proto3_type_serves_both_kinds_of_message(tmp_path):
    """A default is a station's reading, but no value of an inverter. An explicit zero is one."""
    schema = CompiledSchema("""syntax = "proto3";
        enum Sky { CLEAR = 0; OVERCAST = 1; }
        message Row { string plant = 1; string inverter = 2; int64 t = 3; double power = 4;
                      double irradiance = 5; Sky sky = 6; optional double wind = 7; }""")
    readings = [
        row | {"sky": "OVERCAST" if index % 3 else "CLEAR", "wind": index % 7}
        for index, row in enumerate(READINGS)
    ]
    readings[20]["irradiance"] = 0
    responses = [row | {"wind": 0} if row["t"] % 900 < 400 else row for row in RESPONSES]
    harness = create_harness(
        f'{FORMULA} + wind + I(sky == "CLEAR")',
        shared=INPUT_SETTINGS["shared"] | {"fields": ["irradiance", "sky", "wind"]},
        **schema.write_settings(tmp_path, "Row"),
    )
    create_message = schema.get_class("Row")
    values = [create_message(**row).SerializeToString() for row in readings + responses]
    assert harness.process_messages(values).finish_input().rejections == []
    pairs = merge_readings(readings, RESPONSES).dropna()
    pairs = pairs.assign(wind=pairs.wind.where(pairs.t % 900 >= 400, 0), sky=pairs.sky == "CLEAR")
    assert_fits_match(harness.snapshots, pairs, ["irradiance", "wind", "sky"])


def test_windows_and_restarts_get_the_rows_that_waited():
    responses = [row | {"overhaul": int(row["t"] >= START_SECONDS + 9600)} for row in RESPONSES]
    models = {
        "hourly": {"formula": FORMULA, "window": {"tumbling": "1h"}},
        "restarted": {"formula": FORMULA, "restart": {"field": "overhaul"}},
    }
    harness = process_rows(create_harness(models=models), responses + READINGS, 300, restores=True)
    pairs = merge_readings(READINGS, responses).dropna()
    assert_fits_match(
        harness.finish_input().snapshots, pairs[pairs.overhaul == 1], model="restarted"
    )
    closed = pairs[pairs.t // 3600 < pairs.t.max() // 3600]
    assert sorted(window["fit"]["nobs"] for window in harness.closed_windows) == sorted(
        closed.groupby(["inverter", closed.t // 3600]).size()
    )
    assert harness.rejections == []


def test_rows_beyond_the_limits_are_counted_or_rejected(monkeypatch):
    monkeypatch.setattr("streamreg.config.shared_spec.MAX_HISTORY_BYTES", 1200)
    monkeypatch.setattr("streamreg.config.shared_spec.MAX_WAITING_BYTES", 20_000)
    harness = process_rows(create_harness(), RESPONSES, batch_size=50)
    assert len(RESPONSES) - 320 < harness.counters.unpaired["m"] < len(RESPONSES)
    counters = process_rows(harness, READINGS).finish_input().counters
    assert counters.rows["m"] + counters.unpaired["m"] == len(RESPONSES)

    harness = process_rows(create_harness(), READINGS, batch_size=40, restores=True)
    counters = process_rows(harness, RESPONSES).finish_input().counters
    joined = merge_readings(READINGS, RESPONSES)
    is_retained = joined.t >= READINGS[2 * 32]["t"]
    assert_fits_match(harness.snapshots, joined[is_retained].dropna())
    assert counters.rejected == {"late": (~is_retained).sum()}


def test_idle_keys_expire_with_their_stored_state():
    harness, topic = create_harness(expire_after="1m"), CompactedTopic()
    topic.commit(process_rows(harness, READINGS))
    topic.commit(pass_time(harness, WITHIN_SECONDS))
    assert topic.restore(harness).processor.store.side_stores[0].series_index.series_count == 2
    topic.commit(pass_time(harness, 2 * WITHIN_SECONDS))
    process_rows(topic.restore(harness), RESPONSES).finish_input()
    assert harness.counters.unpaired["m"] == len(RESPONSES)
