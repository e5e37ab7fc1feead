"""Several instances share the work, and a series has one result."""

import signal
import zlib

from kafka.admin import MemberToRemove
from kafka.partitioner.default import murmur2

from tests.support.deployment import wait_for_shard_assignment, wait_until
from tests.support.samples import assert_fits_sample_points, encode_message, encode_sample_messages

SERIES_NAMES = [f"pump-{number}" for number in range(12)]


def send_sample_b(deployment, names, get_partition):
    producer = deployment.create_producer()
    for name in names:
        for index, value in enumerate(encode_sample_messages(s=name)):
            producer.send(
                deployment.input_topic, value, partition=get_partition(name.encode(), index)
            )
    producer.flush()


def assert_all_series_match_sample_b(deployment, names):
    def are_all_published():
        latest = deployment.read_latest_snapshots()
        return all(latest.get(f"m/{n}", {}).get("fit", {}).get("nobs", 0) >= 5 for n in names)

    wait_until(are_all_published)
    for snapshot in deployment.read_latest_snapshots().values():
        assert_fits_sample_points(snapshot)


def test_a_series_has_one_result_however_its_rows_are_partitioned(deployment):
    instances = deployment.start_instances(2)
    send_sample_b(deployment, SERIES_NAMES, lambda key, _: (murmur2(key) & 0x7FFFFFFF) % 3)
    assert_all_series_match_sample_b(deployment, SERIES_NAMES)
    assert all(wait_until(lambda i=i: i.get_metric("rows_total")) for i in instances)
    assert [instance.get_metric("forwarded_total") for instance in instances] == [0, 0]

    other_hash, unkeyed, added = ([f"{prefix}-{n}" for n in SERIES_NAMES] for prefix in "abc")
    send_sample_b(deployment, other_hash, lambda key, _: zlib.crc32(key) % 3)
    send_sample_b(deployment, unkeyed, lambda _, index: index % 3)
    deployment.send_messages([b"{"], partition=1)
    assert_all_series_match_sample_b(deployment, other_hash + unkeyed)
    assert all(wait_until(lambda i=i: i.get_metric("forwarded_total")) for i in instances)

    deployment.admin.create_partitions({deployment.input_topic: 5, deployment.state_topic: 5})
    deployment.admin.wait_for_topics([deployment.input_topic])
    send_sample_b(deployment, added, lambda _, index: index)
    assert_all_series_match_sample_b(deployment, added)
    for instance in instances:
        for name in added:
            assert_fits_sample_points(instance.wait_for_snapshot(name, 5))
        wait_until(lambda i=instance: i.get_metric("lag") == 0 and i.get_metric("series") == 48)
        instance.stop()
    deployment.run_until_caught_up()
    assert_all_series_match_sample_b(deployment, SERIES_NAMES)
    assert len(deployment.read_rejections()) == 1
    assert deployment.sum_committed_offsets() == 48 * 5 + 1


def test_a_suspended_instance_cannot_overwrite_its_successor(deployment):
    deployment.settings["output"]["every"] = "1h"
    values, first = encode_sample_messages(s="a"), deployment.start().wait_for_phase()
    first.process.send_signal(signal.SIGSTOP)
    deployment.send_messages(values[:3])  # The response to its fetch waits in its socket.
    second = deployment.start().wait_for_phase()
    deployment.send_messages(values[3:], partition=1)
    assert_fits_sample_points(second.wait_for_snapshot("a", 5))
    first.process.send_signal(signal.SIGCONT)
    wait_for_shard_assignment([first, second])
    assert_fits_sample_points(first.wait_for_snapshot("a", 5))
    first.stop()
    second.stop()
    deployment.run_until_caught_up()
    counts = [snapshot["fit"]["nobs"] for snapshot in deployment.read_snapshots()]
    assert counts == sorted(set(counts))
    assert counts[-1] == 5


def test_an_evicted_instance_cannot_commit_even_if_its_transactional_id_is_not_reused(deployment):
    """Heartbeats are infrequent, so the instance detects its eviction from the failed commit."""
    long_timeouts = {"heartbeat_interval_ms": 290_000, "session_timeout_ms": 300_000}
    deployment.settings["kafka"]["client"] |= long_timeouts
    instance = deployment.start().wait_for_phase()
    (member,) = deployment.admin.describe_groups([deployment.name])[deployment.name]["members"]
    deployment.send_messages(encode_sample_messages(s="a"))
    wait_until(lambda: deployment.sum_committed_offsets() == 5)
    deployment.admin.remove_group_members(deployment.name, [MemberToRemove(member["member_id"])])
    deployment.send_messages(encode_sample_messages(s="b"))
    assert_fits_sample_points(instance.wait_for_snapshot("b", 5))
    assert "cannot commit" in instance.log
    assert [snapshot["series"] for snapshot in deployment.read_snapshots()] == ["a", "b"]


