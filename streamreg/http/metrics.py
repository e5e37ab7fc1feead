"""Every metric, in Prometheus's text format.

Counters cover this process's commits. The series and alert gauges cover the whole service.
"""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric

from streamreg.notify.metrics import collect_receiver_metrics
from streamreg.reporting.rejections import RejectionReason
from streamreg.runtime.context import ServiceContext
from streamreg.runtime.health import LifecycleState

CONTENT_TYPE = CONTENT_TYPE_LATEST


def render_metrics(context: ServiceContext) -> bytes:
    """Return the body of /metrics."""
    return generate_latest(_Collector(context))


class _Collector:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_counters()
        yield from self._collect_instance_metrics()
        yield from self._collect_service_metrics()
        yield from collect_receiver_metrics(self._context.receiver_metrics)

    def _collect_counters(self) -> Iterator[Metric]:
        counters, models = self._context.metrics.counters, self._context.config.models
        yield Counter("streamreg_messages", "Messages read", counters.messages)
        yield Counter("streamreg_tombstones", "Tombstones skipped", counters.tombstones)
        yield Counter("streamreg_filtered", "Messages filtered out", counters.filtered)
        yield Counter("streamreg_duplicates", "Repeated rows dropped", counters.duplicates)
        yield Counter("streamreg_lost", "Offsets deleted before they were read", counters.lost)
        yield Counter("streamreg_forwarded", "Rows sent to other instances", counters.forwarded)
        yield _build_labeled_counter(
            "reason", RejectionReason, counters.rejected, "streamreg_rejected", "Messages rejected"
        )
        yield _build_labeled_counter(
            "model", models, counters.rows, "streamreg_rows", "Rows learned"
        )
        yield _build_labeled_counter(
            "model", models, counters.missing, "streamreg_missing", "Rows with no reading"
        )
        yield _build_labeled_counter(
            "model", models, counters.unpaired, "streamreg_unpaired", "Responses with no pair"
        )
        yield _build_labeled_counter(
            "model",
            models,
            counters.filtered_rows,
            "streamreg_filtered_rows",
            "Rows left out by where",
        )
        yield _build_labeled_counter(
            "model",
            models,
            counters.without_lag,
            "streamreg_without_lag",
            "Rows with no earlier row",
        )
        yield _build_labeled_counter(
            "model", models, counters.restarts, "streamreg_restarts", "Series restarted by rule"
        )

    def _collect_instance_metrics(self) -> Iterator[Metric]:
        health, metrics = self._context.health, self._context.metrics
        assignment = metrics.shard_assignment
        lag = Gauge("streamreg_lag", "Offsets yet to be learned", labels=["topic", "partition"])
        for partition, offset_count in metrics.lag_by_partition.items():
            lag.add_metric([partition.topic, str(partition.partition)], offset_count)
        phases = Gauge("streamreg_phase", "1 for the phase it is in", labels=["phase"])
        for phase in LifecycleState:
            phases.add_metric([phase], phase == health.phase)
        backfill_lag = Gauge("streamreg_backfill_lag", "Offsets to read again", labels=["model"])
        for model in self._context.config.models:
            backfill_lag.add_metric([model], metrics.backfill_lag_by_model.get(model, 0))
        yield from (lag, backfill_lag, phases, *metrics.commit_seconds.collect())
        yield Gauge("streamreg_healthy", "0 once it has stalled", health.is_healthy)
        yield Gauge(
            "streamreg_restore_progress", "Share of its state read", metrics.restore_fraction
        )
        yield Gauge(
            "streamreg_shards", "Shards owned", len(assignment.assigned_shards) if assignment else 0
        )
        yield Gauge(
            "streamreg_config_differences",
            "Settings that differ from another instance's",
            metrics.config_difference_count,
        )

    def _collect_service_metrics(self) -> Iterator[Metric]:
        series = Gauge("streamreg_series", "Series with a fit", labels=["model"])
        firing = Gauge("streamreg_alerts_firing", "Series in alert", labels=["model", "alert"])
        for model, counts in self._context.replica.get_series_counts().items():
            series.add_metric([model], counts.series_count)
            for alert, firing_count in counts.firing_counts.items():
                firing.add_metric([model, alert], firing_count)
        max_series_count = self._context.memory_budget.series_limit
        yield from (
            series,
            firing,
            Gauge(
                "streamreg_series_limit",
                "input.max_series, or what memory allows",
                max_series_count,
            ),
        )


def _build_labeled_counter(
    label: str, label_values: Iterable[str], counts: Mapping[str, int], name: str, description: str
) -> Metric:
    family = Counter(name, description, labels=[label])
    for value in label_values:
        family.add_metric([value], counts.get(value, 0))
    return family
