import json
import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.cli.runner import run_cli
from tests.http.service import (
    SPECIAL_CHARACTER_NAMES,
    get_series_path,
    make_b_rows,
    make_linear_rows,
)
from tests.support.samples import assert_fits_sample_points


def run_show(*arguments):
    return run_cli("show", *arguments)


def write_config_file(directory, http):
    settings = {
        "name": "plant",
        "kafka": {"bootstrap_servers": "localhost:1"},
        "input": {"topics": ["in"]},
        "output": {"topic": "out"},
        "models": {"m": {"formula": "y ~ x"}},
    }
    (path := directory / "config.yaml").write_text(json.dumps(settings | {"http": http}))
    return path


def test_the_table_and_a_summary(start_service):
    service = start_service().commit(
        [*make_b_rows(), *make_linear_rows("steep", 9), *make_linear_rows("new", 1, 1)]
    )
    table = run_show("--url", service.url, "--sort", "x", "--descending", "--limit", 2).out
    assert re.findall(r"m +(\S+) +x +(\d+) ", table) == [("steep", "40"), ("b", "5")]
    assert re.search(r"b +x +5 +0\.600 .* 0\.60", table)
    assert "2 of 3 series" in table
    assert "insufficient_data" in run_show("m", "--url", service.url, "--search", "NEW").out
    summary = run_show("m", "b", "--url", service.url).out
    assert "Residual standard error: 0.8944 on 3 degrees of freedom" in summary
    assert_fits_sample_points(json.loads(run_show("m", "b", "--json", "--url", service.url).out))


def test_json_has_every_series_past_one_page(start_service):
    service = start_service().commit([{"s": f"s{i:04}", "x": 1, "y": 1} for i in range(1003)])
    lines = run_show("--json", "--url", service.url).out.splitlines()
    assert [json.loads(text)["series"] for text in lines] == [f"s{i:04}" for i in range(1003)]


def test_control_characters_in_names_are_escaped(start_service):
    names = [*SPECIAL_CHARACTER_NAMES, "\x9b2J\x07\u202e"]
    service = start_service(
        {"m": {"formula": "y ~ x", "alerts": {"up": {"when": "slope", "above": 1}}}}
    )
    service.commit(
        [row for name in names for row in make_linear_rows(name, 5, 700 if "2J" in name else 5)]
    )
    argument_lists = [[], ["--json"], ["m", ".."], ["m", names[-2]], ["m", names[-1], "--json"]]
    outputs = [run_show(*arguments, "--url", service.url).out for arguments in argument_lists]
    assert all(output and output.replace("\n", "").isprintable() for output in outputs)
    assert r"firing up  \x1b[2Jgone\n[bold]" in outputs[0]


def test_an_alert_has_current_figures_and_the_time_at_which_it_fired(start_service):
    rules = {"up": {"when": "slope", "above": 1}}
    service = start_service({"m": {"formula": "y ~ x", "alerts": rules, "outliers": "keep"}})
    service.commit(make_linear_rows("a", 2))
    (fired,) = service.get_json("/v1/alerts")["alerts"]
    service.commit(make_linear_rows("a", 6))
    newest_time = service.get_json("/v1/models/m/series/a")["event_time"]
    expected = rf"is 4\.\d+, .* Fired at {fired['event_time']}; figures as of {newest_time}"
    for arguments in ([], ["m", "a"]):
        assert re.search(expected, run_show(*arguments, "--url", service.url).out)


def test_address_and_token_are_read_from_config(start_service, tmp_path, monkeypatch):
    service = start_service(http={"token": "s3cret"}).commit(make_b_rows())
    http = {"host": "0.0.0.0", "port": service.client.base_url.port, "token": "${PLANT_TOKEN}"}
    monkeypatch.setenv("PLANT_TOKEN", "s3cret")
    path = write_config_file(tmp_path, http)
    assert_fits_sample_points(json.loads(run_show("--json", "-c", path).out))
    other_url_result = run_show("-c", path, "--url", service.url)
    assert (other_url_result.status, "needs a token" in other_url_result.err) == (2, True)
    monkeypatch.setenv("STREAMREG_HTTP__TOKEN", "s3cret")
    assert_fits_sample_points(json.loads(run_show("--json", "--url", service.url).out))


def test_failures_name_their_cause(start_service, tmp_path):
    url = start_service().url
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        cases = [
            (["--url", f"127.0.0.1:{unused.getsockname()[1]}"], 1, "nothing is listening at"),
            (["m", "nobody", "--url", url], 1, "has no series 'nobody'"),
            (["--sort", "q", "--url", url], 2, "'q' is not a term"),
            (["--url", "ftp://localhost"], 2, "expected an address"),
            (["-c", write_config_file(tmp_path, None)], 2, "turns HTTP off"),
        ]
        for arguments, exit_code, cause in cases:
            result = run_show(*arguments)
            assert (result.status, cause in result.err) == (exit_code, True), result.err


