"""Infers the `input` settings from Avro or Protobuf samples, by way of their JSON form."""

from collections import Counter
from dataclasses import replace
from typing import Any

from streamreg.core.errors import StreamregError
from streamreg.core.messages import MessageBatch
from streamreg.formats.decoder_factory import build_schema_decoder
from streamreg.formats.field_paths import KEY_PATH
from streamreg.formats.message_keys import KeyDecoder
from streamreg.formats.row_limits import RowLimits
from streamreg.formats.schema_framing import resolve_schemas
from streamreg.formats.schema_registry import SchemaRegistry
from streamreg.formats.spec import FormatSpec, ProtobufSpec, SchemaRegistrySpec
from streamreg.formats.values import to_labels
from streamreg.formats.workers import WorkerPool
from streamreg.tools.config_inference import InferredInput, infer_input_settings


def infer_schema_settings(
    messages: MessageBatch, registry: SchemaRegistrySpec | None, protobuf: ProtobufSpec | None
) -> InferredInput:
    """Infer the settings of plain `protobuf` messages, or else of those with ids in `registry`."""
    is_avro = registry and not protobuf and _find_schema_type(messages, registry) != "PROTOBUF"
    spec = FormatSpec(
        "avro" if is_avro else "protobuf", (), schema_registry=registry, protobuf=protobuf
    )
    workers, limits = WorkerPool(1), RowLimits(1)
    try:
        values, errors = build_schema_decoder(spec, workers, limits).to_json(messages)
        keys, _ = KeyDecoder(replace(spec, paths=(KEY_PATH,)), workers, limits).decode(messages)
    finally:
        workers.close()
    if len(errors) == messages.size:
        raise StreamregError(f"no sample can be decoded: {errors[0]}")
    inferred = infer_input_settings(
        list(filter(None, values.to_list())), to_labels(keys[KEY_PATH]).to_list()
    )
    settings: dict[str, Any] = {"format": spec.format}
    if registry:
        settings["schema_registry"] = {"url": registry.url}
    if protobuf:
        settings["protobuf"] = {
            "descriptor_set": protobuf.descriptor_set_path,
            "message": protobuf.message_name,
        }
    return replace(inferred, settings=inferred.settings | settings)


def _find_schema_type(messages: MessageBatch, registry: SchemaRegistrySpec) -> str | None:
    """Return the type of most messages' schemas."""
    message_counts: Counter[str] = Counter()
    has_value = messages.values.lengths >= 0
    for group in resolve_schemas(messages, "value", has_value, SchemaRegistry(registry)).groups:
        message_counts[group.schema_type] += len(group.message_indices)
    return max(message_counts, key=message_counts.__getitem__, default=None)
