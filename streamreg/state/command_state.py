"""What a shard's checkpoint stores about commands and backfills."""

import msgspec


class TopicOffsets(msgspec.Struct, array_like=True):
    """The next offset to process in each partition of an input topic."""

    topic_id: str
    offsets: list[int]


# A partition that is absent, or whose topic has another id, is at its start.
type OffsetsByTopic = dict[str, TopicOffsets]


class Backfill(msgspec.Struct, frozen=True, omit_defaults=True):
    """Series of one model whose state has the rows before `next_offsets`, and not their shard's."""

    model: str
    next_offsets: OffsetsByTopic
    command_id: str = ""  # empty for a model that was added or removed
    series: list[str] | None = None  # None stands for every series but `excluded_series`.
    excluded_series: list[str] = []
    # Up to `command_offsets`, rows with an earlier event time are skipped.
    min_event_time_ns: int | None = None
    command_offsets: OffsetsByTopic = {}
    # The outputs of earlier rows have been published, as have those of timers up to this time.
    published_offsets: OffsetsByTopic | None = None
    published_watermark_ns: int = 0
    # No row was waiting for `lateness`, as after `run --until-caught-up`, so all have been scored.
    was_flushed: bool = False
    # The rows before `published_offsets` have been scored even if they were still buffered.
    has_scored_buffers: bool = False
    # Distinguishes the records of one command, model and shard.
    part_index: int = 0


class PendingBaseline(msgspec.Struct, frozen=True):
    """Series that take a new baseline once their rows before `command_offsets` are processed."""

    model: str
    series: list[str]
    command_offsets: OffsetsByTopic


class CommandState(msgspec.Struct, frozen=True, omit_defaults=True):
    """One shard's position in the command topic, and its unfinished work."""

    models: list[str]  # every model that the shard has run
    position: TopicOffsets | None = None  # None until the command topic has been read
    backfills: list[Backfill] = []  # no two have a series of one model in common
    pending_baselines: list[PendingBaseline] = []
