"""Access to the state topic of a service that has no running instance."""

import contextlib
import time
from collections.abc import Iterator

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin, TopicMetadata
from streamreg.connectors.kafka.changelog_reader import ChangelogReader, LatestValues
from streamreg.connectors.kafka.transactions import (
    TransactionalProducer,
    build_transactional_id,
    fence_departed_instances,
)
from streamreg.core.errors import StreamregError

_MEMBER_EVICTION_TIMEOUT_SECONDS = 8  # for the group to evict an instance that was killed


@contextlib.contextmanager
def open_stopped_state(
    config: ServiceConfig, admin: KafkaAdmin, state_topic: TopicMetadata
) -> Iterator[tuple[TransactionalProducer, LatestValues]]:
    """Yield a producer that has fenced every earlier one, and the stored records, undecoded.

    An instance that starts meanwhile fences this producer, which fails its commit.
    """
    deadline_seconds = time.monotonic() + _MEMBER_EVICTION_TIMEOUT_SECONDS
    while member_count := admin.get_group_member_count(config.name):
        if time.monotonic() > deadline_seconds:
            raise StreamregError(
                f"{config.name} has {member_count} running; stop every instance first"
            )
        time.sleep(0.2)
    with contextlib.closing(
        TransactionalProducer(config.kafka, build_transactional_id(config.name, 0))
    ) as producer:
        fence_departed_instances(config.kafka, admin, config.name, instance_count=1)
        with ChangelogReader(config, admin, range(state_topic.partition_count)) as reader:
            stored_values = reader.read_latest_values()
        yield producer, stored_values
