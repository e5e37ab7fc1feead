"""Changing the configuration, `reset`, limits, and state that must be refused."""

import json
import time

import pytest

from tests.support.deployment import wait_until
from tests.support.samples import assert_fits_sample_points, encode_message, encode_sample_messages


def test_a_changed_formula_is_refused_until_its_model_is_reset(deployment):
    models = deployment.settings["models"]
    models["kept"] = {"formula": "y ~ x"}
    deployment.send_messages(encode_sample_messages(s="a")[:3])
    instance = deployment.start()
    instance.wait_for_snapshot("a", 3)
    reset_result = deployment.run_command("reset", "--yes")
    assert (reset_result.returncode, "stop every instance" in reset_result.stderr) == (1, True)
    instance.stop()

    models["m"] = {"formula": "y ~ x - 1"}
    models["kept"]["confidence_level"] = 0.5
    models["added"] = {"formula": "y ~ x"}
    assert "`streamreg reset --model m`" in deployment.run_until_caught_up(status=2).log
    assert deployment.run_command("reset", "--model", "m", stdin_text="n\n").returncode == 1
    assert "did you mean 'kept'" in deployment.run_command("reset", "--model", "kep", "-y").stderr
    assert deployment.run_command("reset", "--model", "m", stdin_text="y\n").returncode == 0
    deployment.send_messages(encode_sample_messages(s="a")[3:])
    deployment.run_until_caught_up()
    latest = deployment.read_latest_snapshots()
    assert_fits_sample_points(latest["kept/a"])
    assert latest["kept/a"]["confidence_level"] == 0.5
    assert [latest[f"{name}/a"]["fit"]["nobs"] for name in ("m", "added")] == [2, 2]


@pytest.mark.parametrize(
    ("corrupt_value", "expected_error"),
    [
        (lambda value: b"\x7f" + value[1:], "newer streamreg"),
        (lambda value: value[:-3] + b"bad", "fails its checksum"),
        (lambda value: None, "has 2 pages, not 3"),
    ],
    ids=["newer", "changed", "missing"],
)
def test_corrupt_state_is_refused_and_preserved_until_a_reset(
    deployment, corrupt_value, expected_error
):
    deployment.send_messages(encode_sample_messages(s="a"))
    deployment.run_until_caught_up()
    *_, page = (
        r for r in deployment.read_records(deployment.state_topic) if r.key.startswith(b"page")
    )
    deployment.send_messages(
        [corrupt_value(page.value)], deployment.state_topic, page.partition, page.key
    )
    record_count = len(deployment.read_records(deployment.state_topic))
    assert expected_error in deployment.run_until_caught_up(status=1).log
    assert len(deployment.read_records(deployment.state_topic)) == record_count
    if expected_error == "fails its checksum":
        assert deployment.run_command("reset", "--yes").returncode == 0
        deployment.run_until_caught_up()
        assert [snapshot["fit"]["nobs"] for snapshot in deployment.read_snapshots()] == [5, 5]


def test_past_the_limit_new_series_are_rejected_until_idle_ones_expire(deployment):
    deployment.settings["input"] |= {"max_series": 2, "expire_after": "3s"}
    values, instance = encode_sample_messages(s="busy"), deployment.start().wait_for_phase()
    excess_message = encode_message(s="extra", x=1, y=1)
    deployment.send_messages(
        [encode_message(s="idle", x=1, y=1), values[0], excess_message, *values[1:]]
    )
    assert_fits_sample_points(instance.wait_for_snapshot("busy", 5))
    (rejection,) = deployment.read_rejections()
    assert (rejection["reason"], rejection["value"]) == ("series_limit", excess_message.decode())

    sent_count = 5
    while instance.get("/v1/models/m/series/idle")[0] == 200:
        deployment.send_messages(values[:1])
        time.sleep(0.3)
        assert (sent_count := sent_count + 1) < 100
    deployment.send_messages([excess_message])
    wait_until(lambda: "m/extra" in deployment.read_latest_snapshots())
    assert deployment.read_latest_snapshots()["m/busy"]["fit"]["nobs"] == sent_count
    assert "expired 1 fits of idle series" in instance.log
    assert instance.log.count("reading 3 partitions") == 1  # Expiry causes no restore.
    instance.stop()
    restarted = deployment.start()
    restarted.wait_for_snapshot("extra", 1)
    assert restarted.get("/v1/models/m/series/idle")[0] == 404


def test_the_alerts_of_a_series_that_expires_are_resolved(deployment):
    deployment.settings["input"]["expire_after"] = "4s"
    deployment.settings["models"]["m"]["alerts"] = {"quiet": {"when": "silence", "for": "1s"}}
    deployment.start().wait_for_phase()
    deployment.send_messages([encode_message(s="idle", x=1, y=1)])
    topic = deployment.config.alerts_topic
    wait_until(lambda: len(deployment.read_records(topic)) > 1)
    fired, resolved = (json.loads(record.value) for record in deployment.read_records(topic))
    assert (fired["state"], resolved["state"], resolved["alert"]) == ("firing", "resolved", "quiet")
    assert resolved["event_time"] > fired["event_time"]
    assert "input.expire_after" in resolved["message"]
