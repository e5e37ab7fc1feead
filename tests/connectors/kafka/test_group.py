"""The consumer group assigns shards and partitions, and survives rebalances."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from kafka.admin import MemberToRemove

from streamreg.config.summary import summarize_config
from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.connectors.kafka.election import Candidate, ConfigConflictError, ConfigStatus
from streamreg.connectors.kafka.group import GroupMember
from streamreg.core.messages import TopicPartition
from tests.support.deployment import wait_until


def create_member(deployment, partition_counts=None) -> GroupMember:
    partition_counts = partition_counts or {deployment.input_topic: 3}
    topics = {
        name: TopicMetadata(name, "", partition_count)
        for name, partition_count in partition_counts.items()
    }
    candidate = Candidate(summarize_config(deployment.config))
    member = GroupMember(deployment.config.kafka, deployment.name, topics, 3, candidate=candidate)
    deployment.callback(member.close)
    return member


def wait_until_stable(members: list[GroupMember]):
    """Poll every member with a zero timeout, as under load, until all share one generation."""

    def poll_until_stable(member):
        deadline = time.monotonic() + 60
        while not all(
            (a := m.assignment) and a.shard_assignment.instance_count == len(members)
            for m in members
        ):
            assert time.monotonic() < deadline
            list(member.poll(0))
            time.sleep(0.001)

    with ThreadPoolExecutor(len(members)) as pool:
        list(pool.map(poll_until_stable, members))


def test_topics_are_copartitioned_within_few_generations(deployment):
    deployment.create_topic(wider_topic := f"{deployment.name}-wider", 5)
    members = [
        create_member(deployment, {deployment.input_topic: 3, wider_topic: 5}) for _ in range(2)
    ]
    wait_until_stable(members)
    assert members[0].assignment.group_metadata.generation_id <= 4
    assignments = sorted(
        (member.assignment.shard_assignment for member in members),
        key=lambda plan: plan.instance_index,
    )
    assert [list(plan.assigned_shards) for plan in assignments] == [[0, 2], [1]]
    assert assignments[1].assigned_partitions == [
        (deployment.input_topic, 1),
        (wider_topic, 1),
        (wider_topic, 4),
    ]
    assert (
        sorted(assignments[0].assigned_partitions + assignments[1].assigned_partitions)
        == assignments[0].input_partitions
    )


def test_every_rebalance_replaces_the_assignment(deployment):
    wait_until_stable([member := create_member(deployment)])
    previous_assignment = member.assignment
    member.request_rejoin({deployment.input_topic: TopicMetadata(deployment.input_topic, "", 3)})
    wait_until_stable([member])
    assert member.assignment.shard_assignment == previous_assignment.shard_assignment
    assert (
        member.assignment.group_metadata.generation_id
        > previous_assignment.group_metadata.generation_id
    )

    previous_assignment = member.assignment
    evicted = MemberToRemove(previous_assignment.group_metadata.member_id)
    deployment.admin.remove_group_members(deployment.name, [evicted])
    wait_until(lambda: list(member.poll(0.1)) or member.assignment is not previous_assignment)


def test_a_join_triggered_by_a_new_partition_survives_a_poll_timeout(deployment, monkeypatch):
    deployment.settings["kafka"]["client"]["metadata_max_age_ms"] = 200
    wait_until_stable([member := create_member(deployment)])
    list(member.poll(1))
    previous_assignment, assign, delays_seconds = member.assignment, member._assignor.assign, [1]

    def assign_after_delay(*arguments):
        time.sleep(delays_seconds.pop() if delays_seconds else 0)
        return assign(*arguments)

    monkeypatch.setattr(member._assignor, "assign", assign_after_delay)
    deployment.admin.create_partitions({deployment.input_topic: 4})
    wait_until(
        lambda: list(member.poll(0.1)) or member.assignment not in (previous_assignment, None)
    )


def test_a_join_that_completes_between_polls_causes_no_second_rebalance(deployment):
    deployment.settings["kafka"]["client"]["session_timeout_ms"] = 300_000
    wait_until_stable([leader := create_member(deployment)])
    previous_assignment, newcomer = leader.assignment, create_member(deployment)

    def get_member_count():
        return len(deployment.admin.describe_groups([deployment.name])[deployment.name]["members"])

    # The newcomer's polls time out, and its join completes while only the leader polls.
    wait_until(lambda: list(newcomer.poll(0)) or get_member_count() == 2)
    wait_until(lambda: list(leader.poll(0)) or leader.assignment not in (previous_assignment, None))
    wait_until_stable([leader, newcomer])
    previous_generation = previous_assignment.group_metadata.generation_id
    assert newcomer.assignment.group_metadata.generation_id == previous_generation + 1


def test_a_static_member_that_restarts_with_a_conflict_does_not_reuse_its_assignment(deployment):
    def create_static_member(instance_id):
        client_settings = {"group_instance_id": instance_id, "session_timeout_ms": 300_000}
        deployment.settings["kafka"]["client"] |= client_settings
        return create_member(deployment)

    wait_until_stable(members := [create_static_member("a"), create_static_member("b")])
    remaining, stopped = members
    stopped.close()
    deployment.settings["models"]["m"]["formula"] = "y ~ z"
    restarted = create_static_member("b")

    def poll_restarted():
        list(restarted.poll(0))
        return restarted.assignment

    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(wait_until, poll_restarted)
        wait_until(lambda: list(remaining.poll(0)) or polling.done())
    with pytest.raises(ConfigConflictError, match=r"formula 'y ~ 1 \+ z' here and 'y ~ 1 \+ x'"):
        polling.result()
    wait_until_stable([remaining])
    assert remaining.assignment.shard_assignment.config_status == ConfigStatus.ACTIVE


def test_partitions_stay_paused_until_fetching_starts(deployment):
    wait_until_stable([member := create_member(deployment)])
    deployment.send_messages([b"a", b"b", b"c"])
    assert list(member.poll(0.5)) == []
    member.start_fetching({TopicPartition(deployment.input_topic, 0): 1})
    (batch,) = wait_until(lambda: list(member.poll(0.1)))
    assert batch.values.to_list() == [b"b", b"c"]


def test_empty_polls_leak_no_objects_or_file_descriptors(deployment, request):
    """100,000 polls take a minute, so only the long fault run does that many."""
    poll_count = 100_000 if request.config.getoption("--fault-minutes") else 5000
    wait_until_stable([member := create_member(deployment)])
    member.start_fetching(
        {TopicPartition(deployment.input_topic, partition): 0 for partition in range(3)}
    )

    def get_resource_usage():
        list(member.poll(1))  # Each poll leaves a callback on the fetch in flight.
        gc.collect()
        return len(gc.get_objects()), psutil.Process().num_fds()

    object_count, descriptor_count = get_resource_usage()
    assert not any(list(member.poll(0)) for _ in range(poll_count))
    assert wait_until(lambda: get_resource_usage()[0] < object_count + 2000)
    assert get_resource_usage()[1] <= descriptor_count
