"""An input topic that is deleted and restored, on a real broker."""

import time

import numpy as np
import pytest

from tests.support.deployment import wait_until
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import encode_message

OLD_ROW_COUNT, NEW_ROW_COUNT, SERIES_NAMES = 900, 60, "abc"


@pytest.mark.parametrize(
    ("has_time_field", "keeps_timestamps", "instance_count"),
    [(True, False, 2), (False, True, 1), (False, False, 1), (False, False, 0)],
)
def test_restored_rows_are_skipped_and_new_rows_count(
    deployment, has_time_field, keeps_timestamps, instance_count
):
    if has_time_field:
        deployment.settings["input"] |= {"time": "t", "time_unit": "ms"}
    deployment.settings["kafka"]["client"]["metadata_max_age_ms"] = 500
    start_ms = time.time_ns() // 10**6 - 60_000
    x, y = np.random.default_rng(1).normal(size=(2, OLD_ROW_COUNT + NEW_ROW_COUNT))

    def send_rows(rows, partition_count, has_old_timestamps):
        deployment.send_timestamped(
            (
                row % partition_count,
                start_ms + row if has_old_timestamps else None,
                encode_message(s=SERIES_NAMES[row % 3], t=start_ms + row, x=x[row], y=y[row]),
            )
            for row in rows
        )

    send_rows(range(OLD_ROW_COUNT), 3, has_old_timestamps=True)
    deployment.run_until_caught_up()
    instances = deployment.start_instances(instance_count) if instance_count else []
    deployment.recreate_input_topic(partitions=2)
    send_rows(range(OLD_ROW_COUNT // 2), 2, keeps_timestamps)
    instances = instances or [deployment.start()]
    wait_until(lambda: sum(each.get_metric("duplicates_total") for each in instances) == 450)
    for instance in instances:
        instance.process.kill()
    log = "".join(instance.log for instance in instances)
    assert "was deleted and created again" in log
    assert "already learned are skipped as duplicates" in log

    send_rows(range(OLD_ROW_COUNT // 2, OLD_ROW_COUNT), 2, keeps_timestamps)
    send_rows(range(OLD_ROW_COUNT, len(x)), 2, has_old_timestamps=False)
    deployment.run_until_caught_up()
    snapshots = deployment.read_latest_snapshots()
    for index, series in enumerate(SERIES_NAMES):
        assert_matches_statsmodels(snapshots[f"m/{series}"], x[index::3], y[index::3])
    assert deployment.read_counters().duplicates == OLD_ROW_COUNT
