"""`fit` with factors, hinges, lags and --where, against R's `lm`."""

import datetime
import json
import re

import numpy as np
import polars as pl
import pytest

from tests.cli.runner import get_estimates, run_cli
from tests.support.rscript import run_r

ROW_COUNT = 240
TIME_OPTIONS = ("--time", "ts", "--time-zone", "Europe/Berlin")
# The table is in time order, and spans the night in which Berlin's clocks are set back.
R_PRELUDE = """
options(digits = 7, width = 1000)
d <- read.csv("{path}")
time <- as.POSIXct(d$ts, format = "%Y-%m-%dT%H:%M:%SZ", tz = "UTC")
weekday <- function() as.integer(format(time, "%u", tz = "Europe/Berlin"))
hour <- function() as.integer(format(time, "%H", tz = "Europe/Berlin"))
lag <- function(x, n = 1) c(x[rep(NA_integer_, n)], head(x, -n))
diff <- function(x) x - lag(x)
attach(d, warn.conflicts = FALSE)
report <- function(fit) {{
  print(summary(fit))
  cat("FIGURES", sprintf("%.17g", coef(summary(fit))[, 1:2]), "\\n")
  cat("ANOVA", paste(rownames(anova(fit)), anova(fit)$Df, sep = "@", collapse = ";"), "\\nEND\\n")
}}
"""
CASES = [
    ("y ~ x + factor(mode)", None),
    ("y ~ mode * x", None),
    ("y ~ factor(mode):x", None),
    ("y ~ 0 + x + factor(mode) + site", None),
    ("y ~ mode * site", None),  # One combination has no rows.
    ("y ~ mode:site", None),
    ("y ~ 0 + mode:x + mode:site", None),
    ("y ~ x:z + site:x", None),
    ("y ~ factor(dose) + factor(gear) + running", None),
    ("y ~ pmax(x - 18, 0) * site + pmin(z, 0, x)", None),
    ('y ~ I(x > 18) * z + I(site == "east" | !z <= 0)', None),
    ('y ~ I((x > 1e-04) * z) + I(site %in% c("west", "north"))', None),
    ("y ~ poly(z, 3, raw = TRUE) * site", None),
    ("y ~ factor(weekday()) + factor(hour())", None),
    ("y ~ lag(y) + lag(x^2, 3) + diff(diff(z)) + lag(site)", None),
    ("y ~ factor(mode) * x", 'mode != "eco"'),
    ("y ~ mode + z", 'mode != "boost" & x > 15'),  # The first level is absent.
    ("diff(y) ~ lag(z, 2)", "is.na(x) | running & hour() < 12"),
    ("y ~ z", "!(x > 18 & gear %in% c(2, 10))"),
]
# (formula, the level that one group lacks). The reference level is boost.
GROUP_CASES = [("y ~ mode + z", "off"), ("y ~ mode + z", "boost"), ("y ~ z:mode", "boost")]


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(20)
    mode = random.choice(["off", "boost", "Normal", "eco"], ROW_COUNT)
    x, z = random.normal(18, 4, ROW_COUNT), random.normal(size=ROW_COUNT)
    start = datetime.datetime(2026, 10, 21, 0, 10)
    times = [start + datetime.timedelta(minutes=50 * index) for index in range(ROW_COUNT)]
    columns = {
        "ts": [f"{time.isoformat()}Z" for time in times],
        "y": 2 * np.maximum(x - 18, 0) + z + 3 * (mode == "boost") + random.normal(size=ROW_COUNT),
        "x": np.where(random.random(ROW_COUNT) < 0.03, np.nan, x),
        "z": z,
        "mode": mode,
        "site": np.where(mode == "eco", "east", random.choice(["east", "west"], ROW_COUNT)),
        "dose": random.choice([0.5, 10, 2.25, 1e5], ROW_COUNT),
        "gear": random.choice([10, 2, -1], ROW_COUNT),
        "running": random.choice(["TRUE", "FALSE"], ROW_COUNT),
    }
    frame = pl.DataFrame(columns).fill_nan(None)
    return frame.with_columns(mode=frame["mode"].scatter([7, 90], None))


