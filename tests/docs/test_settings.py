import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from streamreg.config.root import Config

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "alerts.md",
        "configuration.md",
        "forecasts.md",
        "scores.md",
        "series.md",
        "statistics.md",
        "time.md",
    ],
)
def test_documented_config_is_valid(page):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS_DIRECTORY / page).read_text(), re.DOTALL)
    assert examples
    for text in examples:
        assert Config.model_validate(YAML(typ="safe").load(text)).models
