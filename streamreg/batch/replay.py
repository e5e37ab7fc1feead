"""Runs `streamreg replay`: the stream processor, with a file as its source."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, TextIO

from streamreg.batch.file_source import open_batches
from streamreg.batch.rejection_summary import RejectionSummary
from streamreg.batch.score_file import ScoreFile
from streamreg.config.format_spec import build_format_spec
from streamreg.config.output_format import build_snapshot_encoder
from streamreg.config.root import Config
from streamreg.config.specs import build_pipeline_spec
from streamreg.config.validation_spec import build_validation_spec
from streamreg.connectors.files.input_file import InputFile
from streamreg.connectors.files.request import ParseOptions
from streamreg.core.errors import StreamregError, UsageError
from streamreg.formats.field_paths import is_envelope_path
from streamreg.pipeline.counters import ProcessingCounters
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.processor import StreamProcessor
from streamreg.reporting.rejections import NO_OFFSET, RejectionReason
from streamreg.reporting.snapshot import Snapshot, encode_json


def replay_file(
    path: str,
    config: Config,
    parse_options: ParseOptions,
    output_stream: BinaryIO,
    log_stream: TextIO,
    scores_path: Path | None = None,
) -> None:
    """Process the file at `path`, or standard input for `-`.

    Writes closed windows and alerts to `output_stream` as they occur, then each series' latest
    snapshot. Writes each restart, and a summary of the unused rows, to `log_stream`.
    """
    _require_replayable(config)
    config = _select_scored_models(config, writes_scores=scores_path is not None)
    processor = StreamProcessor(build_pipeline_spec(config))
    processor.limit_closed_windows(0)  # Only queries read them.
    validation_spec = build_validation_spec(config)
    log_notice = functools.partial(print, file=log_stream)
    with (
        InputFile(path) as file,
        open_batches(file, validation_spec, parse_options, log_notice) as batches,
        contextlib.closing(ScoreFile(scores_path))
        if scores_path
        else contextlib.nullcontext() as score_file,
    ):
        sink = _ReplaySink(config, output_stream, log_stream, score_file)
        for batch in batches:
            sink.write_outputs(processor.process_batch(batch))
        sink.write_outputs(processor.finish_input())
    sink.write_snapshots(processor.iter_snapshots())
    output_stream.flush()

    counters, rejections = sink.counters, sink.rejections
    if not counters.messages:
        raise StreamregError(f"{file.name} has no rows")
    print(*_format_summary(config, counters, rejections), sep="\n", file=log_stream)
    if not counters.rows and RejectionReason.NO_TIME_UNIT in rejections.counts:
        raise UsageError("input.time_unit is required, because the times are numbers")
    if not counters.rows:
        raise StreamregError(f"no row of {file.name} could be used")


class _ReplaySink:
    """Writes snapshots, alerts and scores, logs restarts, and accumulates the counts."""

    def __init__(
        self,
        config: Config,
        output_stream: BinaryIO,
        log_stream: TextIO,
        score_file: ScoreFile | None,
    ) -> None:
        self._encode_snapshot, self._score_file = build_snapshot_encoder(config), score_file
        # Alerts are always JSON, which the reader of another format would refuse.
        self._logs_alerts = config.output.format != "json"
        self._output_stream, self._log_stream = output_stream, log_stream
        self.counters, self.rejections = ProcessingCounters(), RejectionSummary()

    def write_snapshots(self, snapshots: Iterable[Snapshot]) -> None:
        self._output_stream.writelines(self._encode_snapshot(each) + b"\n" for each in snapshots)

    def write_outputs(self, outputs: OutputBuffer) -> None:
        self.write_snapshots(outputs.closed_windows)
        alert_lines = (encode_json(alert) + b"\n" for alert in outputs.alerts)
        if self._logs_alerts:
            self._log_stream.writelines(map(bytes.decode, alert_lines))
        else:
            self._output_stream.writelines(alert_lines)
        if self._score_file:
            self._score_file.write_scores(outputs.scores)
        self._log_stream.writelines(each.format_line() + "\n" for each in outputs.restarts)
        self.counters += outputs.counters
        for rejection in outputs.rejections:
            location = "a pair" if rejection.offset == NO_OFFSET else f"line {rejection.offset}"
            self.rejections.add_rejections(rejection.reason, 1, location, rejection.detail)


def _select_scored_models(config: Config, writes_scores: bool) -> Config:
    """Return `config` with `scores` set on the models whose scores are written, and no others."""
    names = (config.scored_models or config.models) if writes_scores else ()
    models = {
        name: model.model_copy(update={"scores": name in names})
        for name, model in config.models.items()
    }
    return config.model_copy(update={"models": models})


def _require_replayable(config: Config) -> None:
    for path in filter(is_envelope_path, build_format_spec(config).paths):
        raise UsageError(f"a file has no message keys, topics or headers: use a field, not {path}")
    for name in config.models:
        if config.needs_time(name) and config.input.time is None:
            raise UsageError(f"model {name!r} uses event time, so a replay needs input.time")


def _describe_unpaired(config: Config, model: str) -> str:
    causes = ["no predictors within input.pair_within"] * config.is_paired(model)
    causes += ["no reading within input.shared.within"] * bool(config.list_shared_fields(model))
    return ", or ".join(causes)


def _format_summary(
    config: Config, counters: ProcessingCounters, rejections: RejectionSummary
) -> list[str]:
    lines = [f"{counters.messages:,} read, {rejections.total_count:,} rejected"]
    if counters.filtered:
        lines.append(f"  {counters.filtered:,} filtered out, as matching no model")
    if counters.duplicates:
        lines.append(f"  {counters.duplicates:,} dropped as duplicates (input.duplicates)")
    lines += rejections.format_lines()
    for name, model in config.models.items():
        if missing_count := counters.missing[name]:
            lines.append(f"{name}: {missing_count:,} left out for a value in input.missing")
        if unpaired_count := counters.unpaired[name]:
            lines.append(f"{name}: {unpaired_count:,} had {_describe_unpaired(config, name)}")
        if filtered_count := counters.filtered_rows[name]:
            lines.append(f"{name}: {filtered_count:,} filtered out by its where")
        if without_lag_count := counters.without_lag[name]:
            lines.append(f"{name}: {without_lag_count:,} had no earlier value for lag() or diff()")
        if out_of_order_count := counters.out_of_order[name]:
            lines.append(
                f"{name}: {out_of_order_count:,} out of order by more than input.lateness, so its "
                "alerts were not evaluated at their times; sort the file by time"
            )
        if model.restart and model.restart.field and not counters.keyed[name]:
            lines.append(f"{name}: no row had a value for restart.field {model.restart.field!r}")
        if counters.rows and not (counters.rows[name] or filtered_count or without_lag_count):
            fields = ", ".join(model.formula.fields)
            lines.append(f"{name}: no row had valid values for all of {fields}")
    return lines
