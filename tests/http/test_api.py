import datetime
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import statsmodels.api as sm

from tests.http.service import (
    SPECIAL_CHARACTER_NAMES,
    InProcessService,
    get_series_path,
    make_b_rows,
    make_linear_rows,
)
from tests.support.oracle import assert_matches_statsmodels
from tests.support.samples import assert_fits_sample_points

MODELS = {
    "m": {"formula": "y ~ x"},
    "two": {"formula": "y ~ log(x) + z", "window": {"rows": 30}},
    "wear": {"formula": 'y ~ trend("1h")', "threshold": 100},
    "clash": {"formula": "y ~ time + confidence_level + trend()"},
}
ROWS = make_linear_rows("p", 0.5)
X, Y, Z = (np.array([row[field] for row in ROWS]) for field in "xyz")
BOUNDS = ("conf_low", "conf_high", "pred_low", "pred_high")


@pytest.fixture(scope="module")
def service():
    with InProcessService(MODELS) as service:
        rising_rows = [{"s": "w", "t": 3_600_000 * i, "y": i + i % 3 / 10} for i in range(50)]
        clashing_rows = [
            row | {"time": row["x"], "confidence_level": row["z"]}
            for row in make_linear_rows("c", 2)
        ]
        special_name_rows = [
            row
            for i, name in enumerate(SPECIAL_CHARACTER_NAMES)
            for row in make_linear_rows(name, 1, 5 + i)
        ]
        yield service.commit(
            [*make_b_rows(), *ROWS, *rising_rows, *clashing_rows, *special_name_rows]
        )


def test_snapshot_headers_report_freshness(service):
    response, page = (
        service.client.get(get_series_path("b")),
        service.get_json("/v1/models/m/series"),
    )
    assert_fits_sample_points(response.json())
    assert response.json() in page["series"]
    assert response.headers["streamreg-as-of"] == page["as_of"]
    commit_time = datetime.datetime.fromisoformat(response.headers["streamreg-committed-at"])
    assert commit_time.timestamp() == pytest.approx(
        service.context.replica.commit_time_ns / 1e9, abs=0.002
    )


def test_query_blocked_on_replica_lock_does_not_block_probes(service):
    with ThreadPoolExecutor(1) as pool:
        with service.context.replica.read():
            blocked_request = pool.submit(service.get_json, get_series_path("b"))
            assert not wait([blocked_request], 0.5).done
            assert service.get_json("/healthz")["ok"]
        assert_fits_sample_points(blocked_request.result())


def test_models_list_their_prediction_parameters(service):
    models = {model["name"]: model for model in service.get_json("/v1/models")["models"]}
    required_parameters = {
        name: (model["fields"], model["time_parameter"]) for name, model in models.items()
    }
    assert required_parameters == {
        "m": (["x"], None),
        "two": (["x", "z"], None),
        "wear": ([], "time"),
        "clash": (["time", "confidence_level"], "_time"),
    }
    assert models["clash"]["series"] == 1


def test_request_overrides_confidence_level_and_hypothesis(service):
    parameters = {"null_value": 0.45, "alternative": "greater", "method": "classical", "alpha": 0.2}
    snapshot = service.get_json(get_series_path("p"), confidence_level=0.8, **parameters)
    assert snapshot["confidence_level"] == 0.8
    assert_matches_statsmodels(snapshot, X, Y)
    expected = sm.OLS(Y, sm.add_constant(X)).fit().t_test("x1 = 0.45")
    (test,) = snapshot["tests"]
    assert test.items() >= (parameters | {"term": "x"}).items()
    assert test["statistic"] == pytest.approx(expected.tvalue.item())
    one_sided_p_value = expected.pvalue / 2
    assert test["p_value"] == pytest.approx(
        one_sided_p_value if test["statistic"] > 0 else 1 - one_sided_p_value
    )
    assert (
        service.get_json(get_series_path("p"), term="intercept")["tests"][0]["term"]
        == "(Intercept)"
    )
    assert service.get_json(get_series_path("p"))["confidence_level"] == 0.95


def test_confidence_level_applies_to_crossing_interval(service):
    narrow, wide = (
        service.get_json(get_series_path("w", "wear"), confidence_level=c) for c in (0.5, 0.99)
    )
    assert wide["crossing"]["earliest"] < narrow["crossing"]["earliest"] < wide["crossing"]["time"]


@pytest.mark.parametrize(("x", "extrapolating"), [(20, False), (90, True)])
def test_a_prediction_equals_statsmodels(service, x, extrapolating):
    prediction = service.get_json(
        f"{get_series_path('p', 'two')}/predict", x=x, z=21, confidence_level=0.9
    )
    fit = sm.OLS(Y[-30:], sm.add_constant(np.column_stack([np.log(X), Z])[-30:])).fit()
    expected = fit.get_prediction([1, np.log(x), 21]).summary_frame(alpha=0.1).iloc[0]
    assert [prediction[key] for key in ("estimate", "std_error", *BOUNDS)] == pytest.approx(
        list(expected)
    )
    assert prediction["extrapolating"] is extrapolating
    robust = prediction["robust"]
    assert robust["pred_low"] < robust["conf_low"] < prediction["estimate"] < robust["conf_high"]


