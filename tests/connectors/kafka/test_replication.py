"""Group requests and the replication of new topics do not depend on which brokers are up."""

import contextlib
import functools

import pytest
from kafka import KafkaAdminClient

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.clients import BrokerError
from streamreg.connectors.kafka.topics import prepare_topics
from tests.support.cluster import LocalCluster
from tests.support.deployment import Deployment, wait_until


def is_group_readable(admin):
    with contextlib.suppress(BrokerError):
        return (admin.get_group_member_count("group"), admin.get_group_offsets("group")) == (0, {})


def test_the_coordinator_of_three_brokers_is_down(java, tmp_path, caplog, monkeypatch):
    def create_topics(name, **topic_settings):
        """Return each distinct replica count and min.insync.replicas of a new service's topics."""
        deployment.settings |= {"name": name, "output": {"topic": f"{name}-out"}}
        deployment.settings["kafka"]["topics"] = topic_settings
        prepare_topics(admin, config := deployment.config)
        return {
            (topic.replication_factor, admin.get_topic_settings(topic.name)["min.insync.replicas"])
            for topic in admin.describe_topics(config.written_topics).values()
        }

    with (
        LocalCluster(size=3) as cluster,
        Deployment(cluster.address, tmp_path) as deployment,
        KafkaAdmin(deployment.config.kafka) as admin,
    ):
        wait_until(lambda: is_group_readable(admin))
        (offsets_topic,) = deployment.admin.describe_topics(["__consumer_offsets"])
        coordinator_id = offsets_topic["partitions"][0]["leader_id"]
        with monkeypatch.context() as patch:
            describe_groups = functools.partialmethod(
                KafkaAdminClient.describe_groups, group_coordinator_id=coordinator_id % 3 + 1
            )
            patch.setattr(KafkaAdminClient, "describe_groups", describe_groups)
            with pytest.raises(BrokerError, match="NotCoordinator"):
                admin.get_group_member_count("group")
        cluster.brokers[coordinator_id - 1].stop()
        wait_until(lambda: is_group_readable(admin))

        wait_until(lambda: admin.broker_count == 2)
        assert create_topics("defaults") == {(3, "2")}
        assert "one replica" not in caplog.text
        settings = {"min.insync.replicas": 1}
        assert create_topics("single", replication_factor=1, settings=settings) == {(1, "1")}
        assert "the topic single-state has one replica" in caplog.text


def test_a_broker_that_has_yet_to_learn_of_a_new_topic_is_asked_again(deployment, monkeypatch):
    def delay_results(method):
        """Hide the first three results that are not empty, as a lagging broker would."""
        is_hidden = iter([True] * 3)
        return lambda name: {} if (result := method(name)) and next(is_hidden, False) else result

    with KafkaAdmin((config := deployment.config).kafka) as admin:
        describe_topics = admin.describe_topics
        describe_late = delay_results(describe_topics)
        monkeypatch.setattr(admin, "get_topic_settings", delay_results(admin.get_topic_settings))
        monkeypatch.setattr(
            admin,
            "describe_topics",
            lambda names: (describe_late if config.state_topic in names else describe_topics)(
                names
            ),
        )
        topics = prepare_topics(admin, config)
    assert (topics.state.partition_count, topics.max_state_record_bytes) == (3, 2 * 2**20)
