"""Each row's score is published once, and equals that of `replay` and of statsmodels."""

import json
import random
import time
from unittest import mock

import numpy as np

from streamreg.core.errors import StreamregError
from streamreg.runtime.commands.backfills import BackfillRunner
from tests.cli.runner import run_cli
from tests.runtime.commands.test_live_commands import run_command
from tests.support.deployment import wait_until
from tests.support.fleet import INPUT, Fleet, get_round_time
from tests.support.samples import encode_message
from tests.support.scores import (
    assert_matches_recursive_residuals,
    read_score_file,
    read_score_topic,
)


def test_scores_are_published_once_through_kills_backfills_and_relearning(deployment, tmp_path):
    settings, timing_rng = deployment.settings, random.Random(1)
    settings["input"] |= INPUT | {"lateness": "10m"}
    settings["output"] |= {"every": "10ms", "format": "flat"}  # Most kills land in a transaction.
    settings["kafka"]["client"]["group_instance_id"] = "only"
    settings["kafka"]["topics"] = {"scores": {"max.message.bytes": 4000}}
    deployment.create_topic(deployment.output_topic, partitions=5)
    fleet = Fleet(deployment, ["pump-1", "pump-2", "pump-3", 'Pumpe "ü"'])
    fleet.send_rounds(300)
    deployment.run_until_caught_up()
    assert f"{deployment.name}-scores" not in deployment.admin.list_topics()

    scored_model = {"formula": "y ~ x", "scores": True, "start": "earliest"}
    alerts = {"steep": {"when": "slope", "above": 100}}  # With a rule, rows wait for `lateness`.
    settings["models"]["scored"] = scored_model | {"alerts": alerts}
    fleet.start_sending()
    for _ in range(3):
        instance = deployment.start().wait_for_phase()
        wait_until(lambda i=instance: i.get_metric("commit_seconds_count") > 2)
        time.sleep(timing_rng.uniform(0.1, 0.5))
        instance.process.kill()
    fleet.stop_sending()
    deployment.run_until_caught_up()  # It scores the rows that were waiting for `lateness`.
    result = deployment.run_command("reset", "--model", "scored", "--relearn", "--yes")
    assert result.returncode == 0, result.stderr
    fleet.send_rounds(30)
    deployment.run_until_caught_up()

    scores = read_score_topic(deployment)
    assert scores.keys() == {("scored", name) for name in fleet.rows_by_series}
    for name, rows in fleet.rows_by_series.items():
        assert_matches_recursive_residuals(scores["scored", name], *np.array(rows).T)

    rows_path, scores_path = tmp_path / "rows.jsonl", tmp_path / "scores.csv"
    rows_path.write_bytes(
        b"\n".join(
            encode_message(s=name, t=get_round_time(index), x=rows[index][0], y=rows[index][1])
            for index in range(fleet.round_count)
            for name, rows in fleet.rows_by_series.items()
        )
    )
    replay = deployment.run_command("replay", rows_path, "--scores", scores_path)
    assert replay.returncode == 0, replay.stderr
    assert read_score_file(scores_path) == scores

    snapshot_records = deployment.read_records(deployment.output_topic)
    latest_values = {record.key: record.value.decode() for record in snapshot_records}
    assert {latest_values[f"scored/{name}".encode()] for name in fleet.slopes} <= set(
        replay.stdout.splitlines()
    )
    score_records = deployment.read_records(f"{deployment.name}-scores")
    assert {(record.key, record.partition) for record in score_records} <= {
        (record.key, record.partition) for record in snapshot_records
    }


