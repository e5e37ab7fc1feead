"""The `kafka.topics` section."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from streamreg.config.base import Section


def _format_boolean(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _reject_cleanup_policy(settings: dict[str, str | None]) -> dict[str, str | None]:
    if "cleanup.policy" in settings:
        raise ValueError("streamreg sets cleanup.policy itself")
    return settings


TopicSettings = Annotated[
    dict[str, Annotated[str | None, BeforeValidator(_format_boolean)]],
    AfterValidator(_reject_cleanup_policy),
]


class TopicsConfig(Section):
    """The [settings](kafka.md#topic-settings) of new topics. Existing topics are never altered."""

    replication_factor: Annotated[int, Field(ge=1, lt=2**15)] | None = None
    """The number of replicas. The default is the cluster's `default.replication.factor`."""
    settings: TopicSettings = Field(default_factory=dict)
    """Settings of every topic, under Kafka's names, such as `{min.insync.replicas: 2}`. `null`
    leaves a setting at the cluster's default."""
    output: TopicSettings = Field(default_factory=dict)
    """Overrides `settings` for `output.topic`."""
    state: TopicSettings = Field(default_factory=dict)
    """Overrides `settings` for `<name>-state`."""
    shards: TopicSettings = Field(default_factory=dict)
    """Overrides `settings` for `<name>-shards`."""
    commands: TopicSettings = Field(default_factory=dict)
    """Overrides `settings` for `<name>-commands`."""
    rejected: TopicSettings = Field(default_factory=dict)
    """Overrides `settings` for `<name>-rejected`."""
    alerts: TopicSettings = Field(default_factory=dict)
    """Overrides `settings` for `<name>-alerts`."""
    scores: TopicSettings = Field(default_factory=dict)
    """Overrides `settings` for `<name>-scores`."""
