"""Checks a configuration against recent input and stored state. Writes nothing to Kafka."""

from typing import TextIO

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.clients import check_settings
from streamreg.connectors.kafka.topics import check_output_topic, require_input_topics
from streamreg.tools.message_sample import print_message_sample
from streamreg.tools.resource_estimate import print_resource_estimate
from streamreg.tools.stored_state import print_group_comparison, print_state_comparison


def check_config(
    config: ServiceConfig, output: TextIO, series_count: int | None, rows_per_second: float | None
) -> None:
    """Print the report. An error in the sample or the stored state is raised after all of it."""
    check_settings(config.kafka)
    with KafkaAdmin(config.kafka) as admin:
        address = config.kafka.bootstrap_servers[0]
        print(f"The configuration is valid, and Kafka answers at {address}.", file=output)
        topics = require_input_topics(admin, config.input.topics, config.written_topics).values()
        sample_error = print_message_sample(config, admin, topics, output)
        state_error = print_state_comparison(config, admin, output)
        print_group_comparison(config, admin, output)
        check_output_topic(admin, config)
    shard_count = max(topic.partition_count for topic in topics)
    print_resource_estimate(config, shard_count, series_count, rows_per_second, output)
    if error := state_error or sample_error:
        raise error