def test_relearning_scores_the_rows_that_an_unfinished_backfill_had_not_read(deployment, tmp_path):
    deployment.settings["input"] |= INPUT
    fleet = Fleet(deployment, "ab")
    fleet.send_rounds(20)
    deployment.run_until_caught_up()
    deployment.settings["models"]["scored"] = {
        "formula": "y ~ x",
        "scores": True,
        "start": "earliest",
    }
    config_path, run_turn = tmp_path / "relearn.yaml", BackfillRunner.run_turn
    config_path.write_text(json.dumps(deployment.settings))

    def run_commands_only(runner, deadline_seconds):
        is_command = any(job.settings.command_id for job in runner.detached_jobs)
        return run_turn(runner, deadline_seconds) if is_command else iter(())

    with mock.patch.object(BackfillRunner, "run_turn", run_commands_only):
        result = run_cli("reset", "--model", "scored", "--relearn", "--yes", "-c", config_path)

    assert result.status == 0, result.err
    scores = read_score_topic(deployment)
    for name, rows in fleet.rows_by_series.items():
        assert_matches_recursive_residuals(scores["scored", name], *np.array(rows).T)


def test_relearning_scores_buffered_rows_once(deployment):
    deployment.settings["input"] |= INPUT | {"lateness": "10m"}
    model = {"formula": "y ~ x", "scores": True}
    alerts = {"steep": {"when": "slope", "above": 100}}  # With a rule, rows wait for `lateness`.
    deployment.settings["models"] |= {"ordered": model | {"alerts": alerts}, "screened": model}
    fleet = Fleet(deployment, "ab")
    fleet.send_rounds(30)
    deployment.run_until_caught_up()  # It flushes the reorder buffers.
    fleet.send_rounds(3)
    instance = deployment.start()
    instance.wait_for_snapshot("a", 33)
    instance.stop()

    # The backfill of "ordered" ends with 8 scored and 3 unscored rows in each reorder buffer, and
    # that of "screened" with 3 scored rows in each warm-up.
    run_command(deployment, "reset", "--model", "ordered", "--relearn")
    since = str(get_round_time(30))
    run_command(deployment, "reset", "--model", "screened", "--relearn", "--since", since)
    fleet.send_rounds(20)
    deployment.run_until_caught_up()

    scores = read_score_topic(deployment)
    for name, rows in fleet.rows_by_series.items():
        assert [score["observed"] for score in scores["screened", name]] == [y for _, y in rows]
        assert_matches_recursive_residuals(scores["ordered", name], *np.array(rows).T)
        fleet.assert_fits_rounds(deployment.read_latest_snapshots()[f"ordered/{name}"])


def test_relearning_a_model_scores_the_rows_that_each_of_its_backfills_had_not_read(
    deployment, tmp_path
):
    deployment.settings["input"] |= INPUT
    models = deployment.settings["models"]
    models["scored"] = model = {"formula": "y ~ x", "scores": True}
    fleet = Fleet(deployment, "abcdef")
    fleet.send_rounds(20)
    deployment.run_until_caught_up()
    del models["scored"]
    fleet.send_rounds(20)
    deployment.run_until_caught_up()
    models["scored"] = model
    config_path, run_turn = tmp_path / "relearn.yaml", BackfillRunner.run_turn
    config_path.write_text(json.dumps(deployment.settings))
    arguments = "reset", "--model", "scored", "--relearn", "--yes", "-c", config_path

    def list_command_ids(runner):
        return {job.settings.command_id for job in runner.detached_jobs}

    def interrupt_first_command(runner, deadline_seconds):
        if any(list_command_ids(runner)):
            raise StreamregError("interrupted")
        return iter(())

    def run_second_command_only(runner, deadline_seconds):
        is_replaced = all(list_command_ids(runner))  # The re-added model's backfill has no id.
        return run_turn(runner, deadline_seconds) if is_replaced else iter(())

    with mock.patch.object(BackfillRunner, "run_turn", interrupt_first_command):
        assert "interrupted" in run_cli(*arguments, "--series", "a").err
    with mock.patch.object(BackfillRunner, "run_turn", run_second_command_only):
        result = run_cli(*arguments)

    assert result.status == 0, result.err
    scores = read_score_topic(deployment)
    for name, rows in fleet.rows_by_series.items():
        assert_matches_recursive_residuals(scores["scored", name], *np.array(rows).T)
