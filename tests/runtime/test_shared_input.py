"""`input.shared` through a broker, against pandas' merge_asof."""

import pandas as pd

from tests.support.deployment import wait_for_shard_assignment, wait_until
from tests.support.solar import (
    FORMULA,
    INPUT_SETTINGS,
    START_SECONDS,
    assert_fits_match,
    assert_matches_merge_asof,
    encode_rows,
    generate_rows,
    merge_readings,
)


def test_two_instances_give_the_fit_of_merge_asof_in_a_backlog_and_live(deployment):
    weather_topic = f"{deployment.name}-weather"
    deployment.create_topic(weather_topic, partitions=2)
    topics = [deployment.input_topic, weather_topic]
    deployment.settings["input"] = INPUT_SETTINGS | {"topics": topics, "lateness": "1s"}
    deployment.settings["models"] = {"m": {"formula": FORMULA}}
    producer, readings, responses = deployment.create_producer(), [], []

    def send_rows(topic, partition_count, rows):
        for index, value in enumerate(encode_rows(rows)):
            producer.send(topic, value, partition=index // 5 % partition_count)
        producer.flush()

    def send_steps(start_step, step_count):
        """Send all the inverters' rows, and then all the stations' with one that ends the wait."""
        new_readings, new_responses = generate_rows(step_count, 3, start_step, start_step)
        last_seconds = new_responses[-1]["t"] + 2
        new_readings += [row | {"t": last_seconds} for row in new_readings[-2:]]
        send_rows(deployment.input_topic, 3, new_responses)
        send_rows(weather_topic, 2, new_readings)
        readings.extend(new_readings)
        responses.extend(new_responses)

    def wait_for_fits(pairs):
        expected = {f"m/{name}": count for name, count in pairs.inverter.value_counts().items()}

        def read_expected_snapshots():
            latest = deployment.read_latest_snapshots()
            counts = {name: snapshot["fit"]["nobs"] for name, snapshot in latest.items()}
            return counts == expected and latest

        assert_fits_match(snapshots := wait_until(read_expected_snapshots), pairs)
        return snapshots

    send_steps(0, 80)
    instances = deployment.start_instances(2)
    wait_for_fits(merge_readings(readings, responses).dropna())
    send_steps(80, 100)
    pairs = merge_readings(readings, responses).dropna()
    snapshots = wait_for_fits(pairs)
    assert all(instance.get_metric("rows_total") for instance in instances)
    counters = deployment.read_counters()
    assert_matches_merge_asof(snapshots, counters, readings, responses)
    assert counters.messages == len(readings) + len(responses)

    # The first row since then needs a reading from before it.
    since_seconds = START_SECONDS + 150 * 21
    since = f"{pd.Timestamp(since_seconds, unit='s').isoformat()}Z"
    arguments = "reset", "--model", "m", "--series", "north-1", "--since", since, "--yes"
    assert (result := deployment.run_command(*arguments)).returncode == 0, result.stderr
    instances.pop().stop()
    wait_for_shard_assignment(instances)
    send_steps(180, 30)
    pairs = merge_readings(readings, responses).dropna()
    wait_for_fits(pairs[(pairs.inverter != "north-1") | (pairs.t >= since_seconds)])
    instances.pop().stop()
    assert deployment.read_rejections() == []
