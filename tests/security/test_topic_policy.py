"""Topic creation and validation, on a broker that enforces tests/support/TopicPolicy.java."""

import pytest

from streamreg.config.specs import build_pipeline_spec
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.topic_creation import STATE_TOPIC_SETTINGS, create_service_topic
from streamreg.connectors.kafka.topics import check_state_row_sizes, prepare_topics
from streamreg.core.errors import StreamregError
from streamreg.pipeline.processor import StreamProcessor
from tests.support.samples import assert_fits_sample_points, encode_sample_messages


@pytest.fixture
def admin(deployment):
    with KafkaAdmin(deployment.config.kafka) as kafka_admin:
        yield kafka_admin


def select_policy(deployment, policy):
    deployment.settings["name"] += f"-{policy}"
    deployment.output_topic = deployment.settings["output"]["topic"] = f"{deployment.name}-{policy}"


def list_refused_keys(admin, config):
    settings = admin.get_topic_settings(config.state_topic)
    return {key for key, value in STATE_TOPIC_SETTINGS.items() if settings[key] != value}


def build_state_store(deployment, term_count):
    terms = " + ".join(f"x{index}" for index in range(term_count))
    deployment.settings["models"]["m"]["formula"] = f"y ~ {terms}"
    return StreamProcessor(build_pipeline_spec(deployment.config)).store


def test_a_policy_of_minimums_costs_only_the_setting_that_it_refuses(deployment, admin, caplog):
    select_policy(deployment, "minimums")
    prepare_topics(admin, config := deployment.config)
    assert list_refused_keys(admin, config) == {"segment.ms"}
    assert f"refuses segment.ms=600000 for the topic {config.state_topic}," in caplog.text


def test_the_service_runs_under_an_allowlist_unless_a_row_exceeds_a_record(deployment, admin):
    select_policy(deployment, "allowlist")
    deployment.send_messages(encode_sample_messages(s="a"))
    deployment.run_until_caught_up()
    assert_fits_sample_points(deployment.read_latest_snapshots()["m/a"])
    config = deployment.config
    assert list_refused_keys(admin, config) == STATE_TOPIC_SETTINGS.keys() - {"cleanup.policy"}
    assert admin.get_topic_settings(config.shards_topic)["retention.ms"] == "600000"

    topics = prepare_topics(admin, config)
    check_state_row_sizes(topics, build_state_store(deployment, term_count=70))
    with pytest.raises(StreamregError, match=r"'m' stores .*bytes=1048588; raise that to 2097152"):
        check_state_row_sizes(topics, build_state_store(deployment, term_count=100))


def test_a_state_topic_that_cannot_hold_a_row_stops_the_service(deployment):
    deployment.create_topic(deployment.state_topic, cleanup_policy="compact", max_message_bytes=999)
    assert "max.message.bytes=999; raise that" in deployment.run_until_caught_up(status=1).log


def test_configured_settings_override_the_defaults(deployment, admin):
    deployment.settings["kafka"]["topics"] = {
        "replication_factor": 1,
        "settings": {"retention.ms": 5000, "preallocate": False},
        "state": {"segment.bytes": None, "segment.ms": 123_456},
        "commands": {"retention.ms": -1},
    }
    prepare_topics(admin, config := deployment.config)
    create_service_topic(admin, config, config.commands_topic)
    settings = {topic: admin.get_topic_settings(topic) for topic in config.written_topics}
    assert settings.pop(config.commands_topic)["retention.ms"] == "-1"
    assert {each["retention.ms"] for each in settings.values()} == {"5000"}
    assert settings[config.state_topic]["segment.ms"] == "123456"
    assert settings[config.state_topic]["segment.bytes"] == str(2**30)


@pytest.mark.parametrize(
    ("topics", "message"),
    [
        ({"state": {"segment.bytes": 2**25}}, "-state: The topic policy forbids.*kafka.topics"),
        ({"settings": {"retention.hours": 1}}, "Unknown topic config name: retention.hours"),
        ({"replication_factor": 3}, "factor of 3.*or set kafka.topics.replication_factor"),
    ],
)
def test_a_configured_setting_is_never_dropped(deployment, admin, topics, message):
    select_policy(deployment, "minimums")
    deployment.settings["kafka"]["topics"] = topics
    with pytest.raises(StreamregError, match=message):
        prepare_topics(admin, deployment.config)


def test_the_cleanup_policy_cannot_be_configured(deployment, run_command):
    deployment.settings["kafka"]["topics"] = {"output": {"cleanup.policy": "compact"}}
    status, _, log = run_command("check", deployment.settings)
    assert (status, "kafka.topics.output: streamreg sets cleanup.policy" in log) == (2, True)


@pytest.mark.parametrize("policy", ["compact", "compact,delete"])
def test_a_compacted_output_topic_is_refused_only_with_a_tumbling_model(deployment, admin, policy):
    deployment.create_topic(deployment.output_topic, cleanup_policy=policy)
    prepare_topics(admin, deployment.config)
    deployment.settings["models"]["hourly"] = {"formula": "y ~ x", "window": {"tumbling": "1h"}}
    with pytest.raises(StreamregError, match="closed windows of the tumbling model 'hourly'"):
        prepare_topics(admin, deployment.config)
