"""The complete time: the latest wall time by which all that the input had has been processed."""

from streamreg.pipeline.watermarks import get_wall_time
from streamreg.runtime.end_offsets import compute_lag
from streamreg.runtime.offset_tracker import Offsets


class CompleteTimeTracker:
    """Follows one sample of the end offsets at a time, so it advances under steady lag too."""

    def __init__(self) -> None:
        self._complete_time_ns = 0
        self._sample: tuple[Offsets, int] | None = None

    def advance_time(self, end_offsets: Offsets, processed_offsets: Offsets) -> int:
        """Return the complete time, or 0 if there is none yet. `end_offsets` must be fresh."""
        current = end_offsets, get_wall_time()
        for sample in filter(None, (self._sample, current)):
            if not any(compute_lag(sample[0], processed_offsets).values()):
                self._complete_time_ns, self._sample = sample[1], None
        self._sample = self._sample or current
        return self._complete_time_ns
