"""Prints how recent input messages would be decoded and validated."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TextIO

import numpy as np

from streamreg.config.root import ServiceConfig
from streamreg.config.validation_spec import build_validation_spec
from streamreg.connectors.kafka.admin import KafkaAdmin, TopicMetadata
from streamreg.connectors.kafka.sampling import read_recent_messages
from streamreg.core.arrays import Floats, Mask
from streamreg.core.columns import DecodedBatch, ValueKind
from streamreg.core.errors import StreamregError, suggest_name
from streamreg.core.messages import MessageBatch
from streamreg.core.timestamps import format_timestamps
from streamreg.formats import fields
from streamreg.formats.field_paths import is_envelope_path
from streamreg.formula.expressions import ExpressionInputs
from streamreg.pipeline.decode_pool import DecodePool
from streamreg.pipeline.rejection_classifier import PAIRING_HINT
from streamreg.pipeline.row_validator import format_field_values
from streamreg.pipeline.series_settings import list_decoded_rows
from streamreg.reporting.rejections import RejectionReason
from streamreg.tools.config_values import list_date_orders
from streamreg.tools.measurements import MixtureDetector

_SAMPLE_MESSAGE_COUNT, _MAX_SEARCHED_MESSAGE_COUNT = 100, 1000
_MAX_MESSAGES_PER_OUTCOME = 3
_MAX_ROWS_PER_MESSAGE = 4
_MAX_EXCERPT_LENGTH = 200
_SKIPPED_OUTCOMES = {"tombstones", "filtered out"}  # They say nothing about the models' fields.


def print_message_sample(
    config: ServiceConfig, admin: KafkaAdmin, topics: Iterable[TopicMetadata], output: TextIO
) -> StreamregError | None:
    """Print a sample of each input topic, with the outcome of each message.

    Returns an error if a model mixes two Influx measurements, or if it accepts no message,
    unless there are none, all those of a topic are skipped, or its `where` filters them.
    """
    spec, mixture_detector = build_validation_spec(config), MixtureDetector(config)
    if (path := mixture_detector.measurement_path) and path not in spec.format.paths:
        spec = replace(spec, format=replace(spec.format, paths=(*spec.format.paths, path)))
    models_without_rows, skipped_topics, sampled_count = dict(config.models), [], 0
    needs_date_order, filtering_models, has_shared_reading = False, set[str](), False
    with DecodePool(spec) as decode_pool:
        for topic in topics:
            lines: list[str] = []
            outcome_counts: Counter[str] = Counter()
            for sample in _iter_samples(config, admin, decode_pool, topic):
                mixture_detector.record_rows(sample.decoded, sample.observations)
                needs_date_order = needs_date_order or sample.needs_date_order
                has_shared_reading = has_shared_reading or sample.has_shared_reading
                filtering_models.update(sample.filtered_rows_by_model)
                for name in sample.accepting_models:
                    models_without_rows.pop(name, None)
                outcome_counts[sample.outcome] += 1
                if outcome_counts[sample.outcome] <= _MAX_MESSAGES_PER_OUTCOME:
                    lines += sample.format_lines()
            sampled_count += outcome_counts.total()
            if outcome_counts:
                if outcome_counts.keys() <= _SKIPPED_OUTCOMES:
                    skipped_topics.append(topic.name)
                totals = (f"{count} {outcome}" for outcome, count in outcome_counts.most_common())
                lines.append(f"  In all: {', '.join(totals)}")
            heading = f"\n{topic.name}: {outcome_counts.total() or 'no'} recent messages"
            print(heading, *lines, sep="\n", file=output)
    if needs_date_order:
        print(
            "\nSet input.date_order to dmy, mdy or ymd: without it, a date that has "
            "two meanings, such as 01/02/2027, is rejected.",
            file=output,
        )
    if spec.shared and spec.shared.models and sampled_count and not has_shared_reading:
        series = ", ".join(spec.shared.series_paths)
        print(
            f"\nNo sampled message is a shared reading, which has {' or '.join(spec.shared.fields)}"
            f"{series and f' and no {series}'} (input.shared).",
            file=output,
        )
    try:
        mixture_detector.require_no_mixture()
    except StreamregError as error:
        return error
    for name in sorted(filtering_models & models_without_rows.keys()):
        condition = models_without_rows.pop(name).where
        assert condition is not None
        print(f"\nNo sampled row of {name} passes its where: {condition.text}", file=output)
    if skipped_topics and models_without_rows:
        print(
            f"\nThe fields of {', '.join(models_without_rows)} were not checked: every sampled "
            f"message of {', '.join(skipped_topics)} is filtered out or a tombstone. If that is "
            "unexpected, review input.where and input.readings.",
            file=output,
        )
    elif sampled_count and models_without_rows:
        name, model = next(iter(models_without_rows.items()))
        required_fields = model.formula.fields
        may_need_join = (
            len(required_fields) > 1 and not config.is_paired(name) and config.input.format != "csv"
        )
        hint = f"; {PAIRING_HINT}" if may_need_join else ""
        return StreamregError(
            f"no recent message gives model {name!r} a row with {', '.join(required_fields)}{hint}"
        )
    return None


def _iter_samples(
    config: ServiceConfig, admin: KafkaAdmin, decode_pool: DecodePool, topic: TopicMetadata
) -> Iterator[_SampledMessage]:
    """Yield the newest messages first. While a model has no row, older ones replace the skipped."""
    models_without_rows, unskipped_count = set(config.models), 0
    seen_positions = set()
    for count in (_SAMPLE_MESSAGE_COUNT, _MAX_SEARCHED_MESSAGE_COUNT):
        messages = read_recent_messages(config.kafka, admin, topic, count)
        for message in reversed(messages):
            position = message.partition_ranges[0].topic_partition, int(message.offsets[0])
            if position in seen_positions:
                continue
            seen_positions.add(position)
            yield (sample := _SampledMessage(config, decode_pool, message))
            models_without_rows -= sample.accepting_models
            unskipped_count += sample.outcome not in _SKIPPED_OUTCOMES
            if len(seen_positions) >= _SAMPLE_MESSAGE_COUNT and (
                unskipped_count == _SAMPLE_MESSAGE_COUNT or not models_without_rows
            ):
                return
        if len(messages) < count:
            return


class _SampledMessage:
    def __init__(
        self, config: ServiceConfig, decode_pool: DecodePool, message: MessageBatch
    ) -> None:
        self._config, self._message, self._format = (
            config,
            message,
            decode_pool.decoder.value_decoder,
        )
        self.decoded: DecodedBatch = decode_pool.decoder.decode(message)
        self.observations = decode_pool.validator.validate_batch(message, self.decoded)

    @property
    def outcome(self) -> str:
        for reason, _ in self.observations.row_errors.values():
            return f"rejected as {reason}"
        if self._message.values.get_bytes(0) is None:
            return "tombstones"
        return "filtered out" if self.observations.is_filtered.all() else "read"

    @property
    def accepting_models(self) -> set[str]:
        return {name for name, rows in self.observations.models.items() if rows.is_accepted.any()}

    @property
    def has_shared_reading(self) -> bool:
        keys = self.observations.shared_keys
        return keys is not None and bool(keys.any())

    @property
    def filtered_rows_by_model(self) -> dict[str, Mask]:
        """The rows that fail the `where` of each model that has such a row."""
        masks = {name: rows.is_filtered for name, rows in self.observations.models.items()}
        return {name: mask for name, mask in masks.items() if mask is not None and mask.any()}

    @property
    def needs_date_order(self) -> bool:
        """Whether `input.date_order` is unset, though dates in this form can be ambiguous."""
        settings = self._config.input
        if settings.date_order or not settings.time:
            return False
        texts = self.decoded.columns[settings.resolve_path(settings.time)].texts
        return bool(list_date_orders([text.decode(errors="replace") for text in texts.to_list()]))

    def format_lines(self) -> Iterator[str]:
        message, observations = self._message, self.observations
        content = " ".join(self._get_value().decode(errors="replace").split())
        excerpt = _replace_unprintable(content[:_MAX_EXCERPT_LENGTH])
        if len(content) > _MAX_EXCERPT_LENGTH:
            excerpt += "..."
        partition = message.partition_ranges[0].topic_partition.partition
        yield f"  partition {partition}, offset {message.offsets[0]}: {excerpt}"
        is_shown = np.any([observations.is_accepted, *self.filtered_rows_by_model.values()], axis=0)
        if observations.shared_keys is not None:
            is_shown |= observations.shared_keys != 0
        for row in np.flatnonzero(is_shown)[:_MAX_ROWS_PER_MESSAGE].tolist():
            yield f"    {_replace_unprintable(self._describe_row(row))}"
        for row, (reason, detail) in itertools.islice(observations.row_errors.items(), 1):
            yield f"    rejected as {reason}: {_replace_unprintable(detail)}"
            if reason == RejectionReason.MISSING_FIELD:
                for hint in self._suggest_field_names(list_decoded_rows(observations)[row]):
                    yield f"    {_replace_unprintable(hint)}"
        if not observations.row_errors and not is_shown.any():
            yield f"    {'no reading' if self.outcome == 'read' else self.outcome}"

    def _describe_row(self, row: int) -> str:
        observations, parts = self.observations, []
        fields = dict(zip(self._config.reading_fields, observations.fields[:, [row]], strict=True))
        for name, rows in observations.models.items():
            if rows.is_filtered is not None and rows.is_filtered[row]:
                parts.append(f"{name}: filtered by its where")
            elif rows.is_accepted[row]:
                parts.append(f"{name}: {self._format_values(name, fields, row)}")
        (event_time,) = format_timestamps(observations.event_times_ns[[row]])
        if not parts:
            names = ", ".join(name for name, values in fields.items() if not np.isnan(values[0]))
            return f"shared reading of {names} at {event_time}"
        series = (observations.series_names.get_bytes(row) or b"").decode()
        return f"series {series!r} at {event_time}; {'; '.join(parts)}"

    def _format_values(self, model_name: str, fields: dict[str, Floats], row: int) -> str:
        """Return the model's terms in `row`, or its fields if the terms need other rows."""
        formula = self._config.models[model_name].formula
        if self._config.get_model_inputs(model_name).is_deferred:
            present = {name: values for name, values in fields.items() if not np.isnan(values[0])}
            return format_field_values(formula, present, 0)
        inputs = ExpressionInputs(1, fields, self.observations.event_times_ns[[row]])
        pairs = zip(formula.variables, formula.evaluate(inputs)[:, 0, 0].tolist(), strict=True)
        return ", ".join(f"{term} = {x:.10g}" for term, x in pairs if not math.isnan(x))

    def _suggest_field_names(self, row: int) -> Iterator[str]:
        """Yield a suggestion for each configured field that is absent from `row`."""
        existing_paths = list(dict.fromkeys(itertools.chain.from_iterable(self._parse_rows())))
        if not existing_paths:
            return
        for path, column in self.decoded.columns.items():
            is_configured = path in self._config.field_paths and not is_envelope_path(path)
            if (
                is_configured
                and column.has_kind(ValueKind.ABSENT)[row]
                and path not in existing_paths
            ):
                # Prefer a nested field with the same name to one with a similar spelling.
                nested = [other for other in existing_paths if other.endswith(f".{path}")]
                hint = (
                    f"did you mean {nested[0]!r}?" if nested else suggest_name(path, existing_paths)
                )
                yield f"there is no field {path!r}; {hint}"

    def _parse_rows(self) -> list[dict[str, Any]]:
        if self._config.input.format == "influx":
            return fields.list_influx_rows(self._get_value())
        return fields.list_json_rows(self._get_value())[1]

    def _get_value(self) -> bytes:
        """Return the message's value, as JSON if its format is binary and it can be decoded."""
        value = self._message.values.get_bytes(0) or b""
        if to_json := getattr(self._format, "to_json", None):
            return to_json(self._message)[0].get_bytes(0) or value
        return value


def _replace_unprintable(text: str) -> str:
    """Replace control characters, so that a message cannot inject terminal escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)
