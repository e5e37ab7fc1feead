"""Predicts what a start would do with the stored state and the running instances."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

from streamreg.config.comparison import (
    is_extension,
    iter_changed_settings,
    list_conflicts,
    list_differences,
)
from streamreg.config.root import ServiceConfig
from streamreg.config.summary import summarize_config
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.assignor import fetch_running_config
from streamreg.connectors.kafka.changelog_reader import ChangelogReader
from streamreg.core.errors import StreamregError, UsageError
from streamreg.state import codec
from streamreg.state.codec import InstanceOffsets, ShardCheckpoint, StatePage


class _PageSettings(NamedTuple):
    model: str
    state_defining_settings: tuple[tuple[str, str], ...]


@dataclass
class StateInventory:
    """What the live records of the state topic say about each model, without their rows."""

    # By each model that has pages, the distinct settings of those pages.
    settings_by_model: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    started_models: set[str] = field(default_factory=set)  # with or without pages
    lagging_models: set[str] = field(default_factory=set)  # behind their shard's offsets
    input_topics: set[str] = field(default_factory=set)


def build_inventory(records: Iterable[tuple[int, str, bytes | None]]) -> StateInventory:
    """Reduce the shard, key and value of each record, given in the order written.

    Raises StreamregError if the latest record of a key is corrupt or from a newer release.
    """
    latest: dict[tuple[int, str], _PageSettings | ShardCheckpoint | InstanceOffsets | str] = {}
    interned: dict[_PageSettings, _PageSettings] = {}
    for shard, key, value in records:
        try:
            entry = None if value is None else codec.decode(key, value)
        except StreamregError as error:
            latest[shard, key] = str(error)  # Its traceback would keep the value in memory.
            continue
        if entry is None or (isinstance(entry, StatePage) and entry.is_deletion):
            latest.pop((shard, key), None)
        elif isinstance(entry, StatePage):
            page = _PageSettings(entry.model, tuple(entry.state_defining_settings.items()))
            latest[shard, key] = interned.setdefault(page, page)
        else:
            latest[shard, key] = entry
    inventory = StateInventory()
    for each in latest.values():
        match each:
            case str():
                raise StreamregError(each)
            case _PageSettings(model, items):
                inventory.started_models.add(model)
                if dict(items) not in (known := inventory.settings_by_model.setdefault(model, [])):
                    known.append(dict(items))
            case InstanceOffsets():
                inventory.input_topics.update(each.offsets_by_topic)
            case ShardCheckpoint(commands=commands):
                inventory.input_topics.update(each.offsets_by_topic)
                if commands:
                    inventory.started_models.update(commands.models)
                    inventory.lagging_models.update(
                        backfill.model for backfill in commands.backfills if not backfill.series
                    )
    return inventory


def print_state_comparison(
    config: ServiceConfig, admin: KafkaAdmin, output: TextIO
) -> UsageError | None:
    """Print what a start would do to each model. Return the error that would stop it, if any."""
    name = config.state_topic
    if "Read" not in admin.get_allowed_operations([name]).get(name, {"Read"}):
        print(f"\nStored state was not compared: that needs Read on Topic {name}.", file=output)
        return None
    inventory = StateInventory()
    if topic := admin.describe_topics([name]).get(name):
        with ChangelogReader(config, admin, range(topic.partition_count)) as reader:
            inventory = build_inventory(reader.iter_records())
    if not (inventory.input_topics or inventory.started_models):
        print(f"\n{name} has no state: every model starts at the earliest offset.", file=output)
        return None
    print(f"\nStored state in {name}, at the next start:", file=output)
    for line in describe_outcomes(config, inventory):
        print(f"  {line}", file=output)
    error_messages = [
        f"the stored state of model {model!r} {refusal}. Put the setting back, give the model a "
        "new name, or stop every instance and run "
        f"`streamreg reset --model {shlex.quote(model)} --relearn`"
        for model in config.models
        if (refusal := _describe_refusal(config, inventory, model))
    ]
    return UsageError("; ".join(error_messages)) if error_messages else None


def print_group_comparison(config: ServiceConfig, admin: KafkaAdmin, output: TextIO) -> None:
    """Print what an instance would do on joining the running ones, if there are any."""
    if (running := fetch_running_config(admin, config)) is None:
        return
    summary = summarize_config(config)
    if details := list_conflicts(summary, running.config):
        outcome = "conflicts with theirs, so it cannot start until they have all stopped:"
    elif not (details := list_differences(summary, running.config)):
        outcome = "is the same as theirs."
    elif is_extension(summary, running.config):
        outcome = "takes effect when its first instance joins them:"
    else:
        outcome = "takes effect when the last of them stops:"
    print(f"\nInstances are running. This configuration {outcome}", file=output)
    for detail in details:
        print(f"  {detail}", file=output)


def describe_outcomes(config: ServiceConfig, inventory: StateInventory) -> Iterator[str]:
    """Yield a line for each configured or stored model, and for each added input topic."""
    for name, model in config.models.items():
        if refusal := _describe_refusal(config, inventory, name):
            yield f"{name}: refused; it {refusal}"
        elif name in inventory.lagging_models:
            yield f"{name}: kept; it catches up from the retained input"
        elif name in inventory.started_models:
            yield f"{name}: kept"
        elif model.start == "earliest":
            yield f"{name}: added; it learns from the retained input"
        else:
            yield f"{name}: added; it starts from now"
    for name in sorted(inventory.settings_by_model.keys() - config.models.keys()):
        yield f"{name}: removed; its alerts are resolved, and its fits stay until `reset --model`"
    for topic in sorted(set(config.input.topics) - inventory.input_topics):
        yield f"input topic {topic}: added; it is read from its start"


def _describe_refusal(config: ServiceConfig, inventory: StateInventory, model: str) -> str | None:
    settings = config.get_state_defining_settings(model)
    changes = dict.fromkeys(
        f"{setting} {stored_value}, not {value}"
        for stored in inventory.settings_by_model.get(model, ())
        for setting, value, stored_value in iter_changed_settings(settings, stored)
    )
    return f"was learned with {', and '.join(changes)}" if changes else None
