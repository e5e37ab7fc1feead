"""Renders regression results as snapshots.

Each figure is computed for all series and coefficients at once. The result stays in columns, so
the objects of a snapshot are created only if it is read, and no call holds the GIL for a batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import msgspec
import numpy as np
from msgspec import UNSET

from streamreg.core.arrays import Floats
from streamreg.core.timestamps import format_timestamps
from streamreg.formula.formula import Formula
from streamreg.reporting.decisions import DEFAULT_MIN_SPAN_NS, Hypothesis, decide_test
from streamreg.reporting.results import RegressionResults
from streamreg.reporting.snapshot import (
    SCHEMA_VERSION,
    Coefficient,
    Fit,
    Method,
    Robust,
    Sequential,
    Snapshot,
    TestResult,
    Window,
)
from streamreg.reporting.snapshot_sequence import SnapshotBatch
from streamreg.reporting.struct_columns import (
    Column,
    NullableColumn,
    StructColumns,
    TimestampColumn,
    TupleColumns,
)


@dataclass(frozen=True)
class SnapshotBuilder:
    """Builds snapshots. Its settings do not affect stored state, so they can change at any time."""

    model_name: str
    formula: Formula
    confidence_level: float = 0.95
    hypotheses: Sequence[Hypothesis] | None = None  # None tests each slope against zero.
    min_span_ns: int = DEFAULT_MIN_SPAN_NS

    def build_snapshots(
        self, results: RegressionResults, series_names: Sequence[str]
    ) -> list[Snapshot]:
        """Return one snapshot per series, with `crossing` and `out_of_sample` unset."""
        return list(self.build_batch(results, list(series_names)).snapshots)

    def build_batch(
        self, results: RegressionResults, series_names: list[str], **columns: Column
    ) -> SnapshotBatch:
        """Return one snapshot per series. `columns` has optional fields, such as `crossing`."""
        moments, event_times_ns = results.moments, results.max_event_times_ns
        hypotheses = self.hypotheses
        if hypotheses is None:
            hypotheses = [Hypothesis(str(term)) for term in self.formula.terms]
        tests = [self._build_test_results(results, hypothesis) for hypothesis in hypotheses]
        fit_columns = results.classical._asdict()
        fit_columns["f_p_value"] = results.classical.compute_f_p_value()
        fit_columns["response_mean"] = np.where(moments.nobs > 0, moments.mean[:, -1, 0], np.nan)
        if results.is_ordered:
            fit_columns |= results.time_series.diagnostics._asdict()
        snapshots = StructColumns(
            Snapshot,
            schema_version=repeat(SCHEMA_VERSION),
            model=repeat(self.model_name),
            series=series_names,
            formula=repeat(self.formula.text),
            status=results.status_names,
            event_time=repeat(None) if event_times_ns is None else TimestampColumn(event_times_ns),
            confidence_level=repeat(self.confidence_level),
            window=build_windows(results),
            coefficients=self._build_coefficients(results),
            fit=StructColumns(Fit, **fit_columns),
            tests=TupleColumns(tests),
            correction=_build_correction_flags(results),
            absent_levels=_list_absent_levels(results),
            **columns,
        )
        return SnapshotBatch(self.model_name, series_names, snapshots)

    def iter_coefficients(self, results: RegressionResults) -> Iterator[tuple[Coefficient, ...]]:
        """Yield the `coefficients` of each series' snapshot."""
        return iter(self._build_coefficients(results))

    def _build_coefficients(self, results: RegressionResults) -> TupleColumns:
        moments = results.moments
        nan_if_empty = np.where(moments.nobs > 0, 1, np.nan)[:, None, None]
        means, min_max = moments.mean * nan_if_empty, moments.min_max * nan_if_empty
        ranges = {"mean": means[:, :, 0], "min": min_max[:, :, 0], "max": min_max[:, :, 1]}
        figures = {method: self._compute_figures(results, method) for method in results.methods}
        coefficients = []
        for index, term in enumerate(self.formula.coefficient_names):
            columns = _select_columns(figures["classical"], index)
            if (predictor_index := index - self.formula.intercept) >= 0:
                columns |= _select_columns(ranges, predictor_index)
            if robust := figures.get("robust"):
                columns["robust"] = StructColumns(Robust, **_select_columns(robust, index))
                columns["sequential"] = repeat(None)
            if sequential := figures.get("sequential"):
                columns["sequential"] = NullableColumn(
                    StructColumns(Sequential, **_select_columns(sequential, index)),
                    is_valid=np.isfinite(sequential["p_value"][:, index]),
                )
            coefficients.append(StructColumns(Coefficient, term=repeat(term), **columns))
        return TupleColumns(coefficients)

    def _compute_figures(self, results: RegressionResults, method: Method) -> dict[str, Floats]:
        """Return the fields of one method, each of shape (series, coefficients)."""
        estimates = results.get_estimates(method)
        statistic, p_value = results.test_against_zero(method)
        conf_low, conf_high = estimates.compute_interval(self.confidence_level)
        return {
            "estimate": estimates.value,
            "std_error": estimates.std_error,
            "statistic": statistic,
            "p_value": p_value,
            "conf_low": conf_low,
            "conf_high": conf_high,
        }

    def _build_test_results(
        self, results: RegressionResults, hypothesis: Hypothesis
    ) -> StructColumns[TestResult]:
        coefficient_index = self.formula.get_coefficient_index(hypothesis.term)
        decisions = decide_test(results, self.formula, hypothesis, self.min_span_ns)
        return StructColumns(
            TestResult,
            term=repeat(self.formula.coefficient_names[coefficient_index]),
            null_value=repeat(hypothesis.null_value),
            alternative=repeat(hypothesis.alternative),
            alpha=repeat(hypothesis.alpha),
            method=repeat(hypothesis.method or results.methods[-1]),
            statistic=decisions.statistic,
            p_value=decisions.p_value,
            reject=decisions.reject,
            reason=[reason or UNSET for reason in decisions.reason.tolist()],
        )