@pytest.fixture(scope="module")
def path(table, tmp_path_factory):
    table.write_csv(path := tmp_path_factory.mktemp("factors") / "plant.csv", null_value="NA")
    return path


@pytest.fixture(scope="module")
def r_reports(path):
    calls = [f"report(lm({text}{f', subset = {where}' if where else ''}))" for text, where in CASES]
    calls += [
        f'report(lm({text}, subset = site == "east" & mode != "{level}"))'
        for text, level in GROUP_CASES
    ]
    calls += [
        'cat(predict(lm(y ~ mode + lag(z)), data.frame(mode = "off", z = c(2, 0)))[2], "")',
        "cat(anova(lm(y ~ z), lm(y ~ site:z), lm(y ~ site * poly(z, 2, raw = TRUE)))$F[-1])",
    ]
    return run_r(R_PRELUDE.format(path=path) + "\n".join(calls)).split("END\n")


def split_report(report):
    summary, figures, anova = re.split("FIGURES|ANOVA", report)
    return summary, list(map(float, figures.split())), anova.strip().split(";")


def list_figures(snapshot):
    defined = [each for each in snapshot["coefficients"] if each["estimate"] is not None]
    return [each[name] for name in ("estimate", "std_error") for each in defined]


def list_terms(snapshot):
    return [each["term"] for each in snapshot["coefficients"]]


def list_summary_lines(summary):
    return [line for line in summary.splitlines() if not line.startswith("Status")]


@pytest.mark.parametrize("case_index", range(len(CASES)), ids=[text for text, _ in CASES])
def test_terms_figures_and_summary_equal_r(path, r_reports, case_index):
    text, where = CASES[case_index]
    arguments = ["fit", path, text, *(["--where", where] if where else [])]
    arguments += TIME_OPTIONS if "()" in f"{text}{where}" else ()
    summary, figures, anova = split_report(r_reports[case_index])
    actual, details = run_cli(*arguments, "--details").out.split("Confidence intervals")
    # R breaks a long call into lines.
    assert list_summary_lines(actual) == re.sub(r"(?<=[,+|&] )\n {4}", "", summary).splitlines()
    for label, df in (row.split("@") for row in anova):
        assert re.search(rf"^{re.escape(label)} +{df} ", details, re.MULTILINE)
    assert list_figures(run_cli(*arguments, "--json").snapshot) == pytest.approx(figures, rel=1e-9)


@pytest.mark.parametrize("case_index", range(len(GROUP_CASES)), ids=str)
def test_group_that_lacks_a_level_equals_r(path, r_reports, case_index):
    text, absent_level = GROUP_CASES[case_index]
    summary, figures, _ = split_report(r_reports[len(CASES) + case_index])
    where = f'site == "east" & mode != "{absent_level}" | site == "west"'
    arguments = ["fit", path, text, "--by", "site", "--where", where]
    snapshots = {each["series"]: each for each in run_cli(*arguments, "--json").snapshots}
    assert list_figures(snapshots["east"]) == pytest.approx(figures, rel=1e-9)
    assert summary[summary.index("Residuals:") : -1] in run_cli(*arguments).out


def test_predictions_and_nested_tests_equal_r(path, r_reports):
    prediction, *statistics = map(float, r_reports[-1].split())
    arguments = ["fit", path, "y ~ mode + lag(z)", "--json", "--predict"]
    (actual,) = run_cli(*arguments, "mode=off,lag(z,1)=2").snapshot["predictions"]
    assert actual["estimate"] == pytest.approx(prediction, rel=1e-6)
    assert "'of', which is not one of its levels" in run_cli(*arguments, "mode=of,lag(z)=2").err
    others = ["--compare", "y ~ site:z", "--compare", "y ~ site * poly(z, 2, raw = TRUE)"]
    snapshots = run_cli("fit", path, "y ~ z", "--json", *others).snapshots
    actual = [each["comparison"]["f_statistic"] for each in snapshots[1:]]
    assert actual == pytest.approx(statistics, rel=1e-6)


