import pytest

from tests.cli.runner import get_estimates, run_cli

TIMESTAMPED_CSV = "t,x,y\n" + "".join(f"{x},{x},{y}\n" for x, y in enumerate([2, 4, 5, 4, 5], 1))


@pytest.fixture
def run_replay(tmp_path):
    def run_replay(
        content, input_settings="", model_settings="formula: y ~ x", file_name="rows.csv"
    ):
        (tmp_path / file_name).write_text(content)
        (tmp_path / "c.yaml").write_text(
            f"input: {{{input_settings}}}\nmodels: {{m: {{{model_settings}}}}}"
        )
        return run_cli("replay", tmp_path / file_name, "-c", tmp_path / "c.yaml")

    return run_replay


def test_rejections_are_counted_with_their_lines(run_replay):
    result = run_replay(
        TIMESTAMPED_CSV + "6,-200,1\n7,99,1\n8,1,oops\n9,1\n", "missing: -200, ranges: {x: [0, 9]}"
    )
    assert get_estimates(result.snapshot) == [2.2, 0.6]
    assert "9 read, 3 rejected" in result.err
    for expected_text in ("out_of_range, first on line 8", '"oops"', "malformed, first on line 10"):
        assert expected_text in result.err
    assert "1 left out for a value in input.missing" in result.err


def test_rows_keep_the_order_of_the_file(run_replay):
    assert run_replay(TIMESTAMPED_CSV).snapshot["fit"]["durbin_watson"] == pytest.approx(4.84 / 2.4)


def test_closed_windows_come_first_and_buffered_rows_are_flushed_at_the_end(run_replay):
    model_settings = "formula: y ~ x, window: {tumbling: 3s}"
    snapshots = run_replay(
        TIMESTAMPED_CSV, "time: t, time_unit: s, lateness: 1s", model_settings
    ).snapshots
    assert [(s["window"]["final"], s["fit"]["nobs"]) for s in snapshots] == [(True, 2), (False, 3)]


def test_long_format_table_is_joined(run_replay):
    rows = "".join(f"{x};x;{x},0\n{x};y;{y}\n" for x, y in enumerate([2, 4, 5, 4, 5], 1))
    input_settings = "time: t, time_unit: s, readings: {name: n, value: v}, pair_within: 1s"
    assert get_estimates(run_replay("t;n;v\n" + rows, input_settings).snapshot) == [2.2, 0.6]


@pytest.mark.parametrize(
    ("input_settings", "model_settings", "message"),
    [
        ("time: t", "formula: y ~ x", "input.time_unit"),
        ("", "formula: y ~ trend()", "input.time"),
        ("series: $key", "formula: y ~ x", "no message keys"),
        ("", "formula: y ~ xx", "did you mean 'x'"),
    ],
)
def test_configuration_incompatible_with_the_file_is_rejected(
    run_replay, input_settings, model_settings, message
):
    status, _, err = run_replay(TIMESTAMPED_CSV, input_settings, model_settings)
    assert status == 2
    assert message in err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[\n{"x": 1, "y": 2},\n{"x": 2, "y": 3}\n]\n', "one JSON array over many lines"),
        ('{"x": 1, "y": 2}\r{"x": 2, "y": 3}\r', "CR alone"),
    ],
)
def test_json_that_is_not_json_lines_is_rejected_with_the_cause(run_replay, content, cause):
    assert cause in run_replay(content, file_name="rows.jsonl").err


@pytest.mark.parametrize("versions", [("1", "2"), ("fw-a", "fw-b")])
def test_each_restart_is_shown_with_its_time_and_cause(run_replay, versions):
    lines = [f"{t},{t % 4},{t % 3 + 5 * (t >= 30)},{versions[t >= 20]}\n" for t in range(40)]
    result = run_replay(
        "t,x,y,version\n" + "".join(lines),
        "time: t, time_unit: s",
        "formula: y ~ x, restart: {field: version, step_above: 2.5}",
    )
    values = " from 1 to 2" if versions[0] == "1" else ""
    assert result.err.splitlines()[:2] == [
        f"m: series 'all' restarted at 1970-01-01T00:00:20Z, because version changed{values}",
        "m: series 'all' restarted at 1970-01-01T00:00:30Z, because y stepped by +3",
    ]
    assert result.snapshot["fit"]["nobs"] == 10
