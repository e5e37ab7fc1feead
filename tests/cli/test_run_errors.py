"""`run` reports each startup failure in one log line that gives the cause."""

import socket

import pytest

from streamreg.tools.ports import reserve_port
from tests.support.samples import encode_sample_messages


def get_only_log_line(instance):
    (line,) = instance.log.splitlines()
    return line


def test_a_missing_input_topic_is_named_and_not_created(deployment):
    deployment.settings["input"]["topics"] = [misspelt := f"{deployment.input_topic}n"]
    line = get_only_log_line(deployment.run_until_caught_up(status=2))
    assert f"{misspelt!r} does not exist; did you mean {deployment.input_topic!r}" in line
    assert not {misspelt, deployment.state_topic} & set(deployment.admin.list_topics())


def test_no_topic_of_the_service_is_suggested_as_its_input(deployment):
    deployment.create_topic(deployment.output_topic)
    deployment.settings["input"]["topics"] = [f"{deployment.output_topic}s"]
    assert f"{deployment.output_topic!r}" not in get_only_log_line(
        deployment.run_until_caught_up(status=2)
    )


@pytest.mark.parametrize("is_listening", [False, True], ids=["refused", "silent"])
def test_an_unreachable_broker_is_reported(deployment, is_listening):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1] if is_listening else reserve_port()}"
        deployment.settings["kafka"]["bootstrap_servers"] = address
        assert f"cannot reach Kafka at {address}" in get_only_log_line(
            deployment.run_until_caught_up(status=1)
        )


@pytest.mark.parametrize(
    ("client", "message"),
    [
        ({"sasl_mechanisms": "PLAIN"}, "did you mean 'sasl_mechanism'"),
        ({"isolation_level": "read_uncommitted"}, "streamreg sets isolation_level itself"),
        ({"request_timeout_ms": "soon"}, "should be a whole number"),
    ],
)
def test_an_invalid_client_setting_is_rejected(deployment, client, message):
    deployment.settings["kafka"]["client"] = client
    assert message in get_only_log_line(deployment.run_until_caught_up(status=2))


def test_a_port_in_use_is_reported(deployment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        deployment.settings["http"] = {"port": listener.getsockname()[1]}
        assert "already in use" in get_only_log_line(deployment.run_until_caught_up(status=1))


def test_an_uncompacted_state_topic_is_rejected(deployment):
    deployment.create_topic(deployment.state_topic)
    assert "cleanup.policy=delete" in get_only_log_line(deployment.run_until_caught_up(status=1))


def test_a_changed_formula_is_rejected(deployment):
    deployment.send_messages(encode_sample_messages(s="a"))
    deployment.run_until_caught_up()
    deployment.settings["models"]["m"]["formula"] = "y ~ log(x)"
    assert "was learned with formula" in deployment.run_until_caught_up(status=2).log
