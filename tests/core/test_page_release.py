import numpy as np

from streamreg.core import tables
from streamreg.core.page_release import FreeRowReleaser


def test_only_unused_rows_are_released_and_only_once_half_are():
    column = tables.ensure_capacity(np.zeros((0, 49)), 60_000)
    column[:] = 1
    releaser, draws = FreeRowReleaser(), np.random.default_rng(3).random(len(column))
    for used_fraction in (1, 0.6):
        releaser.release_if_sparse(column, draws < used_fraction)
    assert column.all()
    releaser.release_if_sparse(column, is_used := draws < 0.01)
    assert column[is_used].all()
    assert column.mean() < 0.15  # A released page reads as zeros.
