"""State in format 1, as commit b1d7a9d wrote it, with the outputs that it gave from there on.

Each case has a model with two predictors for every window kind. Each model has every alert kind, a
threshold and out-of-sample errors. The file is never regenerated.
"""

import gzip
from pathlib import Path

import msgspec
import pytest

_PATH = Path(__file__).with_name("released-state-v1.msgpack.gz")
RELEASED_CASES = msgspec.msgpack.decode(gzip.decompress(_PATH.read_bytes()))


def omit_inference(value):
    """Return outputs without the figures that come from segments, which start at an upgrade."""
    if isinstance(value, list):
        return list(map(omit_inference, value))
    if not isinstance(value, dict):
        return value
    omitted = {"robust", "sequential", "crossing"}
    if value.get("method") in omitted:
        omitted |= {"statistic", "p_value", "reject", "reason"}
    return {key: omit_inference(item) for key, item in value.items() if key not in omitted}


def assert_carried_over(actual, expected):
    assert omit_inference(actual) == approximate_floats(omit_inference(expected))


def approximate_floats(value):
    """Return `value` with each float made approximate, since libm differs between machines."""
    if isinstance(value, dict):
        return {key: approximate_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(approximate_floats, value))
    return pytest.approx(value, rel=1e-9, abs=1e-300) if isinstance(value, float) else value
