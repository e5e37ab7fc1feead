"""Kafka timestamps from the future, on a real broker."""

import time

import pytest

from tests.support.deployment import wait_until
from tests.support.samples import encode_message

MINUTE_MS, HOUR_MS, YEAR_MS = 60_000, 3_600_000, 31_536_000_000


@pytest.mark.parametrize(
    ("age_ms", "error_ms", "is_restarted"),
    [
        (0, 50 * MINUTE_MS, False),
        (5 * HOUR_MS, 50 * MINUTE_MS, True),
        (5 * HOUR_MS, YEAR_MS, False),
    ],
)
def test_a_future_timestamp_neither_delays_nor_fires_a_timer(
    deployment, age_ms, error_ms, is_restarted
):
    deployment.alter_topic_config(deployment.input_topic, message_timestamp_after_max_ms=2**62)
    deployment.settings["input"] |= {"time": "t", "time_unit": "s", "lateness": "1s"}
    rules = {"brief": {"when": "silence", "for": "2s"}, "long": {"when": "silence", "for": "20m"}}
    deployment.settings["models"] |= {
        "alerted": {"formula": "y ~ x", "alerts": rules},
        "tumbling": {"formula": "y ~ x", "window": {"tumbling": "2s"}},
        "hourly": {"formula": "y ~ x", "window": {"tumbling": "30m"}},
    }
    start_ms = int(time.time()) // 2 * 2000 - age_ms
    rows = [("before", 0)] * 10 + [("wrong", error_ms)] * 2 + [("after", 0)] * 10
    deployment.send_timestamped(
        (0, start_ms + row + ahead_ms, encode_message(s=series, t=start_ms // 1000, x=row, y=1))
        for row, (series, ahead_ms) in enumerate([*rows, ("wrong", error_ms)])
    )
    if is_restarted:
        deployment.run_until_caught_up()
    deployment.start().wait_for_phase()

    def list_closed_windows():
        snapshots = deployment.read_snapshots()
        return [(s["model"], s["series"]) for s in snapshots if s["window"].get("final")]

    wait_until(lambda: len(deployment.read_alerts()) >= 3 and len(list_closed_windows()) >= 3)
    names = ["after", "before", "wrong"]
    alerts = sorted((alert["alert"], alert["series"]) for alert in deployment.read_alerts())
    assert alerts == [("brief", name) for name in names]
    assert sorted(list_closed_windows()) == [("tumbling", name) for name in names]


@pytest.mark.parametrize("age_ms", [0, 5 * HOUR_MS])
def test_a_future_timestamp_delays_no_expiry(deployment, age_ms):
    deployment.settings["input"]["expire_after"] = "3s"
    instance = deployment.start().wait_for_phase()
    start_ms = time.time_ns() // 10**6 - age_ms
    errors_ms = {"before": 0, "wrong": 50 * MINUTE_MS, "after": 0}
    deployment.send_timestamped(
        (0, start_ms + error_ms, encode_message(s=series, x=1, y=1))
        for series, error_ms in errors_ms.items()
    )
    instance.wait_for_snapshot("after", 1)
    wait_until(lambda: all(instance.get(f"/v1/models/m/series/{s}")[0] == 404 for s in errors_ms))
