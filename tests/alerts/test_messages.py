"""The messages of `slope` and `silence` alerts are true in the edge cases."""

import numpy as np

from tests.alerts.test_alerts import START, build_messages, create_harness
from tests.support.changelog import save_state


def test_a_slope_has_the_digits_that_set_it_apart_from_its_limit():
    x = np.arange(100.0)
    harness = create_harness(alerts={"steep": {"when": "slope", "above": 1000.125}})
    harness.process_messages(build_messages(range(100), 1000.127 * x, x))
    edited = create_harness(alerts={"steep": {"when": "slope", "above": 3000, "clear": 2000}})
    save_state(harness).restore(edited)
    edited.process_messages(build_messages(range(100, 200), 1000.127 * x, x))
    assert [alert["message"] for alert in harness.alerts + edited.alerts] == [
        "a: The coefficient of x is 1000.13, above the limit of 1000.125.",
        "a: The coefficient of x is 1000, at or below the clear level of 2000.",
    ]


def test_a_late_upload_is_not_called_a_gap():
    harness = create_harness(alerts={"quiet": {"when": "silence", "for": "1m"}})
    for elapsed_seconds, upload_seconds in [(0, 0), (5, 200)]:
        harness.advance_watermark((START + upload_seconds) * 10**9).process_messages(
            build_messages([elapsed_seconds], [0]),
            timestamps=[(START + upload_seconds) * 1000],
            through_kafka=True,
            wall_time_ms=(START + upload_seconds) * 1000,
        )
    assert [alert["message"] for alert in harness.finish_input().alerts] == [
        "a: No reading has come for more than the limit of 1m.",
        "a: Readings have come again. The first is dated 5s after the one before it.",
    ]
