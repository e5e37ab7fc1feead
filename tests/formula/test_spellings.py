"""Text that reads as a number, such as the versions "1.1" and "1.10", in levels and conditions."""

import json

import numpy as np
import pytest
from pydantic import ValidationError

from streamreg import OnlineOLS
from streamreg.http.prediction_parameters import parse_prediction_request
from tests.cli.runner import run_cli
from tests.support.harness import make_config
from tests.support.model_rows import assert_fits_match, make_frame, process_frame

VERSIONS = ["1.1", "1.10", "01.1"]
FORMULA, LEVELS = "y ~ x + factor(version)", {"version": VERSIONS}
ORACLE = "y ~ x + C(version, Treatment('1.1'))"


@pytest.fixture
def frame():
    frame = make_frame(1, 60, "a")
    return frame.assign(
        version=frame["mode"].map(dict(zip(sorted(set(frame["mode"])), VERSIONS, strict=True)))
    )


def test_each_spelling_is_a_level_of_a_stream(frame):
    assert_fits_match(process_frame(frame, FORMULA, {"levels": LEVELS}), frame, ORACLE)


def test_an_undeclared_spelling_is_rejected(frame):
    harness = process_frame(frame, FORMULA, {"levels": {"version": ["1.1", "01.1"]}})
    assert harness.reasons == ["undeclared_level"] * (frame.version == "1.10").sum()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("template", ['version == "{}"', 'version %in% c("{}", "beta")'])
def test_a_condition_selects_one_spelling(frame, template, version):
    harness = process_frame(frame, "y ~ x", {"where": template.format(version)})
    assert_fits_match(harness, frame[frame.version == version], "y ~ x")


def test_a_numeric_level_has_every_spelling(frame):
    frame.loc[::4, "version"] = "2.0"
    harness = process_frame(frame, FORMULA, {"levels": {"version": [1.1, 2]}})
    assert_fits_match(harness, frame, "y ~ x + I(version == '2.0')")


def test_a_number_equals_the_only_text_level_with_its_value(frame):
    frame["version"] = np.where(frame.version == "1.1", 1.0, 2.0)
    harness = process_frame(frame, FORMULA, {"levels": {"version": ["1.0", "2.0"]}})
    assert_fits_match(harness, frame, "y ~ x + C(version)")


def test_the_library_learns_and_predicts_each_spelling(frame):
    model = OnlineOLS("y ~ version", levels=LEVELS, where='version != "01.1"')
    model.learn_many(frame[:30])
    for row in frame[30:].to_dict("records"):
        model.learn_one(row)
    for version in VERSIONS[:2]:
        expected = frame.y[frame.version == version].mean()
        assert model.predict_one({"version": version}) == pytest.approx(expected)
    assert model.results().filtered == (frame.version == "01.1").sum()


def test_fit_selects_one_spelling(frame, tmp_path):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    result = run_cli("fit", path, "y ~ x", "--where", 'version == "1.10"', "--json")
    assert json.loads(result.out)["fit"]["nobs"] == (frame.version == "1.10").sum()


def test_an_http_prediction_takes_each_spelling():
    model = make_config("y ~ version", model={"levels": LEVELS}).models["m"]
    request = parse_prediction_request(model, {"version": "1.10"}, None)
    assert request.values[:2, 0, 0].tolist() == [1, 0]


def test_a_field_that_is_also_a_number_is_refused():
    models = {"m": {"formula": FORMULA, "levels": LEVELS}, "n": {"formula": "y ~ version"}}
    with pytest.raises(ValidationError, match="version is used both as a number and as the text"):
        make_config(models=models)
