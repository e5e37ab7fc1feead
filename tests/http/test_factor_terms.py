"""Factors, comparisons, lags and filters in the routes, in `show` and in the dashboard."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from docs.generate import DOCS_DIRECTORY
from tests.cli.runner import run_cli
from tests.http.service import HOUR_MS, TREND_START_MS, InProcessService, get_series_path
from tests.http.test_fit_metrics import get_samples
from tests.http.test_series_page import open_series, read_numbers

MARKUP_LEVEL = '<img src=x onerror=alert(1)> "a\\b"'
LEVELS = {"mode": ["off", MARKUP_LEVEL, "boost"]}
MODELS = {
    "m": {"formula": "y ~ x + factor(mode)", "levels": LEVELS, "where": "x > 1"},
    "energy": {
        "formula": "kwh ~ mode + hour() + lag(temp, 1)",
        "levels": {"mode": ["off", "boost"]},
    },
    "steps": {"formula": 'y ~ diff(x) + I(x > 5) + I(mode == "off")'},
    "slopes": {"formula": "y ~ x:mode", "levels": LEVELS, "window": {"tumbling": "1d"}},
}


def make_rows(series, modes, row_count=90):
    """y is 2x, plus 10 at the second level and 30 at the third. kwh has no noise."""
    random, rows = np.random.default_rng(3), []
    for index, x in enumerate(random.uniform(0, 10, row_count).tolist()):
        mode = modes[int(index % 3 > 0)]
        y = 2 * x + [0, 10, 30][LEVELS["mode"].index(mode)] + random.normal(0, 0.1)
        rows.append({"s": series, "t": TREND_START_MS + index * HOUR_MS, "x": x, "y": y})
        rows[-1]["mode"] = mode
        if MARKUP_LEVEL not in modes and index:
            kwh = 5 * (mode == "boost") + (index + 1) % 24 + 3 * rows[-2]["x"]
            rows[-1] |= {"temp": x, "kwh": kwh}
    return rows


ROWS = {
    "boiler-7": make_rows("boiler-7", ["off", "boost"]),
    "never-off": make_rows("never-off", [MARKUP_LEVEL, "boost"]),
}
FILTERED_COUNT = sum(row["x"] <= 1 for rows in ROWS.values() for row in rows)


@pytest.fixture(scope="module")
def service():
    with InProcessService(MODELS, time_zone="Europe/Berlin") as service:
        yield service.commit([row for rows in ROWS.values() for row in rows])


def request_prediction(service, model="m", series="boiler-7", **parameters):
    return service.client.get(f"{get_series_path(series, model)}/predict", params=parameters).json()


def test_a_prediction_takes_a_declared_level_and_needs_rows_of_it(service):
    for series, mode, expected in [
        ("boiler-7", "boost", 38),
        ("boiler-7", MARKUP_LEVEL, None),
        ("never-off", MARKUP_LEVEL, 18),
        ("never-off", "off", None),
    ]:
        prediction = request_prediction(service, series=series, x=4, mode=mode)
        assert prediction["estimate"] == pytest.approx(expected, abs=0.1)
        assert prediction["robust"]["pred_high"] == pytest.approx(expected, abs=0.4)
    detail = request_prediction(service, x=4, mode="turbo")["detail"]
    assert detail.startswith("mode is 'turbo', which is not one of its levels (off, ")


def test_a_prediction_takes_a_time_and_lagged_values(service):
    (path,) = re.findall(
        r"^    (/v1/models/energy/.*)", (DOCS_DIRECTORY / "http.md").read_text(), re.M
    )
    assert service.client.get(path).json()["estimate"] == pytest.approx(5 + 14 + 3 * 6)
    assert request_prediction(service, "energy", mode="off")["detail"].endswith(
        "needs lag(temp, 1), time"
    )
    rows = ROWS["boiler-7"]
    x, y, is_off = np.array([[row["x"], row["y"], row["mode"] == "off"] for row in rows]).T
    design = np.column_stack([np.ones(len(x) - 1), np.diff(x), x[1:] > 5, is_off[1:]])
    prediction = request_prediction(service, "steps", x=6, mode="any", **{"diff(x)": 2})
    assert prediction["estimate"] == pytest.approx(np.linalg.lstsq(design, y[1:])[0] @ [1, 2, 1, 0])


def test_metrics_and_show_have_the_levels_and_the_filtered_rows(service):
    coefficients = get_samples(service)["coefficient"]
    assert ("slopes", "never-off", f"x:mode{MARKUP_LEVEL}") in coefficients
    assert coefficients["m", "never-off", "factor(mode)boost"] == pytest.approx(20, abs=0.1)
    metrics = service.client.get("/metrics").text
    assert f'streamreg_filtered_rows_total{{model="m"}} {FILTERED_COUNT}.0' in metrics
    assert 'streamreg_without_lag_total{model="steps"} 2.0' in metrics

    table = run_cli("show", "m", "--url", service.url).out
    assert f"filtered: {FILTERED_COUNT} in m" in table
    assert re.search(r"boiler-7 +factor\(mode\)boost +\d+ +30.0 +(29|30)\.\d to 30\.\d", table)
    assert re.search(r"boiler-7 +factor\(mode\)<img.* no rows", table)
    summary = run_cli("show", "m", "never-off", "--url", service.url).out
    assert "Levels of factor(mode) with no rows: off" in summary


def test_the_dashboard_offers_the_levels_and_names_the_absent_ones(service, page):
    page.goto(service.url)
    expect(page.locator("#model-summaries")).to_contain_text(f"{FILTERED_COUNT} rows filtered")
    page.goto(f"{service.url}/#model=m")
    expect(page.locator("#rows .state")).to_have_text(["Level absent"] * 2)

    open_series(page, service, "never-off")
    expect(page.locator("#series-notices li")).to_have_text(
        "factor(mode)No rows at off.Until the reference level occurs, "
        f"coefficients are relative to factor(mode){MARKUP_LEVEL}."
    )
    expect(page.locator("#coefficients td.outcome")).to_have_text(
        ["Not tested", "Rises with x", "Not estimable", "Clearly above 0"]
    )
    choice, answer = page.get_by_label("mode", exact=True), page.locator("#prediction")
    expect(choice.locator("option")).to_have_text(LEVELS["mode"])
    expect(choice).to_have_value("boost")
    page.get_by_label("x", exact=True).fill("4")
    choice.select_option(MARKUP_LEVEL)
    expect(answer).to_contain_text(re.compile(r"y = 1[78]\."))
    assert read_numbers(answer.locator(".figure")) == pytest.approx([18], abs=0.1)
    choice.select_option("off")
    expect(answer).to_contain_text("a level has no rows")

    for model in ("energy", "steps", "slopes"):
        open_series(page, service, "boiler-7", model)
        expect(answer.locator(".figure")).to_be_visible()
