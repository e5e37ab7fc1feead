"""Tumbling windows behind the reorder buffer of a model with alerts."""

import pytest

from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message

START = 1_742_774_400


@pytest.mark.parametrize("batch_size", [1, 200])
def test_a_late_row_just_after_a_gap_loses_no_closed_window(batch_size):
    model = {"window": {"tumbling": "1m"}, "alerts": {"changed": {"when": "change"}}}
    harness = ProcessorHarness(model=model, time="t", time_unit="s")
    seconds = [*range(150), *range(200, 205), 140.5, *range(205, 230)]
    messages = [encode_message(t=START + t, x=t % 7, y=t % 5) for t in seconds]
    for start in range(0, len(messages), batch_size):
        harness.process_messages(messages[start : start + batch_size])
    assert [each["fit"]["nobs"] for each in harness.finish_input().closed_windows] == [60, 60, 30]
    assert harness.reasons == ["late"]
