"""Models with different `series` settings, on two instances."""

import numpy as np

from tests.support.deployment import wait_until
from tests.support.fleet import INPUT, Fleet
from tests.support.oracle import assert_matches_statsmodels


def test_a_pool_has_every_row_in_time_order_live_in_a_backlog_and_relearned(deployment):
    deployment.settings["input"] |= INPUT | {"lateness": "1m"}
    deployment.settings["models"] |= {
        "fleet": {"formula": "y ~ x", "series": []},
        "hourly": {"formula": "y ~ x", "series": [], "window": {"tumbling": "1h"}},
    }
    fleet = Fleet(deployment, [f"pump-{number}" for number in range(6)])
    fleet.send_rounds(200)
    deployment.send_messages([b'{"s": "pump-0", "t": 1793698020, "x": "?", "y": 1}'])
    instances = deployment.start_instances(2)

    def assert_pool_has_all_rows():
        x, y = np.concatenate(list(fleet.rows_by_series.values())).T
        assert_matches_statsmodels(instances[1].wait_for_snapshot("all", len(y), "fleet"), x, y)

    assert_pool_has_all_rows()
    arguments = "--model", "fleet", "--series", "all", "--since", "2026-01-01", "--yes"
    assert deployment.run_command("reset", *arguments).returncode == 0
    fleet.send_rounds(1)
    assert_pool_has_all_rows()
    for name in fleet.rows_by_series:
        fleet.assert_fits_rounds(instances[0].wait_for_snapshot(name, 201))

    wait_until(lambda: deployment.read_counters().messages == 6 * 201 + 1)
    final_windows = [each for each in deployment.read_snapshots() if each["window"]["final"]]
    assert [each["fit"]["nobs"] for each in final_windows][:3] == [6 * 33, 6 * 60, 6 * 60]
    assert [each["reason"] for each in deployment.read_rejections()] == ["not_a_number"]
