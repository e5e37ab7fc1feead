"""Runs the runbooks' commands, in their order, and checks what the page says that they achieve."""

import json
import re
import shlex

from docs.generate import DOCS_DIRECTORY
from tests.docs.test_examples import extract_commands, matches_output
from tests.support.deployment import Deployment, wait_until
from tests.support.fleet import INPUT, Fleet

SECTIONS = dict(
    re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (DOCS_DIRECTORY / "runbooks.md").read_text(), re.M)
)
SINCE_ROUND = 153  # at 12:00


def test_the_runbooks_do_what_they_say(deployment, tmp_path):
    pending = {title: list(extract_commands(text)) for title, text in SECTIONS.items()}

    def run_commands(title, count=None):
        for _ in range(count or len(pending[title])):
            command, expected = pending[title].pop(0)
            words = shlex.split(command)[1:]
            arguments = [str(tmp_path / w) if w.endswith(".yaml") else w for w in words]
            result = deployment.run_command(*arguments)
            assert result.returncode == 0, result.stderr
            assert matches_output(expected, result.stdout), result.stdout

    bias = {"drifted": {"when": "bias", "above": 3, "over": "10m"}}
    models = {
        "pressure": {"formula": "y ~ x"},
        "drift": {"formula": "y ~ log(x + 9)", "baseline": "1h", "alerts": bias},
    }
    deployment.settings |= {"models": models, "http": None}
    deployment.settings["input"] |= INPUT
    fleet = Fleet(deployment, [f"pump-{number}" for number in range(1, 6)])
    fleet.send_rounds(100)
    fleet.intercepts |= {"pump-4": 6, "pump-5": 20}
    fleet.send_rounds(1)
    fleet.intercepts["pump-5"] = 0
    fleet.send_rounds(99)
    instance = deployment.start()
    wait_until(lambda: "reading 3 partitions" in instance.log and deployment.read_alerts())
    wait_until(lambda: deployment.sum_committed_offsets() == 1000)
    run_commands("A repair")
    run_commands("A recalibration")
    del fleet.slopes["pump-3"]
    fleet.send_rounds(100)
    wait_until(lambda: deployment.sum_committed_offsets() == 1400)
    instance.stop()
    assert deployment.read_latest_snapshots()["pressure/pump-5"]["fit"]["nobs"] == 300

    deployment.settings["input"]["ranges"] = {"y": [-15, 15]}
    del fleet.rows_by_series["pump-5"][100]
    models["added"] = {"formula": "y ~ x", "start": "earliest"}
    run_commands("A changed formula", count=1)
    instance = deployment.start()
    wait_until(lambda: "model 'added' has caught up" in instance.log)
    run_commands("A bad reading in a fit")
    instance.stop()
    models["drift"]["formula"] = "y ~ x"
    models["drift"]["alerts"] = {}
    run_commands("A changed formula")
    alerts = [(alert["series"], alert["state"]) for alert in deployment.read_alerts()]
    assert alerts == [("pump-4", "firing"), ("pump-4", "resolved")], deployment.read_alerts()

    backup_settings = deployment.settings | {"name": f"{deployment.name}-backup"}
    (tmp_path / "backup.yaml").write_text(json.dumps(backup_settings))
    run_commands("An upgrade")
    with Deployment(deployment.address, tmp_path, fork_servers=deployment.fork_servers) as new:
        new.settings["models"] = models
        new.settings["input"] = deployment.settings["input"] | {"topics": [new.input_topic]}
        (tmp_path / "new.yaml").write_text(json.dumps(new.settings))
        run_commands("Moving to another cluster")
        repeated = deployment.run_command("copy", "--to", str(tmp_path / "new.yaml"))
        assert (repeated.returncode, "already holds state" in repeated.stderr) == (2, True)
        fleet.input_topic = new.input_topic
        fleet.send_rounds(20)
        new.run_until_caught_up()
        latest = new.read_latest_snapshots()

    first_rounds = {"pressure/pump-1": 200, "pressure/pump-2": SINCE_ROUND}
    assert len(latest) == 3 * 4
    for key, snapshot in latest.items():
        fleet.assert_fits_rounds(snapshot, first_rounds.get(key, 0))
    assert not any(pending.values())
