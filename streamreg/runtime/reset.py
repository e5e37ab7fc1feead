"""Deletes stored state and resolves its alerts in one transaction, while no instance runs."""

import contextlib
import itertools
from collections import Counter

import msgspec

from streamreg.config.root import ServiceConfig
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.changelog_reader import LatestValues
from streamreg.connectors.kafka.topics import require_input_topics
from streamreg.core.errors import StreamregError, UsageError, suggest_name
from streamreg.pipeline.removed_alerts import build_resolved_alerts
from streamreg.reporting.alert import Alert
from streamreg.runtime.output_records import serialize_alerts, serialize_state_records
from streamreg.runtime.stopped_service import open_stopped_state
from streamreg.state import codec
from streamreg.state.codec import ShardCheckpoint, StatePage, StateRecord
from streamreg.state.command_state import CommandState
from streamreg.state.stored_alerts import FiringAlertScanner

_RESET_REASON = "The model's state was deleted by `streamreg reset`."


def reset_state(config: ServiceConfig, admin: KafkaAdmin, model: str | None) -> bool:
    """Delete the state of `model`, or if it is None all state and the input offsets.

    Returns whether there was anything to delete.
    """
    topics = admin.describe_topics([config.state_topic, config.alerts_topic])
    if (topic := topics.get(config.state_topic)) is None:
        return False
    with open_stopped_state(config, admin, topic) as (producer, stored_values):
        if model is None:
            records = [StateRecord(shard, key, None) for shard, key in stored_values]
        else:
            records = _build_model_deletion(model, config, stored_values)
        if records:
            inputs = require_input_topics(
                admin, config.input.topics, config.written_topics
            ).values()
            offsets = admin.get_start_offsets(
                partition for input_topic in inputs for partition in input_topic.topic_partitions
            )
            offsets |= admin.get_group_offsets(config.name) if model else {}
            parts = [serialize_state_records(topic, records)]
            if alerts_topic := topics.get(config.alerts_topic):
                alerts = _resolve_firing_alerts(model, stored_values)
                parts.append(serialize_alerts(alerts_topic, alerts))
            producer.commit(itertools.chain(*parts), offsets, config.name).wait()
    return bool(records)


def _resolve_firing_alerts(model: str | None, stored_values: LatestValues) -> list[Alert]:
    """Return a `resolved` record for each firing alert of `model`, or if it is None of all."""
    scanner = FiringAlertScanner()
    for (_, key), value in stored_values.items():
        with contextlib.suppress(StreamregError):  # A reset is the remedy for a corrupt record.
            if isinstance(page := codec.decode(key, value), StatePage) and model in (
                None,
                page.model,
            ):
                scanner.scan_page(page)
    return build_resolved_alerts(scanner.list_alerts(), _RESET_REASON)


def _build_model_deletion(
    model: str, config: ServiceConfig, stored_values: LatestValues
) -> list[StateRecord]:
    """Return a tombstone for each page of `model`, and then each shard's updated checkpoint."""
    prefix = codec.format_model_prefix(model)
    records = [
        StateRecord(shard, key, None) for shard, key in stored_values if key.startswith(prefix)
    ]
    if not records:
        if model in config.models:
            return []
        stored_models = {key.split("/")[1] for _, key in stored_values if key.startswith("page/")}
        suggestion = suggest_name(model, {*config.models, *stored_models})
        raise UsageError(f"unknown model {model!r}; {suggestion}")
    deleted_page_counts = Counter(record.shard for record in records)
    for (shard, key), value in stored_values.items():
        if key.startswith(codec.CHECKPOINT_KEY_PREFIX):
            checkpoint = codec.decode(key, value)
            assert isinstance(checkpoint, ShardCheckpoint)
            checkpoint = msgspec.structs.replace(
                checkpoint,
                page_count=checkpoint.page_count - deleted_page_counts[shard],
                deletion_epoch=checkpoint.deletion_epoch + 1,
                commands=_remove_model(checkpoint.commands, model, model in config.models),
            )
            records.append(StateRecord(shard, key, checkpoint))
    return records


def _remove_model(
    state: CommandState | msgspec.UnsetType, model: str, is_configured: bool
) -> CommandState | msgspec.UnsetType:
    """Return `state` without the backfills of `model`, which then resumes with its shard."""
    if not state:
        return state
    return msgspec.structs.replace(
        state,
        models=[name for name in state.models if name != model or is_configured],
        backfills=[each for each in state.backfills if each.model != model],
    )
