"""The service on the oldest supported Kafka, and on brokers that lack newer requests."""

import contextlib
import json
import threading

import numpy as np
import pytest
from kafka.protocol.broker_version_data import BrokerVersionData
from kafka.protocol.metadata import MetadataRequest

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.runtime.daemon import Daemon
from streamreg.tools.local_broker import LocalBroker
from tests.support.cluster import SMALL_JVM_OPTIONS
from tests.support.deployment import Deployment, wait_until
from tests.support.samples import encode_sample_messages


@contextlib.contextmanager
def create_deployment(kafka_version, directory, fork_servers):
    settings = {"group.min.session.timeout.ms": "1000"}
    with (
        LocalBroker(None, settings, SMALL_JVM_OPTIONS, kafka_version=kafka_version) as broker,
        Deployment(broker.address, directory, fork_servers=fork_servers) as deployment,
    ):
        yield deployment


def test_two_instances_learn_each_row_once_through_a_kill_on_kafka_3_0(
    java, fork_servers, tmp_path
):
    rng = np.random.default_rng(0)
    points_by_series = {series: rng.normal(size=(60, 2)) for series in "abcdef"}
    with create_deployment("3.0.0", tmp_path, fork_servers) as deployment:

        def send_rows(rows):
            for partition in range(3):  # Each series is in every partition.
                messages = [
                    json.dumps({"s": series, "x": x, "y": y}).encode()
                    for series, points in points_by_series.items()
                    for x, y in points[rows][partition::3]
                ]
                deployment.send_messages(messages, partition=partition)

        deployment.settings["models"]["m"]["outliers"] = "keep"
        first, second = deployment.start_instances(2)
        send_rows(slice(30))
        wait_until(lambda: deployment.sum_committed_offsets() == 180)
        first.process.kill()
        send_rows(slice(30, None))
        deployment.send_messages([b"not JSON"])
        served_snapshots = {series: second.wait_for_snapshot(series, 60) for series in "abcdef"}
        assert len(wait_until(deployment.read_rejections)) == 1
        relearn_arguments = "reset", "--model", "m", "--relearn", "--yes"
        assert (result := deployment.run_command(*relearn_arguments)).returncode == 0, result.stderr
        second.stop()
        published_snapshots = deployment.read_latest_snapshots()
        for arguments in (["check"], ["reset", "--yes"]):
            result = deployment.run_command(*arguments)
            assert result.returncode == 0, result.stderr
    for series, points in points_by_series.items():
        expected_slope = np.polyfit(*points.T, 1)[0]
        for snapshot in (served_snapshots[series], published_snapshots[f"m/{series}"]):
            assert snapshot["fit"]["nobs"] == 60
            assert snapshot["coefficients"][1]["estimate"] == pytest.approx(expected_slope)


def test_kafka_2_8_is_refused_with_the_required_version(java, fork_servers, tmp_path):
    with create_deployment("2.8.2", tmp_path, fork_servers) as deployment:
        (line,) = deployment.run_until_caught_up(status=1).log.splitlines()
    assert line.endswith("does not support ListTransactions; streamreg needs Kafka 3.0 or newer")


@pytest.mark.parametrize("metadata_version", [7, 8])
def test_an_upgrade_that_adds_topic_ids_repeats_no_row(deployment, monkeypatch, metadata_version):
    """Redpanda releases stop at these versions. Ids came in 10, and allowed operations in 8."""
    negotiate_version = BrokerVersionData.api_version

    def limit_version(self, request, *arguments, **options):
        version = negotiate_version(self, request, *arguments, **options)
        return metadata_version if isinstance(request, MetadataRequest) else version

    deployment.settings["input"]["duplicates"] = "keep" if metadata_version == 7 else "drop"
    deployment.send_messages(encode_sample_messages(s="a"))
    with monkeypatch.context() as patch, contextlib.ExitStack() as exit_stack:
        patch.setattr(BrokerVersionData, "api_version", limit_version)
        with KafkaAdmin(deployment.config.kafka) as admin:
            topic_id = admin.wait_for_topic(deployment.input_topic).id
        daemon = Daemon(deployment.config, threading.Event(), until_caught_up=True)
        daemon.connect_to_kafka(exit_stack)
        daemon.run()
    assert topic_id == f"cluster:{deployment.admin.describe_cluster()['cluster_id']}"
    deployment.send_messages(encode_sample_messages(s="a"))
    assert "created again" not in deployment.run_until_caught_up().log
    assert deployment.read_latest_snapshots()["m/a"]["fit"]["nobs"] == 10
