"""Wrong clocks and gross values, on a real broker."""

import time

import numpy as np
import pytest

from tests.support.deployment import wait_until
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

MINUTE_MS, DAY_MS = 60_000, 86_400_000
X, Y = np.random.default_rng(1).normal(size=(2, 300))


@pytest.mark.parametrize(("age_ms", "partition_count"), [(0, 1), (0, 3), (300 * MINUTE_MS, 3)])
def test_one_future_kafka_timestamp_affects_no_other_row(deployment, age_ms, partition_count):
    deployment.settings["input"]["lateness"] = "1s"
    deployment.settings["models"]["m"]["window"] = {"tumbling": "10s"}
    start_ms = time.time_ns() // 10**6 - age_ms - 300_000
    deployment.send_timestamped(
        (
            row % partition_count,
            start_ms + 1000 * row + (row == 30) * 50 * MINUTE_MS,
            encode_message(s="a", x=X[row], y=Y[row]),
        )
        for row in range(300)
    )
    deployment.run_until_caught_up()
    rejections = [(each["reason"], each["value"]) for each in deployment.read_rejections()]
    assert rejections == [("future_time", encode_message(s="a", x=X[30], y=Y[30]).decode())]
    assert deployment.read_counters().rows["m"] == 299


def test_a_sensor_that_was_off_for_a_month_resumes_with_no_delay(deployment):
    deployment.settings["input"] |= {"time": "t", "time_unit": "ms"}
    deployment.settings["models"]["m"]["window"] = {"sliding": "60d"}
    start_ms = time.time_ns() // 10**6 - 30 * DAY_MS
    times_ms = range(start_ms, start_ms + 50 * MINUTE_MS, MINUTE_MS)
    deployment.send_timestamped(
        (0, t, encode_message(s="a", t=t, x=X[row], y=Y[row])) for row, t in enumerate(times_ms)
    )
    instance = deployment.start()
    instance.wait_for_snapshot("a", 50)
    now_ms = time.time_ns() // 10**6
    deployment.send_messages(
        [encode_message(s=series, t=now_ms, x=X[50], y=Y[50]) for series in ("a", "later")]
    )
    instance.wait_for_snapshot("later", 1)
    assert_matches_statsmodels(instance.wait_for_snapshot("a", 50), X[:51], Y[:51])


@pytest.mark.parametrize("reason", ["outlier", "future_time"])
def test_a_held_row_survives_a_kill_and_is_rejected_once(deployment, reason):
    deployment.settings["input"] |= {"time": "t", "time_unit": "ms"}
    deployment.settings["models"]["m"]["window"] = {"sliding": "60d"}
    now_ms = time.time_ns() // 10**6
    values = [encode_message(s="a", t=now_ms + row, x=X[row], y=Y[row]) for row in range(60)]
    fault = {"x": 65535} if reason == "outlier" else {"t": now_ms + DAY_MS}
    held_value = encode_message(**{"s": "a", "t": now_ms + 49, "x": 0, "y": 0, "note": 1} | fault)
    instance = deployment.start()
    deployment.send_messages([*values[:50], held_value], key=b"original")
    instance.wait_for_snapshot("a", 50)
    wait_until(lambda: deployment.sum_committed_offsets() == 51)
    instance.process.kill()
    assert deployment.read_rejections() == []

    instance = deployment.start()
    deployment.send_messages(values[50:])
    assert_matches_statsmodels(instance.wait_for_snapshot("a", 60), X[:60], Y[:60])
    instance.process.kill()
    deployment.run_until_caught_up()
    (rejection,) = deployment.read_rejections()
    assert (rejection["reason"], rejection["offset"]) == (reason, 50)
    assert (rejection["key"], rejection["value"]) == ("original", held_value.decode())
