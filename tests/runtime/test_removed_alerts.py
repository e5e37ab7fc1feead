"""Consumers get one `resolved` for each alert that a configuration change or a reset ends."""

import copy
import json
from collections import defaultdict

from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.runtime.reset import reset_state
from tests.support.deployment import wait_for_shard_assignment, wait_until
from tests.support.samples import encode_message

SERIES_NAMES = [f"pump-{index}" for index in range(6)]
MODEL_NAMES = ("edited", "removed", "reset", "kept")


def test_a_rolling_restart_a_crash_and_resets(deployment):
    def read_messages():
        messages = defaultdict(list)
        for alert in deployment.read_alerts():
            messages[alert["model"], alert["series"]].append(f"{alert['state']} {alert['message']}")
        return messages

    def count_resolved():
        return sum(alert["state"] == "resolved" for alert in deployment.read_alerts())

    model = {"formula": "y ~ x", "alerts": {"silent": {"when": "silence", "for": "1s"}}}
    models = deployment.settings["models"] = {name: copy.deepcopy(model) for name in MODEL_NAMES}
    deployment.send_messages([encode_message(s=name, x=1, y=1) for name in SERIES_NAMES])
    old_instance = deployment.start()
    wait_until(lambda: old_instance.get_metric("alerts_firing") == 24)
    # Nothing more is committed, and yet a listed silence grows.
    wait_until(lambda: json.loads(old_instance.get("/v1/alerts")[1])["alerts"][0]["value"] > 2)

    del models["edited"]["alerts"], models["removed"]
    new_instance = deployment.start()
    wait_for_shard_assignment([old_instance, new_instance])
    assert new_instance.get_metric("shards") == 0  # The old instance still has the rules.
    assert count_resolved() == 0
    old_instance.process.kill()
    wait_until(lambda: count_resolved() == 12)
    new_instance.stop()

    with KafkaAdmin(deployment.config.kafka) as admin:
        assert reset_state(deployment.config, admin, "reset")
        assert count_resolved() == 18
        assert reset_state(deployment.config, admin, None)

    reasons = ("rule was removed", "model is no longer in", "streamreg reset", "streamreg reset")
    messages = read_messages()
    for name, reason in zip(MODEL_NAMES, reasons, strict=True):
        for series in SERIES_NAMES:
            fired, resolved = messages[name, series]
            assert (fired.split()[0], resolved.split()[0]) == ("firing", "resolved")
            assert reason in resolved
