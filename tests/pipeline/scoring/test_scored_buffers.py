"""A fit and the one that relearns it score each row once, whichever buffer holds it in between."""

import numpy as np
import pytest

from tests.pipeline.restarts.runs import TIMED_INPUT
from tests.pipeline.scoring.runs import SECOND, ScoreHarness, generate_rows
from tests.support.changelog import CompactedTopic

ROW_COUNT = 60
LATE_INPUT = TIMED_INPUT | {"lateness": "5s"}
PAIRED_INPUT = LATE_INPUT | {"pair_within": "2s"}
SHARED_INPUT = LATE_INPUT | {"shared": {"key": "site", "fields": ["x"], "within": "2s"}}
ALERTS = {"steep": {"when": "slope", "above": 1e9}}
SETTINGS = {
    "screening": {},
    "reorder buffer": {"input_settings": LATE_INPUT, "alerts": ALERTS},
    "keyed reorder buffer": {"input_settings": LATE_INPUT, "restart": {"step_above": 1e9}},
    "paired fields": {"input_settings": PAIRED_INPUT},
    "screening after a join": {"input_settings": PAIRED_INPUT, "where": "x > -1"},
    "shared predictor": {"input_settings": SHARED_INPUT},
}


def build_messages(rows, input_settings):
    if "shared" in input_settings:
        field_groups = ("t", "x"), ("s", "t", "y")
    elif "pair_within" in input_settings:
        field_groups = ("s", "t", "x"), ("s", "t", "y")
    else:
        return rows
    return [{"site": 1} | {key: row[key] for key in keys} for row in rows for keys in field_groups]


@pytest.mark.parametrize("command_row", [4, 30, 42, 47])
@pytest.mark.parametrize("name", SETTINGS)
def test_each_row_is_scored_once_and_the_relearned_fit_is_unchanged(name, command_row):
    settings = SETTINGS[name]
    rows = generate_rows(ROW_COUNT, spikes={39: 1e4, 40: 1e4, 41: 1e4})
    earlier, later = (
        build_messages(part, settings.get("input_settings", {}))
        for part in (rows[:command_row], rows[command_row:])
    )
    original = ScoreHarness(**settings).send_rows(earlier).advance_watermark(0)
    relearned = ScoreHarness(**settings).send_rows(earlier).advance_watermark(0)
    topic, series_indices = CompactedTopic(), np.array([0])

    original.record_outputs(original.processor.operators["m"].score_buffered_rows(series_indices))
    relearned.score_batches.clear()
    topic.commit(relearned)
    relearned.processor.operators["m"].mark_buffers_scored(series_indices)
    topic.commit(relearned)
    topic.restore(relearned)
    relearned.process_rows(later)

    scores = np.vstack([original.get_scores(), relearned.get_scores()])
    assert sorted(scores[:, SECOND]) == list(range(ROW_COUNT))
    assert relearned.snapshots == ScoreHarness(**settings).process_rows(earlier + later).snapshots