def test_small_group_keeps_its_coefficients_and_an_absent_reference_is_named():
    rows = [f"large,{level},{index}" for index, level in enumerate("abcde" * 2)]
    rows += ["small,a,1", "small,a,3", "small,c,7", "other,b,1", "other,b,3", "other,c,7"]
    arguments, content = ["fit", "-", "y ~ m", "--by", "g"], "\n".join(["g,m,y", *rows]).encode()
    _, small, other = run_cli(*arguments, "--json", stdin=content).snapshots
    assert get_estimates(small) == pytest.approx([2, None, 5, None, None])
    assert get_estimates(other) == pytest.approx([2, None, 5, None, None])
    assert (
        run_cli(*arguments, stdin=content).out.count(
            "No row has a, so the reference level of m is b."
        )
        == 1
    )


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_lags_follow_each_series_time_order_across_batches(is_shuffled, monkeypatch):
    monkeypatch.setattr("streamreg.connectors.files.message_lines.BATCH_BYTES", 2**15)
    random, row_count = np.random.default_rng(3), 3000
    frame = pl.DataFrame(
        {
            "ts": 1_800_000_000 + np.arange(row_count),
            "unit": random.choice(["a", "b"], row_count),
            "mode": random.choice(["on", "off"], row_count),
            "x": random.normal(size=row_count).round(3),
            "y": random.normal(size=row_count).round(3),
        }
    )
    lagged = frame.with_columns(previous=pl.col("x").shift(2).over("unit")).filter(pl.col("x") > 0)
    stream = frame.sample(fraction=1, shuffle=True, seed=1) if is_shuffled else frame
    arguments = ["fit", "-", "y ~ lag(x, 2) + mode", "--by", "unit", "--where", "x > 0", "--json"]
    arguments += ["--time", "ts", "--time-unit", "s", "--clock-jumps", "keep"]  # not read twice
    result = run_cli(*arguments, stdin=stream.write_ndjson().encode())
    assert f"{row_count - lagged.height:,} filtered by --where" in result.err
    assert len(result.snapshots) == 2
    for snapshot in result.snapshots:
        rows = lagged.filter(unit=snapshot["series"]).drop_nulls()
        design = np.column_stack([np.ones(rows.height), rows["previous"], rows["mode"] == "on"])
        assert get_estimates(snapshot) == pytest.approx(np.linalg.lstsq(design, rows["y"])[0])


def test_stray_text_is_a_bad_cell_and_filtered_rows_are_not_left_out():
    content = b"x,sun,y\n1,1,2\nERR,1,3\n2,1,5\n3,1,5\n4,0,\n5,ERR,1\n6,,1\n"
    result = run_cli("fit", "-", "y ~ x", "--where", "sun > 0", stdin=content)
    assert result.err.splitlines() == [
        "7 rows read, 2 filtered by --where, 2 left out",
        '  1 with an unusable sun, first on line 7: sun is "ERR", not a finite number',
        '  1 with an unusable x, first on line 3: x is "ERR", not a finite number',
    ]


