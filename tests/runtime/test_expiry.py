"""`input.expire_after` on a real broker."""

import time

import pytest

from tests.support.deployment import wait_until
from tests.support.samples import assert_fits_sample_points, encode_message, encode_sample_messages

DAY_MS = 86_400_000


def send_with_age(deployment, values, age_ms):
    timestamp_ms = time.time_ns() // 10**6 - age_ms
    producer = deployment.create_producer()
    for value in values:
        producer.send(deployment.input_topic, value, partition=0, timestamp_ms=timestamp_ms).get(30)
    producer.close()


@pytest.mark.parametrize("was_enabled_earlier", [False, True])
def test_adding_expire_after_deletes_no_active_series(deployment, was_enabled_earlier):
    settings, values = deployment.settings["input"], encode_sample_messages(s="active")
    if was_enabled_earlier:
        settings["expire_after"] = "30d"
    send_with_age(deployment, values[:1], 10 * DAY_MS)
    deployment.run_until_caught_up()
    settings.pop("expire_after", None)
    deployment.send_messages(values[1:4])
    deployment.run_until_caught_up()

    settings["expire_after"] = "7d"
    instance = deployment.start().wait_for_phase()
    time.sleep(1.5)  # The first sweep runs while the topic is quiet.
    for row_count in (1, 2, 3):  # Each commit follows a sweep at the current watermark.
        deployment.send_messages([encode_message(s="other", x=row_count, y=1)])
        instance.wait_for_snapshot("other", row_count)
    deployment.send_messages(values[4:])
    assert_fits_sample_points(instance.wait_for_snapshot("active", 5))


def test_a_series_stored_before_expire_after_was_added_expires_on_a_quiet_topic(deployment):
    deployment.send_messages(encode_sample_messages(s="idle"))
    deployment.run_until_caught_up()
    deployment.settings["input"]["expire_after"] = "3s"
    instance = deployment.start().wait_for_phase()
    wait_until(lambda: instance.get("/v1/models/m/series/idle")[0] == 404)
