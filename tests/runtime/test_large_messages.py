"""The service's memory is bounded for large messages, whose rows are learned exactly once."""

import json

import numpy as np
import psutil
import pytest

from tests.support.deployment import wait_until

PRODUCER_SETTINGS = {"compression_type": "zstd", "max_request_size": 2**24}


def wait_for_exit(instance):
    """Return the peak memory in bytes of `instance` and its workers, once it has exited."""
    root, samples = psutil.Process(instance.process.pid), [0]

    def has_exited():
        try:
            processes = [root, *root.children()]
            samples.append(sum(process.memory_full_info().pss for process in processes))
        except psutil.NoSuchProcess:
            pass
        return instance.process.poll() is not None

    wait_until(has_exited, 300)
    assert instance.process.returncode == 0, instance.log
    return max(samples)


def test_large_arrays_are_learned_once_through_a_kill_within_600_mb(deployment):
    deployment.fork_servers = None
    deployment.alter_topic_config(deployment.input_topic, max_message_bytes=2**24)
    del deployment.settings["input"]["series"]
    points = np.random.default_rng(0).integers(10, size=(20, 1000, 2))
    repeat_count = 590  # Each row takes 14 bytes, so an array takes just under 8 MiB.
    blocks = [[b'{"x":%d,"y":%d}' % (x, y) for x, y in each] for each in points.tolist()]
    arrays = [b"[%s]" % b",".join(block * repeat_count) for block in blocks]
    zeros = b"[%s0]" % (b"0," * (2**22 - 10))
    for partition in range(3):
        values = [zeros, *arrays][partition::3]
        deployment.send_messages(values, partition=partition, **PRODUCER_SETTINGS)

    instance = deployment.start().wait_until_listening()
    instance.wait_for_snapshot("all", nobs=1)
    instance.process.kill()
    peak_bytes = wait_for_exit(deployment.start("--until-caught-up"))
    assert peak_bytes < 600e6

    snapshot = deployment.read_latest_snapshots()["m/all"]
    assert snapshot["fit"]["nobs"] == 20 * 1000 * repeat_count
    expected_slope = np.polyfit(*points.reshape(-1, 2).T, 1)[0]
    assert snapshot["coefficients"][1]["estimate"] == pytest.approx(expected_slope, rel=1e-9)
    assert [(each["offset"], each["reason"]) for each in deployment.read_rejections()] == [
        (0, "too_large")
    ]


@pytest.mark.parametrize("instance_count", [1, 2])
def test_compressed_arrays_in_several_partitions_are_merged_in_order(deployment, instance_count):
    deployment.settings["input"] |= {"rows": "r", "time": "t", "time_unit": "s", "lateness": 0}
    deployment.settings["models"]["m"]["window"] = {"tumbling": "1m"}
    array_count = 30
    rows = json.dumps([{"s": s, "x": x, "y": x % 2} for s in "ab" for x in range(50)] * 1000)
    arrays = [
        f'{{"t": {1_700_000_000 + 60 * index}, "r": {rows}}}'.encode()
        for index in range(array_count)
    ]
    for partition in range(2):  # One fetch holds a whole partition: 1.5 million rows.
        deployment.send_messages(arrays[partition::2], partition=partition, **PRODUCER_SETTINGS)
    instances = deployment.start_instances(instance_count)
    wait_until(lambda: deployment.sum_committed_offsets() == array_count, 180)
    for instance in instances:
        instance.stop()
    assert deployment.read_rejections() == []