@pytest.mark.parametrize(("flags", "pattern"), [([], r"x +{} "), (["--json"], '"nobs": {},')])
def test_watch_prints_changes_and_retries_after_disconnect(start_service, flags, pattern):
    service = start_service().commit(make_b_rows())
    command = [sys.executable, "-m", "streamreg", "show", "--watch", "--url", service.url, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            assert any(re.search(pattern.format(5), text) for text in process.stdout)
            service.commit(make_b_rows())
            assert any(re.search(pattern.format(10), text) for text in process.stdout)
            service.server.close()
            assert any("trying again" in text for text in process.stdout)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_a_crossing_along_a_term(start_service):
    service = start_service({"m": {"formula": "y ~ x", "threshold": {"above": 90, "along": "x"}}})
    service.commit([{"s": "a", "t": 1000 * x, "x": x, "y": 2 * x} for x in range(20)])
    summary = run_show("m", "a", "--url", service.url).out
    assert "Threshold: approaching, crossing at 45 (45 to 45)" in " ".join(summary.split())


def show_in_process(service, *arguments, exit_code=0):
    result = run_cli("show", *arguments, "--url", service.url)
    assert result.status == exit_code, result.err
    return result.err if exit_code else result.out


def test_history_and_past_alerts(start_service):
    name, rules = SPECIAL_CHARACTER_NAMES[-1], {"[red]up": {"when": "slope", "above": 1}}
    model = {"formula": "y ~ x", "alerts": rules, "window": {"rows": 64}, "outliers": "keep"}
    service = start_service({"m": model})
    service.commit(make_linear_rows(name, 3, 100)).commit(make_linear_rows(name, 0, 100))
    service.commit(make_linear_rows("other", 3, 100))

    history = service.get_json(f"{get_series_path(name)}/history")
    printed = json.loads(show_in_process(service, "m", name, "--history", "--json"))
    assert printed["points"] == history["points"]
    table = show_in_process(service, "m", name, "--history")
    rows = re.findall(r"(\S+Z) +x +(\d+) .* (\S+) *\n", table)
    assert [(time, int(nobs), float(residual)) for time, nobs, residual in rows] == [
        (point["event_time"], point["nobs"], pytest.approx(point["mean_residual"], rel=0.01))
        for point in history["points"]
    ]

    alerts = service.get_json("/v1/alerts/history")["alerts"]
    lines = show_in_process(service, "--alerts", "--json").splitlines()
    assert list(map(json.loads, lines)) == alerts
    text = show_in_process(service, "m", name, "--alerts")
    assert re.findall(r"Z +(\w+) +m +\[red\]up +\\x1b\[2Jgone\\n\[bold\]", text) == [
        "resolved",
        "firing",
    ]
    assert (table + text).replace("\n", "").isprintable()
    assert "1 of 2 alerts" in show_in_process(
        service, "--alerts", "--since", alerts[1]["event_time"], "--limit", "1"
    )
    for arguments, cause in [
        (["m", "--history"], "needs a model and a series"),
        (["--since", "7d"], "goes with --alerts"),
        (["--alerts", "--since", "yesterday"], "'yesterday'"),
        (["--alerts", "--search", "a"], "--search applies to a list"),
    ]:
        assert cause in show_in_process(service, *arguments, exit_code=2)


def test_sorting_by_crossing_and_by_deviation(start_service):
    due = {"formula": "y ~ x", "threshold": {"above": 1000, "along": "x"}}
    service = start_service({"m": {"formula": "y ~ x"}, "due": due})
    slopes = {"a": 2.0, "b": 2.5, "c": -4.0, "d": 5.0, "e": 1.0}
    service.commit(
        [
            {"s": name, "x": x, "y": slope * x + 1e-4 * (x % 3 - 1)}
            for name, slope in slopes.items()
            for x in range(60)
        ]
    )
    table = show_in_process(service, "--sort", "crossing")
    rows = re.findall(r"(\S+) +(\w) +x .* (\S+) *\n", table)
    assert [(model, name) for model, name, _ in rows] == [("due", name) for name in "dbaec"]
    assert (float(rows[0][2]), rows[-1][2]) == (pytest.approx(200, rel=1e-4), "receding")

    # The median slope is 2, and the median absolute deviation from it is 1.
    table = show_in_process(service, "m", "--sort", "deviation", "--limit", "2")
    assert re.findall(r"m +(\w) +x .* (\S+) *\n", table) == [("c", "-6.0"), ("d", "+3.0")]
    lines = show_in_process(service, "m", "--sort", "deviation", "--json").splitlines()
    assert [json.loads(line)["series"] for line in lines] == list("cdeba")
    assert "needs a model with a threshold" in show_in_process(
        service, "m", "--sort", "crossing", exit_code=2
    )


def test_a_summary_has_the_baseline(start_service):
    service = start_service({"m": {"formula": "y ~ x", "baseline": "30s"}})
    service.commit([{"s": "a", "x": x % 5, "y": (2 if x < 30 else 3) * (x % 5)} for x in range(50)])
    summary = show_in_process(service, "m", "a")
    assert re.search(r"Baseline: \S+Z to \S+Z, complete, n = 30, .*\n.*\n  x: 2\.000 ", summary)
