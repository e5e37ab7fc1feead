"""Loads or compiles the kernels that only queries use, so that no request waits for one."""

import numpy as np

from streamreg.config.root import Config
from streamreg.core.compiler_pool import is_pool_running
from streamreg.query import point_buffers
from streamreg.reporting.results import RegressionResults
from streamreg.stats.ordered_moments import allocate_ordered_moments, read_window_moments
from streamreg.stats.row_batch import RowBatch
from streamreg.stats.segment_prefixes import SegmentedWindow
from streamreg.windows.base import NO_INDICES, WindowAggregate


def warm_up_queries(config: Config) -> None:
    if is_pool_running():  # It compiles them, and each is loaded at its first use.
        return
    warm_up_point_buffers()
    for model in config.models.values():
        variable_count = len(model.formula.variables)
        indices = np.zeros(1, np.int64)
        windows = read_window_moments(allocate_ordered_moments(1, variable_count), indices)
        SegmentedWindow(windows).merge_ranges(NO_INDICES)
        aggregate = WindowAggregate(indices, windows)
        results = RegressionResults.from_window(aggregate, "cumulative", model.formula.intercept)
        results.predict(np.ones((variable_count, 1, 2)), model.confidence_level)


def warm_up_point_buffers() -> None:
    buffers = point_buffers.allocate_buffers(0, 1)
    no_rows = RowBatch(NO_INDICES, NO_INDICES, NO_INDICES, np.zeros((1, 0, 2)))
    point_buffers.append_rows(buffers, NO_INDICES, no_rows)
    point_buffers.append_buffers(buffers, buffers)
