import pytest
from pydantic import ValidationError

from tests.support.harness import make_config

ALERTS = {"changed": {"when": "change"}, "due": {"when": "crossing", "within": "1d"}}


@pytest.mark.parametrize(
    ("restart", "message"),
    [
        ({}, "set at least one of field, step_below, step_above and alert"),
        ({"step_below": 20}, "step_below must be negative, got 20"),
        ({"step_above": 0}, "step_above must be positive, got 0"),
        ({"alert": "chnged"}, "unknown alert 'chnged'.*changed"),
        ({"alert": "due"}, "'due' is a crossing rule, which would restart the series indefinitely"),
        ({"field": "wear"}, "'wear' is the response, so nearly every row"),
        ({"field": "t"}, "'t' is input.time, so nearly every row"),
        ({"field": "s"}, "'s' is in input.series, so it never changes"),
        ({"field": "$version"}, "unknown source '.version'"),
    ],
)
def test_an_unusable_restart_is_refused(restart, message):
    model = {"restart": restart, "alerts": ALERTS, "threshold": 8}
    with pytest.raises(ValidationError, match=message):
        make_config("log(y) ~ trend()", model=model, series="s", time="t", fields={"y": "wear"})
