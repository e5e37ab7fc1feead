"""A long history from a format without segments, which start at the upgrade."""

import msgspec
import numpy as np

from streamreg.state import codec
from tests.support.changelog import CompactedTopic, save_state
from tests.support.harness import ProcessorHarness, make_config
from tests.support.released_state import assert_carried_over
from tests.support.samples import encode_message

HISTORY_ROW_COUNT = 40_000
WINDOWS = {
    "cumulative": None,
    "half_life": {"half_life": "1d"},
    "tumbling": {"tumbling": "7d"},
    "two_steps": {"sliding": "2d", "step": "1d"},
    "sliding": {"sliding": "10h"},
}
CONFIG = make_config(
    models={name: {"formula": "y ~ x", "window": window} for name, window in WINDOWS.items()},
    time="t",
    time_unit="s",
)


def remove_segments(topic):
    """Return `topic` in version 1 of each window, whose block columns the migration ignores."""
    values = {}
    for page in topic.pages:
        arrays = {name: array for name, array in page.arrays.items() if ".segments." not in name}
        old_page = msgspec.structs.replace(page, arrays=arrays, component_versions=msgspec.UNSET)
        values[page.key] = codec.encode(old_page)
    return CompactedTopic(values)


def get_robust_errors(harness):
    snapshots = harness.snapshots
    return {n: snapshots[f"{n}/all"]["coefficients"][1]["robust"]["std_error"] for n in WINDOWS}


def test_robust_figures_wait_for_new_rows_and_are_back_by_1000():
    x, noise = np.random.default_rng(0).normal(size=(2, HISTORY_ROW_COUNT + 1000)).tolist()
    rows = [
        encode_message(t=1_800_000_000 + index, x=x[index], y=x[index] + noise[index])
        for index in range(len(x))
    ]
    uninterrupted = ProcessorHarness(config=CONFIG).process_messages(rows[:HISTORY_ROW_COUNT])
    topic = remove_segments(save_state(uninterrupted))
    migrated = topic.restore(ProcessorHarness(config=CONFIG))
    assert_carried_over(migrated.snapshots, uninterrupted.snapshots)
    # Many steps are segments themselves.
    assert [name for name, error in get_robust_errors(migrated).items() if error] == ["sliding"]
    assert migrated.snapshots["cumulative/all"]["tests"][0]["reason"] == "too_few_rows"

    for harness in (uninterrupted, migrated):
        harness.process_messages(rows[HISTORY_ROW_COUNT:]).finish_input()
    topic.commit(migrated)
    topic.restore(migrated)
    assert_carried_over(migrated.snapshots, uninterrupted.snapshots)
    expected_errors = get_robust_errors(uninterrupted)
    for name, error in get_robust_errors(migrated).items():
        assert 0.5 < error / expected_errors[name] < 2, name
    assert all(snapshot["tests"][0]["reject"] for snapshot in migrated.snapshots.values())
