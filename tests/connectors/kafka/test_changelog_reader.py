import pytest

from streamreg.connectors.kafka import changelog_reader
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.changelog_reader import ChangelogReader, fetch_shard_count
from streamreg.state import codec
from streamreg.state.codec import CorruptStateError, InstanceOffsets, ShardCheckpoint, StatePage
from streamreg.state.command_state import TopicOffsets

SHARD_COUNT = 2


def make_page(number, shard=0):
    return StatePage("m", "series", shard, SHARD_COUNT, number, {}, {})


def make_checkpoint(page_count, shard=0, shard_count=SHARD_COUNT):
    return ShardCheckpoint(shard, shard_count, {}, page_count)


def write_entries(deployment, *entries, partition=0):
    for entry in entries:
        value = bytes(codec.encode(entry))
        deployment.send_messages([value], deployment.state_topic, partition, entry.key.encode())


def list_pages(snapshot):
    return list(iter(snapshot.pop_page, None))


@pytest.fixture
def admin(deployment):
    deployment.create_topic(deployment.state_topic, SHARD_COUNT + 1)
    with KafkaAdmin(deployment.config.kafka) as admin:
        yield admin


@pytest.fixture
def reader(deployment, admin):
    with ChangelogReader(deployment.config, admin, range(SHARD_COUNT)) as reader:
        yield reader


@pytest.mark.parametrize("max_retained_bytes", [10**6, 200], ids=["retained", "read again"])
def test_snapshot_has_latest_pages_in_written_order(
    deployment, reader, monkeypatch, max_retained_bytes
):
    monkeypatch.setattr(changelog_reader, "_MAX_RETAINED_BYTES", max_retained_bytes)
    write_entries(deployment, make_page(0), make_page(1), make_page(2), make_checkpoint(3))
    deployment.send_messages([None], deployment.state_topic, 0, make_page(2).key.encode())
    write_entries(deployment, make_page(0), make_checkpoint(2))
    fractions = []
    snapshot = reader.read_snapshot(SHARD_COUNT, fractions.append)
    assert list_pages(snapshot) == [make_page(1), make_page(0)]
    assert snapshot.checkpoints == {0: make_checkpoint(2), 1: make_checkpoint(0, shard=1)}
    assert (fractions == sorted(fractions), fractions[-1]) == (True, 1)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([make_page(0), make_checkpoint(2)], "shard 0 has 1 pages, not 2"),
        ([make_page(0)], "shard 0 has 1 pages, not 0"),
        (
            [make_page(0, shard=1), make_checkpoint(1)],
            "for shard 1 of 2, and was read from shard 0 of 2",
        ),
        ([make_checkpoint(0, shard_count=3)], "for shard 0 of 3, and was read from shard 0 of 2"),
    ],
    ids=["missing page", "missing checkpoint", "wrong shard", "wrong shard count"],
)
def test_inconsistent_state_is_rejected(deployment, reader, entries, cause):
    write_entries(deployment, *entries)
    with pytest.raises(CorruptStateError, match=cause):
        list_pages(reader.read_snapshot(SHARD_COUNT))


@pytest.mark.parametrize(
    "first_entries",
    [[make_page(0), make_checkpoint(1), make_page(0)], [make_page(0), make_checkpoint(2)]],
    ids=["read ends inside a commit", "page was compacted during the read"],
)
def test_snapshot_is_extended_to_a_consistent_commit(deployment, reader, first_entries):
    write_entries(deployment, *first_entries)
    later_entries = [make_page(1), make_checkpoint(2)]

    def write_after_first_read(fraction):
        if fraction == 1:
            write_entries(deployment, *later_entries)
            later_entries.clear()

    snapshot = reader.read_snapshot(SHARD_COUNT, write_after_first_read)
    assert list_pages(snapshot) == [make_page(0), make_page(1)]


def test_an_owner_finds_its_offsets_in_the_first_shard_of_the_previous_owner(deployment, admin):
    def read_checkpoint():
        with ChangelogReader(deployment.config, admin, [1]) as reader:
            return reader.read_snapshot(SHARD_COUNT).checkpoints[1]

    def make_offsets(instance_count, offsets):
        return InstanceOffsets(
            0, SHARD_COUNT, instance_count, {"t": TopicOffsets("id", offsets)}, 5
        )

    checkpoint = ShardCheckpoint(1, SHARD_COUNT, {"t": TopicOffsets("id", [9])}, instance_count=1)
    write_entries(deployment, checkpoint, partition=1)
    with pytest.raises(CorruptStateError, match="'offsets/1/0' is missing"):
        read_checkpoint()
    write_entries(deployment, make_offsets(1, [7, 3]), make_offsets(2, [20, 20]))
    merged = read_checkpoint()
    assert (merged.offsets_by_topic, merged.kafka_time_ns) == ({"t": TopicOffsets("id", [9, 3])}, 5)


def test_polling_continues_after_the_snapshot(deployment, reader):
    write_entries(deployment, make_page(0), make_checkpoint(1))
    reader.read_snapshot(SHARD_COUNT)
    expected_entries = [make_page(0, shard=1), make_checkpoint(1, shard=1)]
    write_entries(deployment, *expected_entries, partition=1)
    entries, end_offsets = [], reader.fetch_end_offsets()
    while not reader.has_reached(end_offsets):
        entries += reader.poll_entries(SHARD_COUNT, timeout_seconds=1)
    assert entries == expected_entries


def test_invalid_record_is_readable_and_does_not_hide_the_shard_count(deployment, admin, reader):
    topic = admin.describe_topics([deployment.state_topic])[deployment.state_topic]
    assert fetch_shard_count(deployment.config, admin, topic) == SHARD_COUNT + 1
    deployment.send_messages([b"invalid"], deployment.state_topic, 0, b"key")
    assert reader.read_latest_values() == {(0, "key"): b"invalid"}
    write_entries(deployment, make_checkpoint(0))
    assert fetch_shard_count(deployment.config, admin, topic) == SHARD_COUNT
