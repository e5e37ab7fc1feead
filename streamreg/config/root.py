"""The top-level schema of config.yaml."""

import dataclasses
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from streamreg.config.alerts import SilenceRule
from streamreg.config.base import PositiveDurationNs, Section
from streamreg.config.baseline import BaselineRange
from streamreg.config.http import HttpConfig
from streamreg.config.input import InputConfig
from streamreg.config.kafka import KafkaConfig, TopicName
from streamreg.config.model_series import list_pooled_paths, refuse_pooled_pairing
from streamreg.config.models import ModelConfig
from streamreg.config.notify import Receivers
from streamreg.core.errors import suggest_name
from streamreg.formula.formula import collect_field_names
from streamreg.formula.spellings import Spellings, find_spellings
from streamreg.pipeline.model_inputs import ModelInputs


def _validate_model_name(name: str) -> str:
    if not re.fullmatch(r"[^/\x00-\x1f]{1,200}", name):
        raise ValueError("a model's name has up to 200 characters, and no '/'")
    return name


class OutputConfig(Section):
    topic: TopicName | None = None
    """The topic for snapshots. It is created if it does not exist."""
    every: PositiveDurationNs = Field(default="1s", validate_default=True)
    """At most one snapshot of each changed series is published in this interval."""
    format: Literal["json", "flat", "connect", "influx"] = "json"
    """The [format](snapshots.md#output-formats) of snapshots in `output.topic` and in `replay`."""


class Config(Section):
    """The configuration of the pipeline. Only `models` is required."""

    name: TopicName | None = None
    """The consumer group, and the prefix of the internal topics."""
    kafka: Any = None
    input: InputConfig = Field(default_factory=InputConfig)
    models: Annotated[
        dict[Annotated[str, AfterValidator(_validate_model_name)], ModelConfig], Field(min_length=1)
    ]
    output: OutputConfig = Field(default_factory=OutputConfig)
    http: HttpConfig | None = Field(default_factory=HttpConfig)
    """The settings of the [HTTP server](http.md). `null` disables it."""
    notify: Receivers = ()
    """The receivers to which the service sends its alerts."""

    @field_validator("models")
    @classmethod
    def _apply_time_zone(
        cls, models: dict[str, ModelConfig], info: ValidationInfo
    ) -> dict[str, ModelConfig]:
        if time_zone := getattr(info.data.get("input"), "time_zone", None):
            return {name: model.with_time_zone(time_zone) for name, model in models.items()}
        return models

    @model_validator(mode="after")
    def _validate_input_fields(self) -> Self:
        for path in self.field_paths:
            self.input.validate_path(path)
        self.input.validate_missing_fields(self.used_fields)
        self.find_spellings()
        known_fields = [*self.reading_fields, *self.input.fields]
        for field in self.input.ranges:
            if field not in known_fields:
                raise ValueError(
                    f"input.ranges: no model uses {field!r}; {suggest_name(field, known_fields)}"
                )
        for name, model in self.models.items():
            if isinstance(model.baseline, BaselineRange):
                model.baseline.validate_bounds(name, self.input.time_zone)
            if model.restart:
                series_fields = self.get_series_fields(name)
                model.restart.validate_field(name, model.formula, series_fields, self.input)
            if self.is_paired(name):
                refuse_pooled_pairing(name, list_pooled_paths(self.input, self.models, name))
        return self

    @property
    def reading_fields(self) -> tuple[str, ...]:
        """The fields of all formulas, and then those that only `where` or `input.shared` has."""
        models = self.models.values()
        fields = [field for model in models for field in model.formula.fields]
        fields += [field for model in models for field in model.inputs.condition_only_fields]
        fields += self.input.shared.fields if self.input.shared else ()
        return tuple(dict.fromkeys(fields))

    @property
    def key_fields(self) -> tuple[str, ...]:
        """The reading fields that may have text or logicals."""
        models = self.models.values()
        return tuple(dict.fromkeys(field for model in models for field in model.inputs.key_fields))

    def find_spellings(self) -> dict[str, Spellings]:
        """Return them by field. Raises UsageError if the models' uses of a field conflict."""
        models = self.models.values()
        return find_spellings(each for model in models for each in model.inputs.expressions)

    @property
    def row_fields(self) -> tuple[str, ...]:
        """The reading fields that, in long format, may be a field of each row instead."""
        models = self.models.values() if self.input.readings else ()
        inputs = [model.inputs for model in models]
        fields = (
            field for each in inputs for field in each.key_fields + each.condition_only_fields
        )
        return tuple(dict.fromkeys(fields))

    @property
    def used_fields(self) -> tuple[str, ...]:
        """The reading fields, and each `restart.field`."""
        restarts = (model.restart for model in self.models.values())
        restart_fields = (restart.field for restart in restarts if restart and restart.field)
        return tuple(dict.fromkeys([*self.reading_fields, *restart_fields]))

    @property
    def series_paths(self) -> tuple[str, ...]:
        """The paths in `input.series`, and in any model's `series`."""
        own_fields = [field for model in self.models.values() for field in model.series or ()]
        return tuple(dict.fromkeys(map(self.input.resolve_path, [*self.input.series, *own_fields])))

    @property
    def label_paths(self) -> tuple[str, ...]:
        """The paths of the fields that are decoded as text."""
        readings, key_fields = self.input.readings, self.key_fields
        key_paths = map(
            self.input.resolve_path, [readings.value] if readings and key_fields else key_fields
        )
        return tuple(dict.fromkeys([*self.input.label_paths, *self.series_paths, *key_paths]))

    @property
    def field_paths(self) -> tuple[str, ...]:
        """The paths of all fields that must be decoded from a message."""
        input_config = self.input
        value_fields = (
            [input_config.readings.value] if input_config.readings else self.reading_fields
        )
        return tuple(
            dict.fromkeys([*self.label_paths, *map(input_config.resolve_path, value_fields)])
        )

    @property
    def scored_models(self) -> list[str]:
        """The models whose scores are published."""
        return [name for name, model in self.models.items() if model.scores]

    @property
    def keeps_replica(self) -> bool:
        """Whether the committed state of every shard is kept, for queries or notifications."""
        return bool(self.http or self.notify)

    def get_series_fields(self, model: str) -> tuple[str, ...]:
        """Return the fields that name a row's series in `model`."""
        own_fields = self.models[model].series
        return self.input.series if own_fields is None else own_fields

    def is_pooled(self, model: str) -> bool:
        """Return whether a series of `model` has the rows of several devices."""
        return bool(list_pooled_paths(self.input, self.models, model))

    def is_paired(self, model: str) -> bool:
        """Return whether the fields of `model` are joined by time (`input.pair_within`)."""
        own_count = len(self.models[model].inputs.fields) - len(self.list_shared_fields(model))
        return self.input.pair_within is not None and own_count > 1

    def list_shared_fields(self, model: str) -> tuple[str, ...]:
        """Return the fields of `model` that `input.shared` fills. Its response keeps its own."""
        settings = self.models[model]
        shared = set(self.input.shared.fields if self.input.shared else ())
        if shared.issuperset(response_fields := collect_field_names([settings.formula.response])):
            shared.difference_update(response_fields)
        return tuple(name for name in settings.inputs.fields if name in shared)

    def get_model_inputs(self, model: str) -> ModelInputs:
        return dataclasses.replace(
            self.models[model].inputs,
            is_paired=self.is_paired(model),
            shared_fields=self.list_shared_fields(model),
        )

    def defers_rejections(self, model: str) -> bool:
        """Return whether `model` rejects a bad value only after a join has decided its `where`."""
        inputs, restart = self.get_model_inputs(model), self.models[model].restart
        return not (inputs.is_condition_local or inputs.lags or (restart and restart.field))

    def passes_filtered_rows(self, model: str) -> bool:
        """Return whether a stage or a timer of `model` needs the rows that fail its `where`."""
        settings = self.models[model]
        return settings.where is not None and bool(
            self.get_model_inputs(model).is_deferred
            or self.input.expire_after
            or (settings.restart and settings.restart.field)
            or any(isinstance(rule, SilenceRule) for rule in settings.alerts.values())
        )

    def needs_time(self, model: str) -> bool:
        return self.models[model].needs_time or self.get_model_inputs(model).has_join

    def get_state_defining_settings(self, model: str) -> dict[str, str]:
        """Return the settings that define the state of `model`. Changing one invalidates it."""
        inputs, input_config = self.models[model].inputs, self.input
        settings = {
            "formula": inputs.canonical_text,
            "window": str(self.models[model].window),
            "input.fields": ", ".join(map(input_config.resolve_path, inputs.fields)),
            "input.series": ", ".join(
                map(input_config.resolve_path, self.get_series_fields(model))
            ),
            "input.time": input_config.resolve_path(input_config.time or ""),
            "input.pair_within": str(input_config.pair_within) if self.is_paired(model) else "",
            "input.time_unit": input_config.time_unit or "",
            "input.time_zone": input_config.time_zone or "",
        }
        if (shared := input_config.shared) and (fields := self.list_shared_fields(model)):
            key = ", ".join(map(input_config.resolve_path, shared.key))
            settings["input.shared"] = f"{', '.join(fields)}; {key}; {shared.within}"
        window = self.models[model].window
        if input_config.time_zone and not (
            inputs.uses_time or window.needs_time or self.get_model_inputs(model).has_join
        ):
            del settings["input.time_zone"]  # At most its alerts use it, and those may change.
        return settings


