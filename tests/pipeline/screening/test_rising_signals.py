"""The rule for gross values, on a signal that rises unevenly from a narrow range, as at dawn."""

import pytest

from tests.pipeline.screening.streams import (
    assert_fits_rows,
    build_rows,
    create_harness,
    replay_rows,
)

NIGHT_VALUES = [0, 0.1] * 12


def build_rows_with_values(values):
    return [row | {"x": x} for row, x in zip(build_rows(len(values)), values, strict=True)]


@pytest.mark.parametrize("dawn_values", [[400, 1, 500, 450, 600], [12, 18, 0.9, 60, 100]])
def test_a_value_far_outside_the_range_does_not_refute_a_suspect_one(dawn_values):
    rows = build_rows_with_values(NIGHT_VALUES + dawn_values)
    assert_fits_rows(replay_rows(create_harness("y ~ x"), rows).snapshots["m/all"], rows, "x")


def test_a_glitch_just_before_the_rise_is_rejected():
    rows = build_rows_with_values([*NIGHT_VALUES, 65535, 0.5, 0.9, 0.7, 1.2, 3])
    harness = replay_rows(create_harness("y ~ x"), rows)
    assert [rejection.offset for rejection in harness.rejections] == [len(NIGHT_VALUES)]