def test_a_trend_is_predicted_at_a_time(service):
    prediction = service.get_json(
        f"{get_series_path('w', 'wear')}/predict", time="1970-01-04T02:00:00+02:00"
    )
    hours = np.arange(50)
    assert prediction["estimate"] == pytest.approx(
        np.polyval(np.polyfit(hours, hours + hours % 3 / 10, 1), 72)
    )


def test_field_names_take_precedence_over_reserved_parameters(service):
    now = service.get_json(get_series_path("c", "clash"))["event_time"]
    point = {"time": 20, "confidence_level": 20, "_time": now, "_confidence_level": 0.5}
    prediction = service.get_json(f"{get_series_path('c', 'clash')}/predict", **point)
    assert (prediction["estimate"], prediction["confidence_level"]) == (
        pytest.approx(43, abs=1),
        0.5,
    )


def test_names_with_special_characters_are_routed(service):
    for index, name in enumerate(SPECIAL_CHARACTER_NAMES):
        snapshot = service.get_json(get_series_path(name))
        assert (snapshot["series"], snapshot["fit"]["nobs"]) == (name, 5 + index)
        assert service.get_json(f"{get_series_path(name)}/predict", x=1)["series"] == name
        assert service.get_json(f"{get_series_path(name)}/recent")["snapshot"] == snapshot


@pytest.mark.parametrize(
    ("path", "status_code", "cause"),
    [
        ("waer/series", 404, "did you mean 'wear'"),
        ("m/series/nobody", 404, "no series 'nobody'"),
        ("m/series/w", 404, "no series 'w'"),
        ("m/series/%ff", 404, "no series"),
        ("m/series?limit=1001", 422, "limit: should be less than or equal to 1000"),
        ("m/series?sort=slope", 422, "sort: should be"),
        ("m/series?serch=a", 422, "unknown parameter 'serch'; did you mean 'search'"),
        ("m/series?term=q", 422, "'q' is not a term"),
        ("m/series?term=x&sort=nobs", 422, "goes with sort=coefficient"),
        ("m/series/b?confidence_level=95", 422, "confidence_level: should be less than 1"),
        ("m/series/b?null_value=nan", 422, "null_value: should be a finite number"),
        ("two/series/p?method=sequential", 422, "not valid in a window"),
        ("two/series/p/predict?x=1", 422, "needs z"),
        ("two/series/p/predict?x=-1&z=1", 422, "log(x) is undefined"),
        ("m/series/b/predict?x=inf", 422, "x: 'inf' is not a finite number"),
        ("m/series/b/predict?x=1&X=2", 422, "unknown parameter 'X'"),
        ("m/series/b/predict?x=1&confidence_level=1", 422, "between 0 and 1"),
        ("wear/series/w/predict", 422, "needs time"),
        ("wear/series/w/predict?time=soon", 422, "not an ISO 8601 time"),
    ],
)
def test_a_bad_request_names_its_cause(service, path, status_code, cause):
    response = service.client.get(f"/v1/models/{path}")
    assert (response.status_code, cause in response.json()["detail"]) == (status_code, True), (
        response.text
    )


def test_write_methods_return_405(service):
    for method in ("POST", "PUT", "DELETE", "PATCH"):
        assert service.client.request(method, get_series_path("b")).status_code == 405


def test_queries_return_503_during_restore(start_service):
    service = start_service(is_restored=False)
    for path in (
        get_series_path("b"),
        f"{get_series_path('b')}/predict?x=1",
        "/v1/models/m/series",
        "/v1/alerts",
    ):
        response = service.client.get(path)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    service.start_task()
    assert service.client.get(get_series_path("b")).status_code == 404


def test_prediction_interval_under_drift_is_bounded_by_its_components(start_service):
    rows = [row | {"y": row["y"] + i / 700} for i, row in enumerate(make_linear_rows("a", 1, 1200))]
    prediction = start_service().commit(rows).get_json(f"{get_series_path('a')}/predict", x=20)
    robust = prediction["robust"]
    mean_margin, observation_margin = (
        robust[key] - prediction["estimate"] for key in ("conf_high", "pred_high")
    )
    classical_margin = prediction["pred_high"] - prediction["estimate"]
    assert mean_margin > 5 * (prediction["conf_high"] - prediction["estimate"])
    assert max(mean_margin, classical_margin) < observation_margin < mean_margin + classical_margin
