"""Group members agree on a state format, also with a release that announces no versions."""

import contextlib
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from kafka import KafkaConsumer
from kafka.coordinator.assignors.abstract import (
    AbstractPartitionAssignor,
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.connectors.kafka.group import GroupMember, StateFormatError
from streamreg.core.errors import TransientError
from tests.support.deployment import wait_until

SHARD_COUNT = 3


class ReleasedSubscription(msgspec.Struct):
    """The wire format of commit b1d7a9d. Do not rename its fields."""

    shards: int
    partitions: dict[str, int]
    nonce: str


class ReleasedAssignment(msgspec.Struct):
    """The wire format of commit b1d7a9d. Do not rename its fields."""

    shards: int
    instances: int
    index: int
    partitions: dict[str, int]


class ReleasedAssignor(AbstractPartitionAssignor):
    """Encodes and decodes group messages as commit b1d7a9d does. Assigns no partitions."""

    name = "streamreg"

    def __init__(self):
        self.latest_assignment = None
        self.led_member_count = 0

    def metadata(self, topics):
        subscription = ReleasedSubscription(SHARD_COUNT, dict.fromkeys(topics, 3), uuid.uuid4().hex)
        return ConsumerProtocolSubscription(0, list(topics), msgspec.json.encode(subscription))

    def assign(self, cluster, members):
        self.led_member_count = len(members)
        assignments = {}
        for index, member in enumerate(members):
            user_data = bytes(member.metadata.user_data)
            decoded = msgspec.json.decode(user_data, type=ReleasedSubscription)
            assignment = ReleasedAssignment(decoded.shards, len(members), index, decoded.partitions)
            encoded = msgspec.json.encode(assignment)
            assignments[member.member_id] = ConsumerProtocolAssignment(0, [], encoded)
        return assignments

    def on_assignment(self, assignment, generation):
        user_data = bytes(assignment.user_data)
        self.latest_assignment = msgspec.json.decode(user_data, type=ReleasedAssignment)


@pytest.fixture
def poll_in_background(deployment):
    """A function that polls a client on a thread until the test ends, and returns the future."""
    stop_event = threading.Event()

    def poll_until_stopped(client, timeout):
        with contextlib.closing(client):
            while not stop_event.is_set():
                client.poll(timeout)

    with ThreadPoolExecutor(3) as pool:
        yield lambda client, timeout: pool.submit(poll_until_stopped, client, timeout)
        stop_event.set()


@pytest.fixture
def start_member(deployment, poll_in_background):
    def start_member(format_version):
        topics = {deployment.input_topic: TopicMetadata(deployment.input_topic, "", 3)}
        config = deployment.config.kafka
        member = GroupMember(config, deployment.name, topics, SHARD_COUNT, format_version)
        return member, poll_in_background(member, 0.1)

    return start_member


@pytest.fixture
def start_released_member(deployment, poll_in_background):
    def start_released_member():
        assignor = ReleasedAssignor()
        consumer = KafkaConsumer(
            deployment.input_topic,
            bootstrap_servers=deployment.address,
            group_id=deployment.name,
            partition_assignment_strategy=[assignor],
            enable_auto_commit=False,
            heartbeat_interval_ms=300,
        )
        poll_in_background(consumer, 500)
        return assignor

    return start_released_member


def wait_for_assignment(member: GroupMember, instance_count):
    def get_assignment():
        assignment = member.assignment
        return (
            assignment
            and assignment.shard_assignment.instance_count == instance_count
            and assignment.shard_assignment
        )

    return wait_until(get_assignment)


def wait_for_released_assignment(assignor: ReleasedAssignor, instance_count):
    wait_until(lambda: (a := assignor.latest_assignment) and a.instances == instance_count)


def assert_stops_without_assignment(member, polling):
    with pytest.raises(StateFormatError, match=r"writes state format 2, .* is 1; stop all") as info:
        polling.result(60)
    assert not isinstance(info.value, TransientError)  # The daemon would retry.
    assert member.assignment is None


def test_the_assignment_has_the_newest_version_that_all_members_read(start_member):
    for member, _ in [start_member(2), start_member(2)]:
        assert wait_for_assignment(member, 2).state_format_version == 2


def test_a_member_with_a_newer_format_stops_and_the_older_continues(start_member):
    older_member, older_polling = start_member(1)
    wait_for_assignment(older_member, 1)
    first_assignment = older_member.assignment
    assert_stops_without_assignment(*start_member(2))
    wait_until(lambda: older_member.assignment not in (None, first_assignment))
    assert wait_for_assignment(older_member, 1).state_format_version == 1
    assert not older_polling.done()


def test_a_released_leader_decodes_our_subscription_and_assigns_version_1(
    start_member, start_released_member
):
    released = start_released_member()
    wait_for_released_assignment(released, 1)
    member, _ = start_member(1)
    assert wait_for_assignment(member, 2).state_format_version == 1
    assert released.led_member_count == 2
    assert_stops_without_assignment(*start_member(2))


def test_a_released_follower_decodes_our_assignment(start_member, start_released_member):
    member, _ = start_member(1)
    wait_for_assignment(member, 1)
    released = start_released_member()
    wait_for_released_assignment(released, 2)
    assert wait_for_assignment(member, 2).state_format_version == 1
    assert released.led_member_count == 0


def test_a_leader_with_a_newer_format_stops_when_a_released_member_joins(
    start_member, start_released_member
):
    member, polling = start_member(2)
    wait_for_assignment(member, 1)
    start_released_member()
    assert_stops_without_assignment(member, polling)
