"""Answers the queries that span series from the replica of committed state."""

import math
import time
from collections import Counter

import numpy as np

from streamreg.config.root import Config
from streamreg.core.durations import SECOND_NS
from streamreg.core.timestamps import format_timestamps
from streamreg.query import responses
from streamreg.query.attention import AttentionFinder
from streamreg.query.directory import SeriesDirectory
from streamreg.query.fleet_statistics import FleetSpread
from streamreg.query.lookup import get_freshness, get_model_config
from streamreg.query.name_index import build_natural_key
from streamreg.query.overview import OverviewBuilder
from streamreg.query.prediction_formula import build_prediction_formula, get_input_levels
from streamreg.query.rate import RateMeter
from streamreg.query.replica import StateReplica
from streamreg.query.requests import (
    AlertListRequest,
    AttentionRequest,
    SeriesListRequest,
    get_parameter_name,
)
from streamreg.query.sort_index import SeriesSelection, SeriesSortIndex
from streamreg.reporting.alert import Alert


class QueryService:
    """The read interface of the service's state. It is thread-safe.

    A query blocks while a commit is being applied, and raises NotAvailableError until the replica
    has been built. Its result shares no memory with the replica.
    """

    def __init__(self, config: Config, replica: StateReplica) -> None:
        self._config, self._replica = config, replica
        self.sort_index = SeriesSortIndex(config, replica)
        self._finder = AttentionFinder(config, replica, self.sort_index.sort_keys)
        self._overview = OverviewBuilder(config, replica, self.sort_index, self._finder)
        self.rate_meter = RateMeter(replica)

    def get_service_totals(self, phase: str) -> responses.Service:
        """Return the totals of all instances. `phase` is that of the instance that answers."""
        with self._replica.read():
            counters = self._replica.counters
            return responses.Service(
                name=self._config.name,
                phase=phase,
                age_seconds=(time.time_ns() - (self._replica.as_of_ns or math.nan)) / SECOND_NS,
                messages=counters.messages,
                messages_a_second=self.rate_meter.messages_per_second,
                lag=self._replica.total_lag,
                rejected=dict((+counters.rejected).most_common()),
                filtered_rows=self._select_counts(counters.filtered_rows),
                without_lag=self._select_counts(counters.without_lag),
                **get_freshness(self._replica),
            )

    def list_models(self) -> responses.Models:
        with self._replica.scan() as state:
            models = [self._describe_model(state, model) for model in self._config.models]
            return responses.Models(models, **get_freshness(self._replica))

    def list_series(self, model: str, request: SeriesListRequest) -> responses.SeriesPage:
        """Return a page of snapshots, with the firing alerts of their series."""
        model_config = get_model_config(self._config, model)
        selection = request.build_selection(model_config)
        builder = request.create_snapshot_builder(model, model_config)
        if request.attention:
            series_indices = self._finder.find_series(model, request.attention)
            selection = selection._replace(series_indices=series_indices)
        page_end = request.offset + request.limit
        with self.sort_index.select_series(model, selection, page_end) as selected:
            reader = selected.state.readers[model]
            series_indices = selected.series_indices[request.offset :]
            page = responses.SeriesPage(
                total=selected.match_count,
                offset=request.offset,
                limit=request.limit,
                series=list(reader.iter_snapshots(series_indices, builder)),
                alerts=reader.list_firing_alerts(series_indices, self._replica.kafka_time_ns),
                **get_freshness(self._replica),
            )
            if selection.sort_key == "deviation":
                keys, index = self.sort_index.sort_keys.models[model], selection.coefficient_index
                fleet_estimates, _ = keys.get_estimates(
                    np.flatnonzero(reader.has_observations), index
                )
                spread = FleetSpread.from_estimates(fleet_estimates)
                estimates, _ = keys.get_estimates(series_indices, index)
                page.median, page.mad = spread.median, spread.mad
                page.deviations = spread.compute_deviations(estimates).tolist()
        return page

    def get_attention(self, request: AttentionRequest) -> responses.Attention:
        with self._replica.read():
            freshness = get_freshness(self._replica)
        models = [
            self._overview.summarize_model(name, request.limit) for name in self._config.models
        ]
        return responses.Attention(models, **freshness)

    def list_rejections(self) -> responses.Rejections:
        """Return the count and the examples of each reason, the most frequent first."""
        with self._replica.read():
            counts, examples = +self._replica.counters.rejected, self._replica.rejection_examples
            freshness = get_freshness(self._replica)
        times = format_timestamps(np.array([each.time_ns for each in examples], np.int64))
        groups = [
            responses.RejectionGroup(
                reason,
                count,
                [
                    responses.RejectedMessage(
                        commit_time,
                        each.series,
                        each.detail,
                        each.message,
                        each.topic,
                        each.partition,
                        each.offset,
                    )
                    for each, commit_time in zip(examples, times, strict=True)
                    if each.reason == reason
                ],
            )
            for reason, count in counts.most_common()
        ]
        return responses.Rejections(groups, **freshness)

    def list_alerts(self, request: AlertListRequest) -> responses.AlertPage:
        """Return a page of the firing alerts, sorted by model, series and alert name."""
        if request.model is not None:
            get_model_config(self._config, request.model)
        with self._replica.read():
            freshness = get_freshness(self._replica)
        alerts: list[Alert] = []
        total_count = 0
        for model in self._config.models if request.model is None else [request.model]:
            start = max(request.offset - total_count, 0)
            stop = max(request.offset + request.limit - total_count, 0)
            model_alerts, alert_count = self._slice_alerts(model, start, stop, request.natural)
            alerts += model_alerts
            total_count += alert_count
        return responses.AlertPage(total_count, request.offset, request.limit, alerts, **freshness)

    def _slice_alerts(
        self, model: str, start: int, stop: int, is_natural: bool
    ) -> tuple[list[Alert], int]:
        """Return the slice `start:stop` of a model's sorted alerts, and the number of them all."""
        selection = SeriesSelection(is_firing=True, is_natural=is_natural)
        with self.sort_index.select_series(model, selection, None) as (state, series_indices, _):
            reader = state.readers[model]
            series_by_alert = np.repeat(series_indices, reader.count_firing(series_indices))
            page = series_by_alert[start:stop]
            alerts = reader.list_firing_alerts(page, self._replica.kafka_time_ns)
        build_key = build_natural_key if is_natural else bytes
        alerts.sort(key=lambda alert: (build_key(alert.series.encode()), alert.alert))
        # Some alerts of the first series may be on the previous page.
        skipped_count = np.count_nonzero(series_by_alert[:start] == page[0]) if len(page) else 0
        return alerts[skipped_count:][: len(page)], len(series_by_alert)

    def _select_counts(self, counts: Counter[str]) -> dict[str, int]:
        """Return the nonzero counts of the configured models."""
        return {model: counts[model] for model in self._config.models if counts[model]}

    def _describe_model(self, state: SeriesDirectory, model: str) -> responses.Model:
        model_config, reader = self._config.models[model], state.readers[model]
        formula, series_indices = model_config.formula, np.flatnonzero(reader.has_observations)
        threshold, point_formula = model_config.threshold, build_prediction_formula(formula)
        fields, levels = point_formula.predictor_fields, get_input_levels(point_formula)
        return responses.Model(
            name=model,
            formula=formula.text,
            response=str(formula.response),
            terms=tuple(map(str, formula.terms)),
            level_terms=tuple(str(term) for term in formula.terms if term.is_categorical),
            window=model_config.window.kind,
            confidence_level=model_config.confidence_level,
            threshold=threshold.level if threshold else None,
            threshold_along=threshold.along if threshold else None,
            fields=fields,
            text_fields=tuple(name for name in fields if name in point_formula.key_fields),
            levels={name: each.labels for name, each in levels.items()},
            time_parameter=get_parameter_name("time", point_formula)
            if point_formula.uses_time
            else None,
            series=len(series_indices),
            firing=int(reader.count_firing(series_indices).sum()),
        )
