"""Applies a command to the series of a task's shards."""

from collections import defaultdict

import msgspec
import numpy as np

from streamreg.core import binary_arrays
from streamreg.core.arrays import Ints
from streamreg.core.hashing import hash_keys
from streamreg.pipeline.output_buffer import OutputBuffer
from streamreg.pipeline.processor import StreamProcessor
from streamreg.runtime.commands.backfill_job import remove_series, split_record
from streamreg.runtime.commands.backfills import BackfillRunner
from streamreg.runtime.commands.messages import Action, Command
from streamreg.runtime.commands.positions import InputPositions, compute_maximum, has_reached
from streamreg.runtime.offset_tracker import Offsets
from streamreg.state.command_state import Backfill, PendingBaseline

_REASONS = {
    Action.RESET: "started again by `streamreg reset`",
    Action.RELEARN: "learned again from the retained input by `streamreg reset`",
    Action.BASELINE: "given a new baseline by `streamreg reset --baseline`",
    Action.DELETE: "deleted by `streamreg delete`",
}

# By shard, the series that a command names there, or None for all of them.
type _NamesByShard = dict[int, list[str] | None]


class CommandExecutor:
    """Every command but a new baseline deletes series, and sets the offsets that they resume at.

    No row may be processed between `execute_command` and the start of the next commit.
    """

    def __init__(
        self,
        processor: StreamProcessor,
        backfills: BackfillRunner,
        positions: InputPositions,
        shard_count: int,
        pending_baselines: list[tuple[int, PendingBaseline]],
    ) -> None:
        self._processor, self._backfills, self._positions = processor, backfills, positions
        self._series_index, self._shard_count = processor.store.series_index, shard_count
        self.pending_baselines = pending_baselines  # each with its shard

    def group_names(self, command: Command, shards: list[int]) -> _NamesByShard:
        """Return the series that `command` names in each of `shards` that has any."""
        if command.series is None:
            return dict.fromkeys(shards)
        names = sorted(set(command.series))
        hashes = hash_keys(binary_arrays.from_list([name.encode() for name in names]))
        names_by_shard = defaultdict(list)
        for name, shard in zip(names, (hashes % self._shard_count).tolist(), strict=True):
            names_by_shard[shard].append(name)
        return {shard: names_by_shard[shard] for shard in shards if shard in names_by_shard}

    def execute_command(
        self,
        command: Command,
        model: str,
        names_by_shard: _NamesByShard,
        watermark_ns: int,
        buffered_series_indices: Ints,
    ) -> OutputBuffer:
        """Apply `command` to `model`, whose timers have fired up to `watermark_ns`."""
        if command.action == Action.BASELINE:
            self.pending_baselines += [
                (shard, PendingBaseline(model, names or [], command.end_offsets))
                for shard, names in names_by_shard.items()
            ]
            return OutputBuffer()
        series_indices = self._find_present_series(model, names_by_shard)
        operator, outputs = self._processor.operators[model], OutputBuffer()
        is_suppressed = self._backfills.find_suppressed_series(model, series_indices)
        operator.clear_alerts(series_indices[is_suppressed])
        self._replace_backfills(command, model, names_by_shard, watermark_ns)
        if not len(series_indices):
            return outputs
        if command.action == Action.RELEARN and operator.publishes_scores:
            # The backfill cannot tell which rows were buffered, so it scores none of them.
            outputs = operator.score_buffered_rows(series_indices[~is_suppressed])
        # A series that starts again keeps its index, so the series limit cannot refuse it.
        kept_indices = series_indices[:0] if command.action == Action.DELETE else series_indices
        reserved_indices = np.concatenate([buffered_series_indices, kept_indices])
        outputs.extend(
            self._processor.delete_series(
                model, series_indices, watermark_ns, _REASONS[command.action], reserved_indices
            )
        )
        if command.series is not None:  # It is stored empty, so that a later command finds it.
            self._processor.store.models[model].series.mark_dirty(kept_indices)
        return outputs

    def take_due_baselines(self, watermark_ns: int) -> OutputBuffer:
        """Reset the baselines of series that have had the rows from before their command."""
        outputs, remaining, positions = OutputBuffer(), [], self._positions
        detached_models = {job.model for job in self._backfills.detached_jobs}
        for shard, pending in self.pending_baselines:
            command_offsets = positions.decode_offsets(pending.command_offsets)
            if pending.model in detached_models or not has_reached(
                positions.get_processed_offsets(), command_offsets
            ):
                remaining.append((shard, pending))
            elif operator := self._processor.operators.get(pending.model):
                series_indices = self._find_present_series(pending.model, {shard: pending.series})
                reason = _REASONS[Action.BASELINE]
                outputs.alerts += operator.reset_baselines(series_indices, watermark_ns, reason)
        self.pending_baselines = remaining
        return outputs

    def _find_present_series(self, model: str, names_by_shard: _NamesByShard) -> Ints:
        index, is_present = (
            self._series_index,
            self._processor.store.models[model].series.is_present,
        )
        if None in names_by_shard.values():
            series_indices = np.flatnonzero(is_present)
            shards = index.get_shards(series_indices, self._shard_count)
            return series_indices[np.isin(shards, list(names_by_shard))]
        names = [name for shard_names in names_by_shard.values() for name in shard_names or ()]
        series_indices = np.sort(index.find_indices(names))
        return series_indices[is_present[series_indices]]

    def _replace_backfills(
        self, command: Command, model: str, names_by_shard: _NamesByShard, watermark_ns: int
    ) -> None:
        """Take the series out of earlier backfills, and start one from the command's offsets."""
        records, replaced_records = [], defaultdict(list)
        for shard, record in self._backfills.export_records():
            if record.model != model or shard not in names_by_shard:
                records.append((shard, record))
                continue
            replaced_records[shard].append(record)
            if remainder := remove_series(record, names_by_shard[shard]):
                records.append((shard, remainder))
        positions, operator = self._positions, self._processor.operators[model]
        for shard, names in names_by_shard.items():
            live_offsets = positions.get_live_offsets([shard])
            if command.action == Action.RELEARN:
                record = Backfill(
                    model,
                    command.start_offsets,
                    command.id,
                    names,
                    min_event_time_ns=command.min_event_time_ns,
                    command_offsets=command.end_offsets if command.min_event_time_ns else {},
                    published_offsets=positions.encode_offsets(live_offsets),
                    published_watermark_ns=watermark_ns,
                    was_flushed=not operator.has_reordering_rows,
                    has_scored_buffers=operator.publishes_scores,
                )
                parts = self._split_by_published_rows(record, replaced_records[shard], live_offsets)
            else:
                # Under lag, rows from before the command have yet to be processed.
                offsets = compute_maximum(
                    live_offsets, positions.decode_offsets(command.end_offsets)
                )
                parts = [Backfill(model, positions.encode_offsets(offsets), command.id, names)]
            records += [(shard, part) for part in parts]
        self._backfills.load_records(records)

    def _split_by_published_rows(
        self, record: Backfill, replaced_records: list[Backfill], live_offsets: Offsets
    ) -> list[Backfill]:
        """Split off the series of `record` whose outputs are not published up to `live_offsets`."""
        parts = []
        for replaced in replaced_records:
            common, remainder = split_record(record, replaced)
            if common is None:
                continue
            if (part := self._limit_published_rows(common, replaced, live_offsets)) != common:
                parts.append(part)
                if remainder is None:
                    break
                record = remainder
        else:
            parts.append(record)
        # Part 0 of every shard is the one without a list of series, so those share a reader.
        parts.sort(key=lambda part: part.series is not None)
        return [msgspec.structs.replace(part, part_index=i) for i, part in enumerate(parts)]

    def _limit_published_rows(
        self, record: Backfill, replaced: Backfill, live_offsets: Offsets
    ) -> Backfill:
        """Return `record`, which publishes the outputs of the rows that `replaced` had yet to."""
        if replaced.published_offsets is not None:
            return msgspec.structs.replace(
                record,
                published_offsets=replaced.published_offsets,
                published_watermark_ns=replaced.published_watermark_ns,
                was_flushed=replaced.was_flushed,
                has_scored_buffers=replaced.has_scored_buffers,
            )
        if has_reached(self._positions.decode_offsets(replaced.next_offsets), live_offsets):
            return record
        # Timers skip the series of a backfill that is behind.
        return msgspec.structs.replace(
            record, published_offsets=replaced.next_offsets, published_watermark_ns=0
        )
