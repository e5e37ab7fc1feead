"""The daemon on a real broker, without faults."""

import json
import time

import pandas as pd
import pytest
from kafka.partitioner.default import murmur2

from tests.support.deployment import wait_until
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import (
    SAMPLE_POINTS,
    assert_fits_sample_points,
    encode_message,
    encode_sample_messages,
)


def test_power_plant_data_matches_statsmodels(deployment, shared_data):
    table = pd.read_csv(shared_data / "ccpp" / "Folds5x2_pp.csv", encoding="utf-8-sig")
    values = [encode_message(**row) for row in table.to_dict("records")]
    for partition, codec in enumerate(["gzip", "snappy", "zstd"]):
        deployment.send_messages(values[partition::3], partition=partition, compression_type=codec)
    deployment.settings["models"] = {"power": {"formula": "PE ~ AT + V + AP + RH"}}
    del deployment.settings["input"]["series"]
    deployment.run_until_caught_up()
    snapshot = deployment.read_latest_snapshots()["power/all"]
    assert_matches_statsmodels(snapshot, table[["AT", "V", "AP", "RH"]], table["PE"], rel=1e-8)


def test_several_topics_and_models_with_nested_pretty_json(deployment):
    deployment.create_topic(second_topic := f"{deployment.name}-second")
    deployment.settings["input"] = {
        "topics": [deployment.input_topic, second_topic],
        "series": "$key",
        "fields": {"z": "payload.z"},
    }
    test = {"term": "x", "null_value": -0.3, "alternative": "greater", "alpha": 0.03}
    test["method"] = "classical"
    deployment.settings["models"]["n"] = {"formula": "z ~ x", "tests": [test]}
    deployment.send_messages(encode_sample_messages(), key=b"a")
    nested = [
        json.dumps({"x": x, "payload": {"z": z}}, indent=2).encode() for x, z in SAMPLE_POINTS
    ]
    deployment.send_messages(nested, second_topic, key=b"b")
    deployment.run_until_caught_up()
    latest = deployment.read_latest_snapshots()
    assert sorted(latest) == ["m/a", "n/b"]
    for snapshot in latest.values():
        assert_fits_sample_points(snapshot)
    (result,) = latest["n/b"]["tests"]
    assert (result["p_value"], result["reject"]) == (pytest.approx(0.025009, abs=1e-6), True)
    assert deployment.read_rejections() == []
    for record in deployment.read_records(deployment.output_topic):
        assert record.partition == (murmur2(record.key) & 0x7FFFFFFF) % 3


def test_invalid_messages_are_rejected_once_across_a_restart(deployment):
    values = encode_sample_messages(s="a")
    invalid_values = [None, b"", b"\xff", b'{"s": "a", "x": 1, "y"', b"[" * 900_000]
    deployment.send_messages(values[:2] + invalid_values + values[2:4], partition=1)
    assert "4 rejected, 1 tombstones" in deployment.run_until_caught_up().log
    deployment.send_messages(values[4:], partition=2)
    deployment.run_until_caught_up()
    assert_fits_sample_points(deployment.read_latest_snapshots()["m/a"])
    rejected_offsets = [
        (r["reason"], r["topic"], r["partition"], r["offset"]) for r in deployment.read_rejections()
    ]
    assert rejected_offsets == [
        ("malformed", deployment.input_topic, 1, offset) for offset in (3, 4, 5, 6)
    ]


def test_only_committed_transactions_count(deployment):
    producer = deployment.create_producer(transactional_id=f"{deployment.name}-sensor")
    for end_transaction in (producer.abort_transaction, producer.commit_transaction, lambda: None):
        producer.begin_transaction()
        for value in encode_sample_messages(s="a"):
            producer.send(deployment.input_topic, value, partition=0)
        producer.flush()
        end_transaction()
    deployment.run_until_caught_up()
    assert_fits_sample_points(deployment.read_latest_snapshots()["m/a"])

    deployment.send_messages(encode_sample_messages(s="behind"))
    instance = deployment.start("--until-caught-up").wait_for_phase()
    producer.abort_transaction()
    assert instance.process.wait(30) == 0
    assert_fits_sample_points(deployment.read_latest_snapshots()["m/behind"])


def test_live_queries_metrics_silence_and_shutdown(deployment):
    deployment.settings["output"]["every"] = "1h"
    instance = deployment.start().wait_for_phase()
    values = encode_sample_messages(s="hall 1/pümp?")
    deployment.send_messages([*values[:2], None, b"{"], partition=1)
    path = "hall%201%2Fp%C3%BCmp%3F"
    assert instance.wait_for_snapshot(path, 2)["status"] == "insufficient_data"
    time.sleep(2.5)  # Longer than the session timeout.
    deployment.send_messages(values[2:], partition=1)
    assert_fits_sample_points(instance.wait_for_snapshot(path, 5))
    assert [snapshot["fit"]["nobs"] for snapshot in deployment.read_snapshots()] == [2]

    assert instance.get("/healthz")[0] == instance.get("/readyz")[0] == 200
    assert instance.get("/v1/models/m/series/other")[0] == 404
    assert instance.get("/v1/models/other/series/a")[0] == 404
    metrics = instance.get("/metrics")[1]
    assert 'streamreg_rejected_total{reason="malformed"} 1.0' in metrics
    assert "streamreg_tombstones_total 1.0" in metrics

    instance.stop()
    assert instance.log.count("reading 3 partitions") == 1
    assert_fits_sample_points(deployment.read_snapshots()[-1])


def test_a_burst_is_published_although_silence_follows(deployment):
    deployment.start().wait_for_phase()
    deployment.send_messages(encode_sample_messages(s="a"), partition=2)
    assert_fits_sample_points(wait_until(deployment.read_latest_snapshots)["m/a"])


def test_more_series_than_one_commit_publishes(deployment):
    deployment.send_messages([encode_message(s=series, x=1, y=1) for series in range(12_000)])
    deployment.run_until_caught_up()
    deployment.run_until_caught_up()
    assert sorted(int(s["series"]) for s in deployment.read_snapshots()) == list(range(12_000))
