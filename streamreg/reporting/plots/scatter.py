"""Accumulates the points of a scatter plot in bounded memory."""

import numpy as np
lazy from matplotlib import colormaps, colors
lazy from matplotlib.axes import Axes

from streamreg.core.arrays import Floats

POINT_COLOR = "#1f5f99"
_MAX_INDIVIDUAL_POINTS = 5000
_BIN_COUNTS = np.array([200, 150])


class ScatterAccumulator:
    """Takes two passes over the points: `update_range`, then `update_histogram`.

    Up to _MAX_INDIVIDUAL_POINTS are drawn individually and need no second pass. More are drawn
    as a 2D histogram, in which a single outlier stays visible.
    """

    def __init__(self, point_count: int) -> None:
        self.is_histogram = point_count > _MAX_INDIVIDUAL_POINTS
        self.minimums, self.maximums = np.full(2, np.inf), np.full(2, -np.inf)
        self._points = [np.empty((2, 0))]
        self._histogram = np.zeros(_BIN_COUNTS.prod(), np.int64)

    def update_range(self, points: Floats) -> None:
        """Extend the range to include `points`, of shape (2, point_count)."""
        self.minimums = np.fmin(self.minimums, np.fmin.reduce(points, axis=1, initial=np.inf))
        self.maximums = np.fmax(self.maximums, np.fmax.reduce(points, axis=1, initial=-np.inf))
        if not self.is_histogram:
            self._points.append(points)

    def update_histogram(self, points: Floats) -> None:
        origin, span = self._get_origin_and_span()
        bin_indices = ((points - origin[:, None]) / (span / _BIN_COUNTS)[:, None]).astype(np.int64)
        x, y = np.clip(bin_indices, 0, _BIN_COUNTS[:, None] - 1)
        self._histogram += np.bincount(y * _BIN_COUNTS[0] + x, minlength=len(self._histogram))

    def draw(self, axes: Axes) -> None:
        if not self.is_histogram:
            x, y = np.concatenate(self._points, axis=1)
            marker_size, opacity = (22, 0.85) if len(x) <= 300 else (6, 0.4)
            axes.scatter(
                x, y, s=marker_size, color=POINT_COLOR, alpha=opacity, linewidths=0, zorder=2
            )
            return
        origin, span = self._get_origin_and_span()
        image = axes.imshow(
            np.ma.masked_less(self._histogram.reshape(_BIN_COUNTS[::-1]), 1),
            extent=(origin[0], origin[0] + span[0], origin[1], origin[1] + span[1]),
            origin="lower",
            aspect="auto",
            interpolation="none",
            norm=colors.LogNorm(1, max(10, self._histogram.max())),
            cmap=colors.ListedColormap(colormaps["Blues"](np.linspace(0.4, 1, 64))),
            zorder=2,
        )
        # Add a margin so that the axes frame does not cover the outermost bins.
        axes.use_sticky_edges = False
        axes.autoscale()
        axes.figure.colorbar(image, ax=axes, label="Rows in a cell", format="{x:,.0f}", aspect=30)

    def _get_origin_and_span(self) -> tuple[Floats, Floats]:
        """Return the histogram's lower left corner and its extent along each axis."""
        span = self.maximums - self.minimums
        padding = np.where(span > 0, 0, np.maximum(np.abs(self.minimums), 1) / 20)
        return self.minimums - padding, span + 2 * padding
