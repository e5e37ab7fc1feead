"""Commands given to two running instances under load."""

from collections import Counter

from tests.support.deployment import wait_until
from tests.support.fleet import INPUT, Fleet, get_round_time

STEEP = {"steep": {"when": "slope", "above": 2}}


def run_command(deployment, *arguments, status=0):
    result = deployment.run_command(*arguments, "--yes")
    assert result.returncode == status, result.stderr
    return result


def list_alert_states(deployment, model, series):
    alerts = deployment.read_alerts()
    return [a["state"] for a in alerts if (a["model"], a["series"]) == (model, series)]


def test_each_command_gives_the_fit_of_the_right_rows_and_touches_no_other(deployment):
    deployment.settings["input"] |= INPUT | {"lateness": "10m"}
    bias = {"when": "bias", "above": 5, "baseline": "1h", "over": "10m"}
    deployment.settings["models"] = {
        "m": {"formula": "y ~ x", "alerts": STEEP},
        "hourly": {"formula": "y ~ x", "window": {"tumbling": "1h"}},
        "drift": {"formula": "y ~ x", "alerts": {"drifted": bias}},
    }
    fleet = Fleet(deployment, [f"pump-{number}" for number in range(8)])
    fleet.slopes |= {"pump-1": 3.0, "pump-2": 3.0}
    fleet.send_rounds(200)
    fleet.intercepts["pump-6"] = 10
    fleet.send_rounds(100)
    instances = deployment.start_instances(2)
    wait_until(lambda: len(deployment.read_alerts()) == 3)
    fleet.start_sending()

    unknown = run_command(
        deployment, "delete", "--series", "pump-3", "--series", "Pump-77", status=2
    )
    assert "'Pump-77' (the nearest: 'pump-7', " in unknown.stderr
    unknown = run_command(deployment, "reset", "--model", "hourl", "--series", "pump-3", status=2)
    assert "did you mean 'hourly'" in unknown.stderr
    arguments = "reset", "--model", "m", "--series", "pump-3", "--baseline"
    assert "no `bias` or `change` alert" in run_command(deployment, *arguments, status=2).stderr

    first_rounds = {}
    for name, arguments in {
        "pump-1": ["reset", "--model", "m", "--series", "pump-1"],
        "pump-4": ["delete", "--series", "pump-4", "--model", "m"],
    }.items():
        round_count = fleet.round_count
        run_command(deployment, *arguments)
        first_rounds[name] = range(round_count, fleet.round_count + 2)
    since = "--since", str(get_round_time(305))
    result = run_command(
        deployment, "reset", "--model", "m", "--series", "pump-2", "--series", "pump-5", *since
    )
    assert "Kafka still has" in result.stdout
    first_rounds |= {"pump-2": [305], "pump-5": [305]}
    run_command(deployment, "reset", "--model", "hourly", "--relearn")
    run_command(deployment, "reset", "--model", "drift", "--series", "pump-6", "--baseline")

    fleet.stop_sending()
    fleet.send_rounds(100)
    logs = "".join(instance.log for instance in instances)
    for instance in instances:
        instance.stop()
    deployment.run_until_caught_up()
    latest = deployment.read_latest_snapshots()
    for name in fleet.slopes:
        first_round = fleet.round_count - latest[f"m/{name}"]["fit"]["nobs"]
        assert first_round in first_rounds.get(name, [0])
        fleet.assert_fits_rounds(latest[f"m/{name}"], first_round)
        assert latest[f"drift/{name}"]["fit"]["nobs"] == fleet.round_count

    windows = [s for s in deployment.read_snapshots() if s["window"]["final"]]
    window_counts = Counter((s["series"], s["window"]["start"]) for s in windows)
    hour_count = get_round_time(fleet.round_count - 11) // 3600 - get_round_time(0) // 3600
    assert set(window_counts.values()) == {1}
    assert len(windows) == hour_count * len(fleet.slopes)
    assert Counter(s["fit"]["nobs"] for s in windows)[60] == len(windows) - len(fleet.slopes)
    for name in ("pump-1", "pump-2"):  # Their slopes are still steep.
        assert list_alert_states(deployment, "m", name) == ["firing", "resolved", "firing"]
    assert list_alert_states(deployment, "drift", "pump-6") == ["firing", "resolved"]
    reasons = [a["message"] for a in deployment.read_alerts() if a["state"] == "resolved"]
    assert ["`streamreg reset" in reason for reason in reasons] == [True] * 3
    assert logs.count("reset series 'pump-1' of model 'm'") == 1
    assert logs.count("delete series 'pump-4' of model 'm'") == 1
