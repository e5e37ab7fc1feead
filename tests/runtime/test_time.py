"""Windows, pairing and alerts through a real broker, against `replay` of the same rows."""

import json
import random
import signal
import time

import numpy as np
import pandas as pd
import pytest

from streamreg.cli.main import main
from tests.support.deployment import wait_until
from tests.support.oracle import assert_matches_statsmodels
from tests.support.results import group_by_record_kind
from tests.support.samples import (
    assert_fits_sample_points,
    encode_message,
    encode_sample_messages,
    parse_strict_json,
)

START_SECONDS = 1_700_000_000
RULES = {
    "steep": {"when": "slope", "above": 1.5, "clear": 1.2, "for": "1m"},
    "drifted": {"when": "bias", "above": 1, "baseline": "10m", "over": "2m"},
    "changed": {"when": "change"},
    "silent": {"when": "silence", "for": "5m"},
}
MODELS = {
    "m": {"formula": "y ~ x", "window": {"half_life": "3m"}, "alerts": RULES},
    "all": {"formula": "y ~ x"},
    "tumbling": {"formula": "y ~ x", "window": {"tumbling": "5m"}},
}


def generate_messages(duration_seconds=4000):
    rng = np.random.default_rng(1)
    for t in range(duration_seconds):
        for series in "abc":
            x, noise = rng.normal(size=2).tolist()
            is_faulty = series == "b" and 1500 < t < 2500
            if not (series == "c" and 2000 < t < 2400):
                yield encode_message(
                    s=series, t=START_SECONDS + t, x=x, y=x + 0.3 * noise + is_faulty * (x + 3)
                )


@pytest.mark.parametrize("scenario", ["back-filled", "back-filled, shared", "live with kills"])
def test_kafka_results_match_replay(deployment, scenario, tmp_path, capsys):
    settings, values = deployment.settings, list(generate_messages())
    settings["input"] |= {"time": "t", "time_unit": "s", "lateness": "1m"}
    settings["models"] = MODELS
    settings["kafka"]["client"] |= {
        "max_partition_fetch_bytes": 20_000,
        "group_instance_id": "only",
    }
    (tmp_path / "c.yaml").write_text(json.dumps(settings))
    (tmp_path / "rows").write_bytes(b"\n".join(values))
    assert main(["replay", str(tmp_path / "rows"), "-c", str(tmp_path / "c.yaml")]) == 0
    expected = group_by_record_kind(
        list(map(parse_strict_json, capsys.readouterr().out.splitlines()))
    )
    assert {alert["alert"] for alert in expected["alerts"]} == set(RULES)

    rng = random.Random(1)
    if scenario.startswith("back-filled"):
        instances = []
        if scenario.endswith("shared"):
            del settings["kafka"]["client"]["group_instance_id"]
            instances = deployment.start_instances(3)
        # In one transaction, so that instances which are running find a backlog too.
        producer = deployment.create_producer(transactional_id=f"{deployment.name}-history")
        producer.begin_transaction()
        partitions = [rng.randrange(3) for _ in values]
        for partition, value in sorted(
            zip(partitions, values, strict=True), key=lambda pair: pair[0]
        ):
            producer.send(deployment.input_topic, value, partition=partition)
        for instance in instances:
            instance.process.send_signal(signal.SIGSTOP)
        producer.commit_transaction()
        wait_until(lambda: len(deployment.read_records(deployment.input_topic)) == len(values))
        for instance in instances:
            instance.process.send_signal(signal.SIGCONT)
        wait_until(lambda: not instances or deployment.sum_committed_offsets() >= len(values))
        for instance in instances:
            instance.stop()
    else:
        producer = deployment.create_producer()
        for start in range(0, len(values), 600):
            if start % 4800 == 0:
                instance = deployment.start().wait_for_phase()
            for value in values[start : start + 600]:
                producer.send(
                    deployment.input_topic, value, key=parse_strict_json(value)["s"].encode()
                )
            producer.flush()
            time.sleep(rng.uniform(0, 0.1))
            if start % 4800 == 4200:
                instance.process.kill()
        instance.process.kill()
    deployment.run_until_caught_up()
    alerts = [
        parse_strict_json(record.value)
        for record in deployment.read_records(f"{deployment.name}-alerts")
    ]
    assert deployment.read_rejections() == []
    assert group_by_record_kind(deployment.read_snapshots() + alerts) == expected


