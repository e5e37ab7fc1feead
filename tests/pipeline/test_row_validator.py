"""The documented differences between the policies of the service and the library."""

import pytest

from streamreg import OnlineOLS
from tests.support.harness import ProcessorHarness
from tests.support.samples import encode_message


@pytest.mark.parametrize(
    ("x", "service_reasons", "library_row_count"),
    [
        (1e30, [], 1),
        (9.9e37, ["out_of_range"], 1),
        (1e101, ["out_of_range"], 0),
        (True, ["not_a_number"], 1),
        (-1, ["undefined_term"], 0),
    ],
)
def test_service_and_library_apply_their_own_limits(x, service_reasons, library_row_count):
    formula = "y ~ x + log(x)"
    assert (
        ProcessorHarness(formula).process_messages([encode_message(x=x, y=1)]).reasons
        == service_reasons
    )
    model = OnlineOLS(formula)
    model.learn_one({"x": x}, 1)
    fit = model.results()
    assert (fit.nobs, fit.left_out) == (library_row_count, 1 - library_row_count)


@pytest.mark.parametrize(("ordered", "row_count"), [(False, 2), (True, 1)])
def test_only_an_ordered_model_requires_the_time_field(ordered, row_count):
    model = OnlineOLS("y ~ x", time="t", time_unit="s", ordered=ordered)
    model.learn_many({"t": [1, None], "x": [1, 2]}, [1, 2])
    assert model.results().nobs == row_count