def build_windows(results: RegressionResults) -> list[Window]:
    """Return the window of each series. Only sliding and tumbling windows have bounds."""
    aggregate = results.window_aggregate
    if (
        aggregate is None
        or aggregate.start_times_ns is None
        or aggregate.end_times_ns is None
        or aggregate.is_final is None
    ):
        return [Window(results.window_type)] * results.series_count
    # Formatting a time is slow, and most series have the same window.
    columns = aggregate.start_times_ns, aggregate.end_times_ns, aggregate.is_final
    keys = list(zip(*(column.tolist() for column in columns), strict=True))
    distinct_keys = list(set(keys))
    starts_ns, ends_ns, is_final = np.array(distinct_keys, np.int64).reshape(-1, 3).T
    windows = StructColumns(
        Window,
        type=repeat(results.window_type),
        start=format_timestamps(starts_ns),
        end=format_timestamps(ends_ns),
        final=is_final.astype(bool),
    )
    return list(map(dict(zip(distinct_keys, windows, strict=True)).__getitem__, keys))


def _select_columns(figures: dict[str, Floats], index: int) -> dict[str, Column]:
    return {name: figure[:, index] for name, figure in figures.items()}


def _build_correction_flags(results: RegressionResults) -> Column:
    aggregate = results.window_aggregate
    if aggregate is None or aggregate.is_correction is None:
        return repeat(UNSET)
    return [is_correction or UNSET for is_correction in aggregate.is_correction.tolist()]


def _list_absent_levels(results: RegressionResults) -> Column:
    if (absent := results.absent_levels) is None:
        return repeat(UNSET)
    return [absent.list_labels(index) or UNSET for index in range(results.series_count)]


def build_structs[S: msgspec.Struct](struct_type: type[S], **columns: Column) -> list[S]:
    """Transpose `columns`, as `StructColumns` takes them, into one struct per row."""
    return list(StructColumns(struct_type, **columns))