def test_a_silent_sensor_closes_its_window_and_raises_its_alert(deployment):
    deployment.settings["input"] |= {"time": "t", "time_unit": "s", "lateness": "200ms"}
    rule = {"silent": {"when": "silence", "for": "1s"}}
    deployment.settings["models"]["m"] |= {"window": {"tumbling": "1s"}, "alerts": rule}
    instance = deployment.start().wait_for_phase()
    deployment.send_messages(encode_sample_messages(s="a", t=START_SECONDS))
    (closed,) = wait_until(lambda: [s for s in deployment.read_snapshots() if s["window"]["final"]])
    assert_fits_sample_points(closed)
    (alert,) = wait_until(lambda: parse_strict_json(instance.get("/v1/alerts")[1])["alerts"])
    assert (alert["series"], alert["alert"], alert["state"]) == ("a", "silent", "firing")
    deployment.send_messages(encode_sample_messages(s="a", t=START_SECONDS - 2)[:1])
    assert [rejection["reason"] for rejection in wait_until(deployment.read_rejections)] == ["late"]
    instance.stop()
    assert sum(snapshot["window"]["final"] for snapshot in deployment.read_snapshots()) == 1


def test_infrequent_uploads_correct_their_windows_across_a_kill(deployment):
    deployment.settings["input"] |= {"time": "t", "time_unit": "ms", "lateness": "200ms"}
    deployment.settings["models"]["m"] |= {"window": {"tumbling": "1s"}}
    x, y = np.random.default_rng(0).normal(size=(2, 30)).tolist()
    messages = [
        encode_message(s="a", t=START_SECONDS * 1000 + 100 * i, x=x[i], y=y[i]) for i in range(30)
    ]

    def upload_rows(start, end, expected_count):
        def read_final_snapshots():
            snapshots = [s for s in deployment.read_snapshots() if s["window"]["final"]]
            return len(snapshots) >= expected_count and snapshots

        deployment.send_messages(messages[start:end])
        return wait_until(read_final_snapshots)

    instance = deployment.start().wait_for_phase()
    upload_rows(0, 5, expected_count=1)
    upload_rows(5, 16, expected_count=3)
    instance.process.kill()
    instance = deployment.start().wait_for_phase()
    snapshots = upload_rows(16, 30, expected_count=5)
    emissions = [(s["fit"]["nobs"], s.get("correction", False)) for s in snapshots]
    assert emissions == [(5, False), (10, True), (6, False), (10, True), (10, False)]
    assert_matches_statsmodels(snapshots[1], x[:10], y[:10])
    assert_matches_statsmodels(snapshots[3], x[10:20], y[10:20])
    assert instance.wait_for_snapshot("a", nobs=10)["window"] == snapshots[4]["window"]
    instance.stop()
    assert deployment.read_rejections() == []


def test_air_quality_split_over_two_topics_matches_the_fit_of_the_table(deployment, shared_data):
    table = pd.read_csv(shared_data / "airquality" / "AirQualityUCI.csv", sep=";", decimal=",")
    table = table.dropna(subset="Date").rename(columns={"PT08.S1(CO)": "x", "CO(GT)": "y"})
    times = pd.to_datetime(table["Date"] + table["Time"], format="%d/%m/%Y%H.%M.%S").astype(str)
    deployment.create_topic(reference := f"{deployment.name}-reference", 2)
    deployment.settings["kafka"]["client"]["max_partition_fetch_bytes"] = 20_000
    deployment.settings["input"] = {
        "topics": [deployment.input_topic, reference],
        "time": "t",
        "missing": [-200],
        "pair_within": "30m",
    }
    for name, topic in (("y", reference), ("x", deployment.input_topic)):
        deployment.send_messages(
            [encode_message(t=t, **{name: v}) for t, v in zip(times, table[name], strict=True)],
            topic,
        )
    deployment.run_until_caught_up()
    complete = table[(table["x"] != -200) & (table["y"] != -200)]
    assert len(complete) == 7344
    assert_matches_statsmodels(
        deployment.read_latest_snapshots()["m/all"], complete["x"], complete["y"]
    )
    assert deployment.read_rejections() == []
