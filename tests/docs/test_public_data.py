"""The results quoted in docs/case-studies.md match a replay of its examples."""

import json
from pathlib import Path

import pytest

from streamreg.cli.main import main
from tests.cli.runner import run_cli

REPOSITORY_ROOT = Path(__file__).parents[2]
CASE_STUDIES_PAGE = (REPOSITORY_ROOT / "docs" / "case-studies.md").read_text()


@pytest.fixture
def run_replay(capsys):
    def run_replay(data_path, config_name):
        assert (
            main(["replay", str(data_path), "-c", str(REPOSITORY_ROOT / "examples" / config_name)])
            == 0
        )
        records = list(map(json.loads, capsys.readouterr().out.splitlines()))
        return [record for record in records if "alert" in record], [
            record for record in records if "fit" in record
        ]

    return run_replay


def test_air_quality_drift_matches_docs(run_replay, shared_data):
    alerts, snapshots = run_replay(
        shared_data / "airquality" / "AirQualityUCI.csv", "air-quality.yaml"
    )
    assert f"fires {sum(alert['state'] == 'firing' for alert in alerts)} times" in CASE_STUDIES_PAGE
    assert alerts[0]["message"] in CASE_STUDIES_PAGE
    assert len(snapshots) == 2
    for snapshot in snapshots:
        assert (
            "| {rmse:.3f} | {bias:.3f} |".format(**snapshot["out_of_sample"]) in CASE_STUDIES_PAGE
        )


def test_co2_crossing_time_matches_docs(run_replay, shared_data, tmp_path):
    rows = (shared_data / "co2" / "co2-mm-mlo.csv").read_text().splitlines()[1:]
    header = "month,year,co2,adjusted,days,sd,uncertainty"
    (tmp_path / "co2.csv").write_text("\n".join([header, *(row for row in rows if row < "2010")]))
    (alert,), snapshots = run_replay(tmp_path / "co2.csv", "co2.yaml")
    assert alert["message"] in CASE_STUDIES_PAGE
    assert len(snapshots) == 2
    for snapshot in snapshots:
        names = "since", "time", "earliest", "latest", "curved"
        cells = (json.dumps(snapshot["crossing"][name]).strip('"')[:10] for name in names)
        assert f"| {' | '.join(cells)} |" in CASE_STUDIES_PAGE


@pytest.mark.parametrize(
    "series",
    [
        "machine_temperature_system_failure",
        "ec2_cpu_utilization_825cc2",
        "ec2_cpu_utilization_c6585a",
    ],
)
def test_nab_alert_counts_match_docs(run_replay, shared_data, series):
    labels = json.loads((shared_data / "nab" / "combined_windows.json").read_text())
    (windows,) = (labelled_windows for name, labelled_windows in labels.items() if series in name)
    alerts, _ = run_replay(shared_data / "nab" / f"{series}.csv", "machine.yaml")
    for rule in ("changed", "off-normal", "spike", "unusual"):
        event_times = [
            alert["event_time"].replace("T", " ") for alert in alerts if alert["alert"] == rule
        ]
        episodes = list(zip(event_times[::2], [*event_times[1::2], "9999"], strict=False))
        overlaps = {
            (i, j)
            for i, (window_start, window_end) in enumerate(windows)
            for j, (alert_start, alert_end) in enumerate(episodes)
            if alert_start <= window_end and window_start <= alert_end
        }
        hit_count, true_alert_count = len({i for i, _ in overlaps}), len({j for _, j in overlaps})
        miss_count, false_alert_count = len(windows) - hit_count, len(episodes) - true_alert_count
        assert (
            f"| {series} | {rule} | {hit_count} | {miss_count} | {false_alert_count} |"
            in CASE_STUDIES_PAGE
        )


def read_nist_table(path):
    rows = [line.split() for line in path.read_text().splitlines()[60:] if line.strip()]
    return [[f"v{index}" for index in range(len(rows[0]))], *rows]


def test_no_row_of_any_data_set_is_screened_out(shared_data, tmp_path):
    co2_rows = (shared_data / "co2" / "co2-mm-mlo.csv").read_text().splitlines()[1:]
    co2_header = "month,year,co2,adjusted,days,sd,uncertainty"
    (co2_path := tmp_path / "co2.csv").write_text("\n".join([co2_header, *co2_rows]))
    air_path = shared_data / "airquality" / "AirQualityUCI.csv"
    air_fields = air_path.read_text().splitlines()[0].strip(";").split(";")[2:]
    cases = [
        (air_path, {"time": "Date+Time", "missing": [-200]}, air_fields),
        (co2_path, {"time": "month"}, ["co2", "adjusted"]),
        (shared_data / "ccpp" / "Folds5x2_pp.csv", {}, ["AT", "V", "AP", "RH", "PE"]),
        (shared_data / "nile" / "nile.csv", {}, ["year", "volume"]),
        (shared_data / "anscombe" / "anscombe.csv", {"series": "dataset"}, ["x", "y"]),
        *((path, {"time": "timestamp"}, ["value"]) for path in shared_data.glob("nab/*.csv")),
    ]
    for source_path in shared_data.glob("nist/*.dat"):
        table, path = read_nist_table(source_path), tmp_path / f"{source_path.stem}.csv"
        path.write_text("\n".join(map(",".join, table)))
        cases.append((path, {}, table[0]))
    assert len(cases) == 19

    for path, settings, fields in cases:
        term = "trend()" if "time" in settings else "1"
        models = {f"m{i}": {"formula": f"`{each}` ~ {term}"} for i, each in enumerate(fields)}
        screened = {"input": settings, "models": models}
        plain = {
            "input": settings | {"clock_jumps": "keep", "duplicates": "keep"},
            "models": {name: model | {"outliers": "keep"} for name, model in models.items()},
        }
        results = []
        for config in (screened, plain):
            (config_path := tmp_path / "config.yaml").write_text(json.dumps(config))
            results.append(run_cli("replay", path, "-c", config_path))
        assert {each["model"] for each in results[0].snapshots} == models.keys(), path.name
        assert results[0] == results[1], path.name
