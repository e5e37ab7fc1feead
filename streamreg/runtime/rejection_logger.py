"""Rate-limited warnings about input that no model uses."""

import logging
from collections import Counter
from collections.abc import Sequence

from streamreg.config.root import Config
from streamreg.core.throttle import WarningThrottle
from streamreg.pipeline.counters import ProcessingCounters
from streamreg.pipeline.rejection_classifier import PAIRING_HINT
from streamreg.reporting.rejections import Rejection

log = logging.getLogger(__name__)

_UNUSED_MODEL_WARNING_MESSAGE_COUNT = 1000


class RejectionLogger:
    """Logs committed rejections, and warns once about a model whose fields no row has."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._unlogged_counts: Counter[str] = Counter()
        self._throttle = WarningThrottle()
        self._message_count = 0
        # A joined row may still be waiting, and a pooled series may be another instance's.
        self._unused_models = {
            name
            for name in config.models
            if not (config.get_model_inputs(name).has_join or config.is_pooled(name))
        }
        self._filtering_models: set[str] = set()
        self._unseen_restart_fields = {
            name: model.restart.field
            for name, model in config.models.items()
            if model.restart and model.restart.field
        }

    def record_commit(self, counters: ProcessingCounters, rejections: Sequence[Rejection]) -> None:
        """Add one commit's `counters`, and log the warnings that are due."""
        self._unlogged_counts += counters.rejected
        if rejections and self._throttle.try_acquire():
            self._log_rejections(rejections[-1])
        self._message_count += counters.messages
        self._unused_models -= counters.rows.keys() | (+counters.without_lag).keys()
        self._filtering_models.update(+counters.filtered_rows)
        while self._unused_models and self._message_count >= _UNUSED_MODEL_WARNING_MESSAGE_COUNT:
            model = self._unused_models.pop()
            if model in self._filtering_models and (where := self._config.models[model].where):
                # It is no fault if the service has started at night, or while a machine is off.
                log.info(
                    "model %s: no row since this start has passed where: %s", model, where.text
                )
                continue
            fields = ", ".join(self._config.models[model].formula.fields)
            hint = "" if self._config.input.format == "csv" else f"; {PAIRING_HINT}"
            log.warning("model %s: no row since this start has had %s%s", model, fields, hint)
        for model, field in list(self._unseen_restart_fields.items()):
            if counters.keyed[model]:
                del self._unseen_restart_fields[model]
            elif self._message_count >= _UNUSED_MODEL_WARNING_MESSAGE_COUNT:
                del self._unseen_restart_fields[model]
                log.warning(
                    "model %s: no row since this start has had its restart.field %r", model, field
                )

    def _log_rejections(self, last_rejection: Rejection) -> None:
        log.warning(
            "rejected to %s-rejected: %s; the last at %s offset %d: %s",
            self._config.name,
            ", ".join(f"{n:,} {reason}" for reason, n in self._unlogged_counts.most_common()),
            last_rejection.topic_partition,
            last_rejection.offset,
            last_rejection.detail,
        )
        self._unlogged_counts.clear()
