"""Models that learn from retained input, and commands given while no instance runs."""

import itertools
import json
import time
from unittest import mock

import kafka
import pytest

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.clients import BrokerError
from streamreg.core.errors import StreamregError
from streamreg.runtime.commands import client
from streamreg.runtime.commands.backfills import BackfillRunner
from streamreg.runtime.commands.messages import Action, Command
from tests.cli.runner import run_cli
from tests.runtime.commands.test_live_commands import STEEP, list_alert_states, run_command
from tests.support.deployment import wait_until
from tests.support.fleet import INPUT, Fleet, get_round_time
from tests.support.samples import encode_message


def test_an_added_model_learns_history_and_one_put_back_catches_up(deployment):
    deployment.settings["input"] |= INPUT
    models = deployment.settings["models"]
    models["removed"] = {"formula": "y ~ x"}
    fleet = Fleet(deployment, "abcd")
    fleet.send_rounds(40)
    deployment.run_until_caught_up()

    removed = models.pop("removed")
    models["earliest"] = {"formula": "y ~ x", "start": "earliest"}
    models["now"] = {"formula": "y ~ x"}
    fleet.send_rounds(40)
    deployment.run_until_caught_up()

    models["removed"] = removed
    fleet.send_rounds(40)
    deployment.run_until_caught_up()
    latest = deployment.read_latest_snapshots()
    assert len(latest) == 16
    for snapshot in latest.values():
        fleet.assert_fits_rounds(snapshot, first_round=40 if snapshot["model"] == "now" else 0)
    assert deployment.read_counters().messages == 4 * 120


def test_a_message_is_rejected_once_if_an_added_model_reads_it_in_another_order(deployment):
    deployment.settings["input"] |= INPUT
    gross_rounds = {"held": 20, "rejected": 21}

    def send_rounds(partition, rounds):
        records = []
        for index, (name, gross_round) in itertools.product(rounds, gross_rounds.items()):
            y, seconds = 65535 if index == gross_round else index % 5, get_round_time(index)
            message = encode_message(s=name, t=seconds, x=index % 3, y=y)
            records.append((partition, 1000 * seconds, message))
        deployment.send_timestamped(records)
        deployment.run_until_caught_up()

    # The first model gets round 20 after round 21, and the added one gets them in time order.
    send_rounds(0, [*range(20), 21])
    send_rounds(1, [20])
    assert [json.loads(each["value"])["s"] for each in deployment.read_rejections()] == ["rejected"]
    deployment.settings["models"]["added"] = {"formula": "y ~ x", "start": "earliest"}
    deployment.run_until_caught_up()
    send_rounds(0, [22])

    rejections = deployment.read_rejections()
    assert [json.loads(each["value"])["s"] for each in rejections] == ["rejected", "held"]
    assert deployment.read_counters().rejected["outlier"] == 2
    snapshots = deployment.read_latest_snapshots().values()
    assert [snapshot["fit"]["nobs"] for snapshot in snapshots] == [22] * 4


def test_commands_work_on_a_stopped_service_that_has_lag(deployment):
    deployment.settings["input"] |= INPUT
    models = deployment.settings["models"]
    models["changed"] = {"formula": "y ~ x - 1", "alerts": STEEP, "scores": True}
    fleet = Fleet(deployment, "abc")
    fleet.slopes["a"] = 3.0
    fleet.send_rounds(20)
    partitions = [kafka.TopicPartition(deployment.input_topic, number) for number in range(3)]
    with kafka.KafkaConsumer(bootstrap_servers=deployment.address) as consumer:
        retained_offsets = consumer.end_offsets(partitions)
    fleet.send_rounds(60)
    deployment.run_until_caught_up()
    deployment.admin.delete_records(retained_offsets)
    fleet.send_rounds(40)

    run_command(deployment, "reset", "--model", "m", "--series", "a")
    run_command(deployment, "delete", "--series", "b", "--model", "m")
    models["changed"]["formula"] = "y ~ x"
    report = run_command(deployment, "reset", "--model", "changed", "--relearn").stdout
    assert "Kafka still has 300 of the input's 360 offsets" in report
    assert "Rows that it has deleted will be missing" in report
    assert list_alert_states(deployment, "changed", "a") == ["firing", "resolved"]

    instance = deployment.start()
    instance.wait_for_snapshot("c", 120)
    assert [instance.get(f"/v1/models/m/series/{name}")[0] for name in "ab"] == [404, 404]
    fleet.send_rounds(40)
    fleet.assert_fits_rounds(instance.wait_for_snapshot("a", 40), first_round=120)
    fleet.assert_fits_rounds(instance.wait_for_snapshot("b", 40), first_round=120)
    fleet.assert_fits_rounds(instance.wait_for_snapshot("c", 160))
    fleet.assert_fits_rounds(instance.wait_for_snapshot("a", 140, "changed"), first_round=20)
    wait_until(lambda: len(deployment.read_alerts()) == 3)  # Its condition still holds.
    first, _, second = deployment.read_alerts()
    assert (second["state"], second["event_time"] > first["event_time"]) == ("firing", True)


@pytest.fixture
def relearn_with_failure(deployment, tmp_path):
    """A function that relearns model `m` in this process. The backfill's second turn raises."""
    deployment.settings["input"] |= INPUT
    Fleet(deployment, "abc").send_rounds(20)
    deployment.run_until_caught_up()
    config_path = tmp_path / "relearn.yaml"
    config_path.write_text(json.dumps(deployment.settings))
    run_turn, end_published_rows = BackfillRunner.run_turn, BackfillRunner._end_published_rows

    def end_rows_at_deadline(runner, job):
        # The job is then committed as caught up, before it has been attached.
        end_published_rows(runner, job)
        time.sleep(2.6)

    def relearn(error):
        turns = iter([run_turn, mock.Mock(side_effect=error)])
        with mock.patch.multiple(
            BackfillRunner,
            run_turn=lambda *arguments: next(turns, run_turn)(*arguments),
            _end_published_rows=end_rows_at_deadline,
        ):
            result = run_cli("reset", "--model", "m", "--relearn", "--yes", "-c", config_path)
        assert next(turns, None) is None
        return result

    return relearn


@pytest.mark.timeout(60)
def test_a_backfill_that_is_restored_as_caught_up_answers_its_command(relearn_with_failure):
    result = relearn_with_failure(BrokerError("the task was fenced"))
    assert (result.status, "Relearned model 'm'" in result.out) == (0, True), result.err


def test_a_command_whose_model_is_removed_is_answered_with_an_error(
    deployment, relearn_with_failure
):
    assert relearn_with_failure(KeyboardInterrupt).status != 0
    deployment.settings["models"] = {"other": {"formula": "y ~ x"}}
    deployment.run_until_caught_up()
    reply = json.loads(deployment.read_records(deployment.config.commands_topic)[-1].value)
    assert "model 'm' was removed from the configuration" in reply["error"]


def test_a_command_that_no_instance_answers_times_out(deployment, monkeypatch):
    monkeypatch.setattr(client, "_REPLY_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(KafkaAdmin, "get_group_member_count", lambda *_: 1)
    config, command = deployment.config, Command("c1", Action.RESET, "m", None, {})
    with (
        KafkaAdmin(config.kafka) as admin,
        client.CommandClient(config, admin) as command_client,
        pytest.raises(StreamregError, match=r"in 0\.3 s, and will still execute command c1"),
    ):
        list(command_client.execute_command(command))
