"""`streamreg init`: generates an initial configuration from sample messages."""

import argparse
import sys
from pathlib import Path

from streamreg.cli.file_options import add_layout_arguments, build_layout_options
from streamreg.cli.options import Subparsers, add_config_option
from streamreg.core.errors import StreamregError, UsageError, build_write_error
lazy from streamreg.config.format_spec import build_registry_spec
lazy from streamreg.config.loading import build_kafka_config, build_registry_config
lazy from streamreg.connectors.files.input_file import InputFile
lazy from streamreg.connectors.files.sampling import sample_file
lazy from streamreg.connectors.kafka.admin import KafkaAdmin
lazy from streamreg.connectors.kafka.sampling import read_recent_messages
lazy from streamreg.connectors.kafka.topics import require_input_topics
lazy from streamreg.core import binary_arrays
lazy from streamreg.core.messages import (
    MessageBatch,
    TopicPartition,
    build_message_batch,
    concatenate_batches,
)
lazy from streamreg.formats.protobuf_files import read_delimited_messages
lazy from streamreg.formats.spec import ProtobufSpec
lazy from streamreg.tools.config_inference import InferredInput, infer_input_settings
lazy from streamreg.tools.config_template import render_config
lazy from streamreg.tools.schema_samples import infer_schema_settings

_SAMPLE_MESSAGE_COUNT = 200


def register_command(commands: Subparsers) -> None:
    description = "sample a topic or a file and write a commented configuration"
    parser = commands.add_parser("init", help=description, description=description)
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="a table, or a file with one message per line",
    )
    parser.add_argument(
        "--topic", metavar="NAME", help="the input topic, which is sampled unless FILE is given"
    )
    parser.add_argument(
        "--bootstrap-servers",
        default="localhost:9092",
        metavar="HOST:PORT",
        help="the Kafka brokers (default: %(default)s)",
    )
    parser.add_argument(
        "--schema-registry", metavar="URL", help="the schema registry, for Avro or Protobuf"
    )
    parser.add_argument(
        "--descriptor-set",
        metavar="FILE",
        help="the descriptor set of Protobuf messages that have no schema id",
    )
    parser.add_argument(
        "--message",
        metavar="NAME",
        help="the message type in --descriptor-set, such as plant.Reading",
    )
    add_layout_arguments(parser)
    add_config_option(parser)
    parser.set_defaults(execute=_execute_command)


def _execute_command(options: argparse.Namespace) -> None:
    if not (options.file or options.topic):
        raise UsageError("give a FILE or a --topic to take samples from")
    if options.config.exists():
        raise UsageError(f"{options.config} exists; choose another file with -c")
    if bool(options.descriptor_set) != bool(options.message):
        raise UsageError("give --descriptor-set and --message together")

    text = render_config(
        _infer_settings(options), options.topic or "sensors", options.bootstrap_servers
    )
    try:
        options.config.write_text(text, encoding="utf-8")
    except OSError as error:
        raise build_write_error(options.config, error) from None
    print(text, end="")
    print(
        f"Wrote {options.config}. Review the formula, then try `streamreg check`.", file=sys.stderr
    )


def _infer_settings(options: argparse.Namespace) -> InferredInput:
    has_schema = bool(options.schema_registry or options.descriptor_set)
    messages = _sample_file(options, has_schema) if options.file else _sample_topic(options)
    if messages is None:
        raise StreamregError(f"{options.file or options.topic} has no messages to sample")
    if not has_schema:
        return infer_input_settings(messages.values.to_list(), messages.keys.to_list())
    url, descriptor_set = options.schema_registry, options.descriptor_set
    return infer_schema_settings(
        messages,
        build_registry_spec(build_registry_config(url)) if url else None,
        ProtobufSpec(descriptor_set, options.message) if descriptor_set else None,
    )


def _sample_file(options: argparse.Namespace, is_length_delimited: bool) -> MessageBatch | None:
    """Return the file's first messages, which have no keys."""
    name = str(options.file)
    if is_length_delimited:
        with InputFile(name) as file, file.open() as stream:
            batch = next(read_delimited_messages(stream, name, 0), None)
        values = batch.values.take(slice(_SAMPLE_MESSAGE_COUNT)).to_list() if batch else []
    else:
        values = sample_file(name, build_layout_options(options), _SAMPLE_MESSAGE_COUNT)
    samples = binary_arrays.from_list(values)
    return build_message_batch(samples, TopicPartition(name, 0), 0, 0) if values else None


def _sample_topic(options: argparse.Namespace) -> MessageBatch | None:
    """Return the topic's most recent non-empty messages."""
    kafka = build_kafka_config(options.bootstrap_servers)
    with KafkaAdmin(kafka) as admin:
        (topic,) = require_input_topics(admin, [options.topic]).values()
        messages = [
            message
            for message in read_recent_messages(kafka, admin, topic, _SAMPLE_MESSAGE_COUNT)
            if message.values.get_bytes(0)
        ]
    return concatenate_batches(messages) if messages else None