@pytest.mark.parametrize(
    ("values", "formula", "expected"),
    [
        ([True, False], "y ~ m", ["mTRUE"]),
        (["b", "B", "_x", "é", "Z"], "y ~ m", ["mb", "mB", "mé", "mZ"]),
        ([10, 9, "1.0", 1], "y ~ factor(m)", ["factor(m)9", "factor(m)10"]),
        ([10, 9, "ERR"], "y ~ factor(m)", ["factor(m)9", "factor(m)ERR"]),
        (["10", "2,5", "0,5"], "y ~ factor(m)", ["factor(m)2,5", "factor(m)10"]),
        ([2**60, 2**60 + 1], "y ~ factor(m)", [f"factor(m){2**60 + 1}"]),
        (["a", "b", -999, "none"], "y ~ m", ["mb"]),
    ],
)
def test_levels_of_json_values(values, formula, expected):
    lines = [json.dumps({"m": value, "y": index}) for index, value in enumerate(values * 2)]
    arguments = ["fit", "-", formula, "--json", "--na=-999", "--na=none"]
    assert list_terms(run_cli(*arguments, stdin="\n".join(lines).encode()).snapshot)[1:] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ ts"], "ts has no numbers, so it is a factor, but it has more than the limit"),
        (["y ~ site", "--where", 'site == "east"'], "only the level 'east'"),
        (["y ~ mode", "--where", "z > 99"], "no row that --where selects"),
        (["y ~ x", "--where", "hour() > 6"], "name its column with --time"),
        (["y ~ x", "--where", "mdoe == 'off'"], "'mode'"),
        (["mode ~ x"], "no row that can be used"),
    ],
)
def test_unusable_factor_or_condition_names_the_cause(path, arguments, message):
    result = run_cli("fit", path, *arguments)
    assert result.status != 0
    assert message in result.err


def test_plot_residuals_and_tests_take_the_new_terms(path, tmp_path):
    outputs = ["--plot", tmp_path / "fit.svg", "--residuals", tmp_path / "residuals.csv"]
    arguments = ["fit", path, "y ~ mode", "--where", "z > 0", "--json", *outputs]
    nobs = run_cli(*arguments).snapshot["fit"]["nobs"]
    assert "Observed against fitted" in (tmp_path / "fit.svg").read_text()
    residuals = pl.read_csv(tmp_path / "residuals.csv")
    assert (residuals.height, residuals["fitted"].n_unique()) == (nobs, 4)
    snapshot = run_cli("fit", path, "y ~ I(z >= 0)", "--json", "--test", "I(z>=0)TRUE").snapshot
    assert snapshot["tests"][0]["term"] == "I(z >= 0)TRUE"


def encode_levels(levels, effects):
    """Return a CSV file in which `k` cycles through `levels`, and `y` has their `effects`."""
    rows = [(levels[i % len(levels)], effects[i % len(levels)] + i * 7 % 11) for i in range(120)]
    return "".join(f"{k},{y}\n" for k, y in [("k", "y"), *rows]).encode()


def test_column_of_t_and_f_has_the_term_name_of_a_logical():
    result = run_cli("fit", "-", "y ~ k", "--predict", "k=TRUE", stdin=encode_levels("TF", [9, 0]))
    assert result.status == 0, result.err
    assert re.search(r"^kTRUE ", result.out, re.MULTILINE)


def test_text_levels_that_are_one_number_are_refused():
    content = encode_levels(["1.1", "1.10", "1.2b"], [0, 0, 0])
    result = run_cli("fit", "-", "y ~ factor(k)", stdin=content)
    assert "k has text, and both '1.1' and '1.10'" in result.err


def test_large_effect_of_a_rare_level_is_no_outlier():
    content = encode_levels(["idle"] * 19 + ["boost"], [0] * 19 + [5000]) + b"idle,9999999\n"
    result = run_cli("fit", "-", "y ~ k", stdin=content)
    assert re.findall(r"y is (\d+), an outlier", result.err) == ["9999999"]


def test_error_code_in_the_only_row_of_a_level_is_reported_as_an_outlier():
    content = encode_levels(["idle", "run"], [100, 110]) + b"boost,65535\nidle,101\n"
    result = run_cli("fit", "-", "y ~ k", stdin=content)
    assert re.findall(r"y is (\d+), an outlier", result.err) == ["65535"]
