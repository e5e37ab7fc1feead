"""Every observation is counted exactly once, under daemon and broker failures."""

import random
import threading
import time

import kafka
import numpy as np
import psutil
from kafka.structs import OffsetAndMetadata

from streamreg.connectors.kafka.topics import STATE_TOPIC_SETTINGS
from tests.support.deployment import wait_until
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import assert_fits_sample_points, encode_message, encode_sample_messages


def test_kills_at_random_moments_under_load(deployment):
    deployment.settings["output"]["every"] = "10ms"  # So most kills land inside a transaction.
    deployment.settings["kafka"]["client"]["group_instance_id"] = "only"
    data_rng, timing_rng, stop_event = np.random.default_rng(1), random.Random(1), threading.Event()
    rows, malformed_futures = [], []

    def produce_load():
        producer = deployment.create_producer(linger_ms=5)
        while not stop_event.wait(0.01):
            for x, noise in data_rng.normal(size=(40, 2)).tolist():
                rows.append((series := len(rows) % 7, x, y := series + 0.1 * x + noise))
                producer.send(deployment.input_topic, encode_message(s=series, x=x, y=y))
            malformed_futures.append(producer.send(deployment.input_topic, b"{"))
        producer.flush()

    producer_thread = threading.Thread(target=produce_load)
    producer_thread.start()
    try:
        for _ in range(6):
            instance = deployment.start().wait_for_phase()
            wait_until(lambda i=instance: i.get_metric("commit_seconds_count") > 2)
            time.sleep(timing_rng.uniform(0.1, 0.8))
            instance.process.kill()
    finally:
        stop_event.set()
        producer_thread.join()
    deployment.run_until_caught_up()

    table, snapshots = np.array(rows), deployment.read_snapshots()
    for series in range(7):
        history = [snapshot for snapshot in snapshots if snapshot["series"] == str(series)]
        counts = [snapshot["fit"]["nobs"] for snapshot in history]
        assert len(counts) > 6
        assert counts == sorted(set(counts))
        _, x, y = table[table[:, 0] == series].T
        assert_matches_statsmodels(history[-1], x, y)
    rejected = sorted((r["partition"], r["offset"]) for r in deployment.read_rejections())
    assert rejected == sorted(
        (future.value.partition, future.value.offset) for future in malformed_futures
    )


def test_the_daemon_survives_a_broker_restart_and_sigterm_works_without_a_broker(
    broker, deployment
):
    values = encode_sample_messages(s="a")
    instance = deployment.start()
    deployment.send_messages(values[:3])
    instance.wait_for_snapshot("a", 3)
    # A query sees a commit before its markers are written. A lone Kafka 4.4 node that is killed in
    # between may skip the markers when it restarts, which leaves the transaction open forever.
    wait_until(lambda: deployment.sum_committed_offsets() == 3 and deployment.read_snapshots())
    broker.kill()
    wait_until(lambda: "WARNING" in instance.log)
    assert instance.wait_for_snapshot("a", 3)["fit"]["nobs"] == 3
    assert (instance.get("/healthz")[0], instance.get("/readyz")[0]) == (200, 503)
    assert instance.get("/readyz/queries")[0] == 200
    broker.start()
    deployment.send_messages(values[3:])
    assert_fits_sample_points(instance.wait_for_snapshot("a", 5))
    assert instance.log.count("WARNING") == 1
    broker.kill()
    instance.stop()
    assert len(instance.log.splitlines()) < 12


def test_empty_polls_use_no_more_memory_or_descriptors(deployment):
    deployment.fork_servers = None
    deployment.settings["kafka"]["client"]["fetch_max_wait_ms"] = 0
    deployment.settings["output"]["every"] = "1ms"
    process = psutil.Process(deployment.start().wait_for_phase().process.pid)
    time.sleep(1)
    rss_bytes, descriptor_count = process.memory_info().rss, process.num_fds()
    time.sleep(4)
    assert process.memory_info().rss < rss_bytes + 2**20
    assert process.num_fds() <= descriptor_count


