"""Checks a command against the service, and gives it once the user has confirmed it."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from streamreg.config.root import ServiceConfig
from streamreg.config.specs import build_pipeline_spec
from streamreg.connectors.kafka.admin import KafkaAdmin
from streamreg.connectors.kafka.topics import require_input_topics
from streamreg.core.errors import UsageError, suggest_name
from streamreg.runtime.commands.client import CommandClient, create_request_id
from streamreg.runtime.commands.history import describe_retention, find_start_offsets
from streamreg.runtime.commands.messages import Action, Command, Lookup, Reply
from streamreg.runtime.commands.similar_names import rank_similar
from streamreg.runtime.offset_tracker import encode_offsets
from streamreg.runtime.reset import reset_state
from streamreg.state.codec import CorruptStateError
from streamreg.state.setting_changes import narrow_change

log = logging.getLogger(__name__)

MAX_SERIES_COUNT = 500  # With names of up to 1 KB, a command fits in a record.


class CommandOptions(NamedTuple):
    """What the user asks for. No `model` means all models, and no `series` all series."""

    action: Action
    model: str | None
    series: list[str] | None
    min_event_time_ns: int | None = None


def submit_command(
    config: ServiceConfig,
    options: CommandOptions,
    report: Callable[[str], None],
    confirm: Callable[[], None],
) -> None:
    """Return once the command is committed. `confirm` raises to prevent any change."""
    action, model, series, min_event_time_ns = options
    _validate_series(series or [])
    with KafkaAdmin(config.kafka) as admin:
        if config.state_topic not in admin.describe_topics([config.state_topic]):
            raise UsageError(f"nothing is stored for {config.name}, which has not run here")
        topics = require_input_topics(admin, config.input.topics, config.written_topics)
        partitions = [each for topic in topics.values() for each in topic.topic_partitions]
        with CommandClient(config, admin) as client:
            if series is not None:
                _validate_target(client, options)
            elif model is not None and model not in config.models:
                raise UsageError(f"unknown model {model!r}; {suggest_name(model, config.models)}")
            if action == Action.RELEARN:
                offsets = admin.get_end_offsets(partitions, include_open_transactions=True)
                report(describe_retention(config, admin, offsets, min_event_time_ns))
            confirm()
            if series is None and model is not None:
                _validate_settings(config, model, _look_up_model(client, config, admin, model)[0])
            end_offsets = admin.get_end_offsets(partitions, include_open_transactions=True)
            start_offsets = (
                find_start_offsets(config, admin, end_offsets, min_event_time_ns)
                if action == Action.RELEARN
                else {}
            )
            command = Command(
                create_request_id(),
                action,
                model,
                series,
                encode_offsets(end_offsets, topics),
                encode_offsets(start_offsets, topics),
                min_event_time_ns,
            )
            for count in client.execute_command(command):
                log.info("relearning: an instance has %s offsets to go", f"{count:,}")


def _look_up_model(
    client: CommandClient, config: ServiceConfig, admin: KafkaAdmin, model: str
) -> list[Reply]:
    """If no instance runs, first delete the state of `model`, whose formula may have changed.

    State that can be restored is kept if `model` has scores: it records which rows have none yet.
    """
    lookup = Lookup(create_request_id(), model, [])
    if not admin.get_group_member_count(config.name):
        if config.models[model].scores:
            with contextlib.suppress(UsageError, CorruptStateError):
                return client.look_up(lookup)
        reset_state(config, admin, model)
    return client.look_up(lookup)


def _validate_series(series: list[str]) -> None:
    if len(series) > MAX_SERIES_COUNT:
        raise UsageError(f"{len(series)} series are named, and the limit is {MAX_SERIES_COUNT}")
    for name in series:
        if name.encode(errors="replace").decode() != name:
            raise UsageError(f"the series name {name!r} is not valid UTF-8")


def _validate_target(client: CommandClient, options: CommandOptions) -> None:
    """Raise UsageError unless every series exists, and there is a baseline to take again."""
    model, series = options.model, options.series or []
    replies = client.look_up(Lookup(create_request_id(), model, series))
    target = "any model" if model is None else f"model {model!r}"
    known_series = {name for reply in replies for name in reply.known_series}
    if unknown := [name for name in dict.fromkeys(series) if name not in known_series]:
        replies = client.look_up(Lookup(create_request_id(), model, unknown, suggests_names=True))
        descriptions = []
        for name in unknown:
            candidates = {each for reply in replies for each in reply.similar_series.get(name, ())}
            nearest = ", ".join(map(repr, rank_similar(name, candidates)))
            descriptions.append(f"{name!r} (the nearest: {nearest})" if nearest else repr(name))
        raise UsageError(f"unknown series in {target}: {'; '.join(descriptions)}")
    has_baselines = any(each.has_baselines for each in replies[0].models.values())
    if options.action == Action.BASELINE and not has_baselines:
        raise UsageError(
            f"--baseline: there is no `baseline` and no `bias` or `change` alert in {target}"
        )


def _validate_settings(config: ServiceConfig, model: str, reply: Reply) -> None:
    """Raise UsageError if the service would relearn `model` with other settings than `config`."""
    running = reply.models[model].state_defining_settings
    for setting, value in build_pipeline_spec(config).models[model].state_defining_settings.items():
        if running.get(setting) != value:
            name, old_value, new_value = narrow_change(setting, running.get(setting, ""), value)
            raise UsageError(
                f"model {model!r} is running with {name} = {old_value!r}, not {new_value!r}. "
                "To change that, stop every instance and give this command again"
            )