def test_three_join_while_the_first_restores_and_the_standby_serves_queries(deployment):
    send_sample_b(deployment, SERIES_NAMES, lambda _, index: index % 3)
    deployment.run_until_caught_up()
    foreign_producer = deployment.create_producer(transactional_id=f"{deployment.name}-stranger")
    foreign_producer.begin_transaction()
    foreign_producer.send(deployment.state_topic, b"blocks every restore", b"key", partition=0)
    foreign_producer.flush()
    instances = [deployment.start().wait_for_phase("restoring")]
    instances += [deployment.start() for _ in range(3)]
    wait_until(lambda: sorted(i.get_metric("shards") for i in instances) == [0, 1, 1, 1])
    assert "WARNING" not in instances[0].log  # It rejoined before its restore timed out.
    assert instances[0].get("/v1/models/m/series/pump-0")[0] == 503
    foreign_producer.abort_transaction()
    wait_for_shard_assignment(instances)
    assert sorted(instance.get_metric("shards") for instance in instances) == [0, 1, 1, 1]
    for instance in instances:
        for name in SERIES_NAMES:
            assert_fits_sample_points(instance.wait_for_snapshot(name, 5))
    assert len(deployment.read_snapshots()) == len(SERIES_NAMES)


def test_twenty_rebalances_lose_no_row_and_cause_no_rebalance_storm(deployment):
    instances, names = deployment.start_instances(2), []
    assignment_count = instances[0].log.count("reading")
    for rebalance_index in range(20):
        for partition in range(3):
            names.append(f"{rebalance_index}-{partition}")
            deployment.send_messages(encode_sample_messages(s=names[-1]), partition=partition)
        assignment_counts = [instance.log.count(" of 2,") for instance in instances]
        group = deployment.admin.describe_groups([deployment.name])[deployment.name]
        evicted = MemberToRemove(group["members"][rebalance_index % 2]["member_id"])
        deployment.admin.remove_group_members(deployment.name, [evicted])
        for instance, count in zip(instances, assignment_counts, strict=True):
            wait_until(lambda i=instance, n=count: i.log.count(" of 2,") > n)
    assert_all_series_match_sample_b(deployment, names)
    assert instances[0].log.count("reading") <= assignment_count + 60
    assert not any("WARNING" in instance.log for instance in instances)


def test_a_forwarded_row_is_rejected_with_its_message(deployment):
    deployment.settings["input"] |= {"time": "t", "time_unit": "s", "lateness": 0}
    deployment.settings["models"]["m"]["window"] = {"tumbling": "1m"}
    deployment.start_instances(2)
    late_messages = [
        encode_message(s=name, t=1, x=1, y=1, note="x" * 3000) for name in SERIES_NAMES
    ]
    deployment.send_messages(
        [encode_message(s=name, t=100, x=1, y=1) for name in SERIES_NAMES] + late_messages
    )
    wait_until(lambda: len(deployment.read_rejections()) == len(SERIES_NAMES))
    rejections = sorted(
        (r["offset"], r["reason"], r["key"], r["value"]) for r in deployment.read_rejections()
    )
    assert rejections == [
        (12 + i, "late", "k", value.decode()) for i, value in enumerate(late_messages)
    ]


def test_a_restart_of_a_static_member_begins_a_new_generation(deployment):
    def start_static_member(name):
        deployment.settings["kafka"]["client"] |= {
            "group_instance_id": name,
            "session_timeout_ms": 300_000,
        }
        return deployment.start()

    wait_for_shard_assignment(instances := [start_static_member("a"), start_static_member("b")])
    send_sample_b(deployment, SERIES_NAMES[:6], lambda _, index: index % 3)
    instances[1].process.kill()
    instances[1] = start_static_member("b")
    wait_for_shard_assignment(instances)
    send_sample_b(deployment, SERIES_NAMES[6:], lambda _, index: index % 3)
    assert_all_series_match_sample_b(deployment, SERIES_NAMES)
    assert "has restarted" in instances[0].log or "lost" in instances[1].log
