"""Models that commit b1d7a9d saved load completely, continue, and can be saved again."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from streamreg import OnlineOLS
from tests.api.released_models import (
    MODEL_OPTIONS,
    SAVED_ROW_COUNT,
    TOTAL_ROW_COUNT,
    create_model,
    get_figures,
    learn_rows,
)
from tests.support.released_state import omit_inference

FIXTURE_DIRECTORY = Path(__file__).with_name("released")
RELEASED_FIGURES = json.loads((FIXTURE_DIRECTORY / "figures.json").read_text())


def read_fixture(name):
    return (FIXTURE_DIRECTORY / f"{name}.bin").read_bytes()


def approximate_floats(value):
    """Return a JSON document whose floats allow for the processor's last bit of exp and log."""
    if isinstance(value, dict):
        return {key: approximate_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(approximate_floats, value))
    return pytest.approx(value, rel=1e-12, abs=0) if isinstance(value, float) else value


def assert_figures_match(model, expected):
    assert omit_inference(get_figures(model)) == approximate_floats(omit_inference(expected))


@pytest.mark.parametrize("name", MODEL_OPTIONS)
def test_released_bytes_load_and_continue(name):
    model = OnlineOLS.from_bytes(read_fixture(name))
    assert_figures_match(model, RELEASED_FIGURES[name]["saved"])
    learn_rows(model, name, SAVED_ROW_COUNT, TOTAL_ROW_COUNT)
    assert_figures_match(model, RELEASED_FIGURES[name]["continued"])


@pytest.mark.parametrize("name", MODEL_OPTIONS)
def test_released_bytes_are_saved_again_in_the_lowest_format_that_holds_them(name):
    model = OnlineOLS.from_bytes(read_fixture(name))
    content, is_ordered = model.to_bytes(), "durbin_watson" in model.results().snapshot()["fit"]
    assert content.startswith(b"streamreg\x03") if is_ordered else content == read_fixture(name)
    assert_figures_match(OnlineOLS.from_bytes(content), RELEASED_FIGURES[name]["saved"])


@pytest.mark.parametrize("name", MODEL_OPTIONS)
def test_new_model_gives_released_figures(name):
    model = create_model(name)
    learn_rows(model, name, 0, SAVED_ROW_COUNT)
    assert_figures_match(OnlineOLS.from_bytes(model.to_bytes()), RELEASED_FIGURES[name]["saved"])


def test_released_pickle_loads():
    models = pickle.loads((FIXTURE_DIRECTORY / "models.pickle").read_bytes())
    actual = {name: model.to_bytes() for name, model in models.items()}
    assert actual == {
        name: OnlineOLS.from_bytes(read_fixture(name)).to_bytes() for name in MODEL_OPTIONS
    }


def test_released_pickle_loads_before_streamreg_is_imported():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['rows'])"
    content = (FIXTURE_DIRECTORY / "models.pickle").read_bytes()
    output = subprocess.check_output([sys.executable, "-c", script], input=content)
    assert output == b"<OnlineOLS y ~ a + b, 40 rows>\n"


def test_new_pickle_names_only_the_public_module():
    content = pickle.dumps(OnlineOLS("y ~ x"), protocol=0)
    assert b"cstreamreg\nOnlineOLS\n" in content
    assert b"streamreg.api" not in content
