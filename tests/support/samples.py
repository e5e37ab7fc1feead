"""A five-point data set whose fit can be verified manually, and JSON message helpers."""

import json

import pytest

SAMPLE_POINTS = [(1, 2), (2, 4), (3, 5), (4, 4), (5, 5)]


def encode_message(**fields):
    return json.dumps(fields).encode()


def encode_sample_messages(**fields):
    return [encode_message(x=x, y=y, **fields) for x, y in SAMPLE_POINTS]


def assert_fits_sample_points(snapshot):
    """Duplicated rows would not change the slope, so this also checks nobs and the errors."""
    intercept, slope = snapshot["coefficients"]
    assert snapshot["status"] == "ok"
    assert snapshot["fit"]["nobs"] == 5
    assert (intercept["estimate"], slope["estimate"]) == pytest.approx((2.2, 0.6))
    assert (snapshot["fit"]["sse"], snapshot["fit"]["r_squared"]) == pytest.approx((2.4, 0.6))
    assert slope["std_error"] == pytest.approx(0.282843, abs=1e-6)
    assert slope["p_value"] == pytest.approx(0.124027, abs=1e-6)


def parse_strict_json(content):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(content, parse_constant=reject_constant)