class ServiceConfig(Config):
    """The configuration of the service, which also requires a name, brokers and topics."""

    name: TopicName
    kafka: KafkaConfig

    @model_validator(mode="after")
    def _validate_topics(self) -> Self:
        if not self.input.topics:
            raise ValueError("input.topics: is required")
        if self.output.topic is None:
            raise ValueError("output.topic: is required")
        topics = [*self.input.topics, *self.written_topics]
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(
                    f"the topic {topic!r} is used twice: the input topics, the output topic, "
                    f"and {self.name}-state, -shards, -commands, -rejected, -alerts and -scores "
                    "must all differ"
                )
        return self

    @property
    def written_topics(self) -> list[str]:
        internal_topics = self.state_topic, self.shards_topic, self.commands_topic
        topics = [self.output_topic, self.rejected_topic, self.alerts_topic, *internal_topics]
        return [*topics, self.scores_topic] if self.scored_models else topics

    @property
    def output_topic(self) -> str:
        assert self.output.topic is not None
        return self.output.topic

    @property
    def state_topic(self) -> str:
        return f"{self.name}-state"

    @property
    def shards_topic(self) -> str:
        return f"{self.name}-shards"

    @property
    def commands_topic(self) -> str:
        return f"{self.name}-commands"

    @property
    def alerts_topic(self) -> str:
        return f"{self.name}-alerts"

    @property
    def scores_topic(self) -> str:
        return f"{self.name}-scores"

    @property
    def rejected_topic(self) -> str:
        return f"{self.name}-rejected"
