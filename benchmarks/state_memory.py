"""The peak memory of one instance that answers queries, as it learns, restarts and rebalances."""

import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contenders import Job, build_streamreg_command
from benchmarks.environment import Backlog
from benchmarks.http_access import get_json
from benchmarks.process import ProcessTree

_SAMPLE_INTERVAL_SECONDS, _QUERY_INTERVAL_SECONDS = 0.05, 1.0
_PHASE_TIMEOUT_SECONDS = 3600
_SETTLE_SECONDS = 3
_IDLE_CPU_FRACTION, _IDLE_SECONDS = 0.1, 12


@dataclass
class PhasePeak:
    peak_mb: float = 0.0  # the sum of the processes' resident sets
    query_count: int = 0
    failed_query_count: int = 0


class _Instance(ProcessTree):
    def __init__(self, job: Job, label: str, model: dict, input_settings: dict) -> None:
        command = build_streamreg_command(job, model=model)
        config = json.loads(Path(command[-1]).read_text())
        config["input"] |= input_settings
        config_path = job.directory / f"{job.name}-{label}.yaml"
        config_path.write_text(json.dumps(config))
        self.port = config["http"]["port"]
        super().__init__([*command[:-1], str(config_path)], config_path.with_suffix(".log"))

    @property
    def is_processing(self) -> bool:
        probe = get_json(self.port, "/readyz")
        return bool(probe.get("ok")) and probe["phase"] == "running"

    def measure_until(self, is_done: Callable[[], bool]) -> PhasePeak:
        """Sample memory, and query once a second, until `is_done` has held for a few seconds."""
        peak, next_query_seconds = PhasePeak(), 0.0
        deadline = time.monotonic() + _PHASE_TIMEOUT_SECONDS
        end_seconds, has_answered = deadline, False
        while (now_seconds := time.monotonic()) < end_seconds:
            if not self.is_running():
                raise self.build_error("exited")
            peak.peak_mb = max(peak.peak_mb, self.get_resident_bytes() / 1e6)
            if now_seconds >= next_query_seconds:
                is_answered = self._send_queries()
                has_answered |= is_answered
                peak.query_count += has_answered
                peak.failed_query_count += has_answered and not is_answered
                next_query_seconds = time.monotonic() + _QUERY_INTERVAL_SECONDS
                if end_seconds == deadline and is_done():
                    end_seconds = time.monotonic() + _SETTLE_SECONDS
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
        if end_seconds == deadline:
            raise self.build_error(f"did not finish a phase in {_PHASE_TIMEOUT_SECONDS} s")
        return peak

    def wait_until_idle(self) -> None:
        """Wait for the last snapshots of a backlog, and for the release of its memory."""
        previous_cpu_seconds = -math.inf
        while self.get_cpu_seconds() - previous_cpu_seconds > _IDLE_CPU_FRACTION * _IDLE_SECONDS:
            previous_cpu_seconds = self.get_cpu_seconds()
            time.sleep(_IDLE_SECONDS)

    def _send_queries(self) -> bool:
        get_json(self.port, "/v1/models/pressure/series/s-0001/recent")
        return "total" in get_json(self.port, "/v1/models/pressure/series?sort=coefficient")


def measure_state_memory(
    backlog: Backlog, model: dict, input_settings: dict
) -> dict[str, PhasePeak]:
    """Return the peak of each phase. In the last, a second instance joins and then leaves."""
    job, peaks = backlog.create_job("memory"), {}

    def has_read_everything() -> bool:
        message_count = get_json(instance.port, "/v1/service").get("messages")
        return message_count == backlog.workload.message_count

    with _Instance(job, "first", model, input_settings) as instance:
        peaks["Backlog"] = instance.measure_until(has_read_everything)
        instance.wait_until_idle()
        peaks["Caught up"] = instance.measure_until(lambda: True)
        instance.stop()
    with _Instance(job, "restarted", model, input_settings) as instance:
        peaks["Restart"] = instance.measure_until(lambda: instance.is_processing)
        with _Instance(job, "peer", model, input_settings) as peer:
            peaks["A peer joins"] = instance.measure_until(
                lambda: peer.is_processing and instance.is_processing
            )
            peer.stop()
        left_seconds = time.monotonic()
        peaks["The peer leaves"] = instance.measure_until(
            lambda: time.monotonic() > left_seconds + _SETTLE_SECONDS and instance.is_processing
        )
        instance.stop()
    return peaks