def test_restore_waits_for_an_open_transaction_with_state_behind_it(deployment):
    deployment.run_until_caught_up()
    instance = deployment.start().wait_for_phase()
    foreign_producer = deployment.create_producer(transactional_id=f"{deployment.name}-stranger")
    foreign_producer.begin_transaction()
    for partition in range(3):
        foreign_producer.send(deployment.state_topic, b"uncommitted", b"key", partition=partition)
    foreign_producer.flush()
    deployment.send_messages(encode_sample_messages(s="a"))
    wait_until(deployment.read_snapshots)
    instance.stop()

    instance = deployment.start().wait_for_phase("restoring")
    time.sleep(1)
    assert instance.get("/v1/models/m/series/a")[0] == 503
    foreign_producer.abort_transaction()
    assert_fits_sample_points(instance.wait_for_snapshot("a", 5))
    assert len(deployment.read_snapshots()) == 1


def test_a_transaction_left_open_by_a_departed_instance_is_aborted(deployment):
    deployment.run_until_caught_up()
    departed_producer = deployment.create_producer(
        transactional_id=f"{deployment.name}-2", transaction_timeout_ms=900_000
    )
    departed_producer.begin_transaction()
    departed_producer.send(deployment.state_topic, b"uncommitted", b"key", partition=2)
    departed_producer.flush()
    deployment.send_messages(encode_sample_messages(s="a"))
    deployment.run_until_caught_up()
    assert_fits_sample_points(deployment.read_latest_snapshots()["m/a"])


def test_restore_from_a_topic_that_has_been_compacted(deployment):
    eager_compaction = {"segment.ms": 50, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 0}
    deployment.create_topic(deployment.state_topic, 1, **STATE_TOPIC_SETTINGS | eager_compaction)
    instance = deployment.start()
    for count, value in enumerate(encode_sample_messages(s="a"), 1):
        deployment.send_messages([value])
        instance.wait_for_snapshot("a", count)
    instance.stop()
    deployment.send_messages([None], deployment.state_topic, key=b"closes the segment")
    read_keys = lambda: [record.key for record in deployment.read_records(deployment.state_topic)]  # noqa: E731
    wait_until(lambda: read_keys().count(b"progress/0") == 1)
    assert_fits_sample_points(deployment.start().wait_for_snapshot("a", 5))


def test_rewound_or_expired_group_offsets_count_nothing_twice(deployment):
    deployment.send_messages(encode_sample_messages(s="a"))
    deployment.run_until_caught_up()
    with kafka.KafkaConsumer(
        bootstrap_servers=deployment.address, group_id=deployment.name
    ) as consumer:
        consumer.commit(
            {kafka.TopicPartition(deployment.input_topic, 0): OffsetAndMetadata(0, "", -1)}
        )
    deployment.run_until_caught_up()
    deployment.admin.delete_groups([deployment.name])
    deployment.run_until_caught_up()
    (snapshot,) = deployment.read_snapshots()
    assert_fits_sample_points(snapshot)


def test_input_deleted_before_it_was_read_is_logged_and_state_is_kept(deployment):
    values = encode_sample_messages(s="a")
    deployment.send_messages(values[:3])
    deployment.run_until_caught_up()
    deployment.send_messages(values[:4] + values[3:])
    deployment.admin.delete_records({kafka.TopicPartition(deployment.input_topic, 0): 7})
    instance = deployment.start()
    assert_fits_sample_points(instance.wait_for_snapshot("a", 5))
    assert (
        f"{deployment.input_topic}[0]: 4 offsets were deleted before they were read" in instance.log
    )
    assert wait_until(lambda: instance.get_metric("lost_total")) == 4


def test_a_recreated_input_topic_and_an_added_partition_skip_nothing(deployment):
    deployment.settings["kafka"]["client"]["metadata_max_age_ms"] = 500
    values = encode_sample_messages(s="a")
    instance = deployment.start()
    deployment.send_messages(values[:1])
    instance.wait_for_snapshot("a", 1)
    deployment.recreate_input_topic(partitions=3)
    deployment.send_messages(values[1:4])
    instance.wait_for_snapshot("a", 4)
    deployment.admin.create_partitions({deployment.input_topic: 4})
    deployment.admin.wait_for_topics([deployment.input_topic])
    deployment.send_messages(values[4:], partition=3)
    assert_fits_sample_points(instance.wait_for_snapshot("a", 5))
