"""Resolves the stored alerts whose rule or model is no longer configured.

Each is published in the transaction that supersedes its stored row, and so exactly once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streamreg.alerts.specs import CrossingRuleSpec, SilenceRuleSpec
from streamreg.core.durations import SECOND_NS
from streamreg.core.timestamps import format_timestamps
from streamreg.pipeline.processor import StreamProcessor
from streamreg.pipeline.specs import PipelineSpec
from streamreg.pipeline.watermarks import get_wall_time
from streamreg.reporting.alert import Alert
from streamreg.reporting.snapshot import SCHEMA_VERSION
from streamreg.state.changelog_writer import ChangelogWriter
from streamreg.state.codec import StatePage
from streamreg.state.stored_alerts import FiringAlertScanner, RuleKey, StoredAlert

# A crossing's value is undefined, since its unit depends on the settings of its rule.
_VALUE_DIVISORS = {SilenceRuleSpec.kind: SECOND_NS, CrossingRuleSpec.kind: math.nan}


class RemovedAlertResolver:
    """Finds the alerts during a restore, and makes the next commit supersede their rows."""

    def __init__(self, spec: PipelineSpec) -> None:
        self._spec, self._scanner = spec, FiringAlertScanner(set(spec.list_rule_keys()))

    def scan_pages(self, pages: Iterable[StatePage]) -> Iterator[StatePage]:
        """Yield the pages to restore, and note their alerts."""
        for page in pages:
            self._scanner.scan_page(page)
            yield page

    def finish_restore(self, processor: StreamProcessor, changelog: ChangelogWriter) -> list[Alert]:
        """Return the records for the next commit, once the pages have been restored."""
        scanner, self._scanner = self._scanner, FiringAlertScanner()
        alerts_by_rule: defaultdict[RuleKey, list[StoredAlert]] = defaultdict(list)
        for alert in scanner.list_alerts():
            alerts_by_rule[alert.rule].append(alert)
        resolved = []
        for rule, alerts in alerts_by_rule.items():
            resolved += build_resolved_alerts(alerts, self._format_reason(rule))
            names = [alert.series for alert in alerts]
            if operator := processor.operators.get(rule.model):
                indices = processor.store.series_index.find_indices(names)
                # A row with other columns than the configured ones is written whole.
                operator.tables.series.mark_dirty(indices)
                if rule.kind == SilenceRuleSpec.kind:
                    operator.fit_chain.start_silence_timers(indices)
            else:
                for page in scanner.build_cleared_pages(rule, names):
                    changelog.append_unused_page(page)
        return resolved

    def _format_reason(self, rule: RuleKey) -> str:
        if (model := self._spec.models.get(rule.model)) is None:
            return "The model is no longer in the configuration."
        if (replacement := model.alerts.get(rule.name)) is None:
            return "The rule was removed from the configuration, or renamed."
        return f"The rule's `when` was changed from {rule.kind} to {replacement.kind}."


def build_resolved_alerts(alerts: Sequence[StoredAlert], reason: str) -> list[Alert]:
    """Return a `resolved` record, dated now, for each alert. A rule's limit is not stored."""
    firing_times_ns = np.array([alert.firing_time_ns for alert in alerts], np.int64)
    times = format_timestamps(np.maximum(firing_times_ns, get_wall_time()))
    return [
        Alert(
            schema_version=SCHEMA_VERSION,
            model=alert.rule.model,
            series=alert.series,
            event_time=time,
            alert=alert.rule.name,
            state="resolved",
            when=alert.rule.kind,
            value=alert.value / _VALUE_DIVISORS.get(alert.rule.kind, 1),
            limit=math.nan,
            message=f"{alert.series}: {reason}",
        )
        for alert, time in zip(alerts, times, strict=True)
    ]
