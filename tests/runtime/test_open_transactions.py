"""Another producer's open transaction on an input topic is lag."""

import contextlib
import threading
import time

import pytest

from streamreg.runtime.daemon import Daemon
from tests.support.deployment import wait_until
from tests.support.samples import (
    assert_fits_sample_points,
    encode_message,
    encode_sample_messages,
    parse_strict_json,
)


def open_transaction(deployment, values, partition=0):
    producer = deployment.create_producer(transactional_id=f"{deployment.name}-other")
    producer.begin_transaction()
    for value in values:
        producer.send(deployment.input_topic, value, partition=partition)
    producer.flush()
    return producer


def encode_reading(series):
    return encode_message(s=series, t=time.time(), x=time.time() % 1, y=1)


@pytest.mark.parametrize(
    ("instance_count", "is_committed"), [(1, True), (1, False), (2, True)], ids=str
)
def test_an_open_transaction_is_lag_and_not_silence(deployment, instance_count, is_committed):
    deployment.settings["input"] |= {"time": "t", "time_unit": "s", "lateness": "500ms"}
    deployment.settings["models"] |= {
        "tumbling": {"formula": "y ~ x", "window": {"tumbling": "1s"}},
        "alerted": {"formula": "y ~ x", "alerts": {"silent": {"when": "silence", "for": "3s"}}},
    }
    instances = deployment.start_instances(instance_count)
    producer, sent_round_count = deployment.create_producer(linger_ms=0), 0

    def send_rounds(round_count):
        nonlocal sent_round_count
        for _ in range(round_count):
            sent_round_count += 1
            partitions = {"behind": 0, "elsewhere": 1, "unkeyed": sent_round_count % 3}
            for series, partition in partitions.items():
                producer.send(deployment.input_topic, encode_reading(series), partition=partition)
            producer.flush()
            time.sleep(0.1)

    transaction = open_transaction(deployment, [])
    send_rounds(6)
    transaction.send(deployment.input_topic, encode_reading("inside"), partition=0).get(30)
    send_rounds(60)
    assert sum(instance.get_metric("lag") for instance in instances) > 40
    assert parse_strict_json(instances[0].get("/v1/service")[1])["lag"] > 40
    end_seconds = time.time()
    (transaction.commit_transaction if is_committed else transaction.abort_transaction)()
    send_rounds(5)
    for series in ("behind", "elsewhere", "unkeyed"):
        instances[0].wait_for_snapshot(series, sent_round_count)

    series_count = 3 + is_committed
    wait_until(lambda: len(deployment.read_alerts()) >= series_count)
    records = deployment.read_records(f"{deployment.name}-alerts")
    assert len(records) == series_count
    assert min(record.timestamp for record in records) / 1000 > end_seconds + 2
    assert deployment.read_rejections() == []
    assert sum(instance.get_metric("lag") for instance in instances) == 0


def test_history_in_one_transaction_is_merged_in_order(deployment):
    deployment.settings["input"] |= {"time": "t", "time_unit": "s", "lateness": "1s"}
    deployment.settings["models"]["tumbling"] = {"formula": "y ~ x", "window": {"tumbling": "10s"}}
    instance = deployment.start().wait_for_phase()
    values = [encode_message(s="a", t=1_700_000_000 + t, x=t, y=1) for t in range(200)]
    transaction = open_transaction(deployment, values[::2])
    wait_until(lambda: instance.get_metric("lag") == 100)
    for value in values[1::2]:
        transaction.send(deployment.input_topic, value, partition=1)
    transaction.flush()
    wait_until(lambda: instance.get_metric("lag") == 200)
    transaction.commit_transaction()
    instance.wait_for_snapshot("a", 200)
    assert deployment.read_rejections() == []


def test_overlapping_transactions_do_not_block_the_merge_indefinitely(deployment):
    instance = deployment.start().wait_for_phase()
    producers = [
        deployment.create_producer(transactional_id=f"{deployment.name}-{n}") for n in "ab"
    ]

    def begin_transaction(producer):
        producer.begin_transaction()
        for partition in range(3):
            producer.send(deployment.input_topic, encode_reading("a"), partition=partition)
        producer.flush()

    def replace_transaction():
        """Keep a transaction open at all times, and return the count of learned rows."""
        begin_transaction(producers[1])
        producers[0].commit_transaction()
        producers.reverse()
        return instance.get_metric("rows_total")

    begin_transaction(producers[0])
    wait_until(lambda: replace_transaction() >= 60)


def test_an_open_transaction_delays_no_partition_of_a_keyed_topic(deployment):
    instance = deployment.start()
    deployment.send_messages(encode_sample_messages(s="a"))
    instance.wait_for_snapshot("a", 5)
    open_transaction(deployment, encode_sample_messages(s="a"))
    deployment.send_messages(encode_sample_messages(s="b"), partition=1)
    assert_fits_sample_points(instance.wait_for_snapshot("b", 5))


def test_until_caught_up_does_not_wait_for_a_trailing_transaction(deployment):
    open_transaction(deployment, encode_sample_messages(s="a"))
    deployment.send_messages(encode_sample_messages(s="b"), partition=1)
    deployment.run_until_caught_up()
    assert_fits_sample_points(deployment.read_latest_snapshots()["m/b"])


def test_waiting_for_a_transaction_is_logged_and_is_no_stall(deployment, monkeypatch, caplog):
    monkeypatch.setattr("streamreg.runtime.health.STALL_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("streamreg.runtime.task_monitor._STALL_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr("streamreg.runtime.end_offsets._TRANSACTION_WARNING_SECONDS", 4)
    caplog.set_level("INFO", "streamreg")
    open_transaction(deployment, encode_sample_messages(s="a"))
    deployment.send_messages(encode_sample_messages(s="a"), partition=1)
    daemon = Daemon(deployment.config, stop_event := threading.Event())
    with contextlib.ExitStack() as exit_stack:
        daemon.connect_to_kafka(exit_stack)
        (thread := threading.Thread(target=daemon.run)).start()
        exit_stack.callback(thread.join)
        exit_stack.callback(stop_event.set)
        wait_until(lambda: "[0]: waiting for the open transaction at offset 0" in caplog.text)
        assert daemon.context.health.is_healthy
    assert "rebalancing" not in caplog.text
