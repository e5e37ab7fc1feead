"""`pressure ~ temp` for each sensor, in Quix Streams with River's running statistics.

Offsets and snapshots are committed in transactions. The statistics stay in memory, which is
Quix's fastest way and would not survive a restart.
"""

import math
import sys
import time
from collections import defaultdict

import orjson
from quixstreams import Application
from river import stats


class Regression:
    def __init__(self) -> None:
        self.x, self.y, self.xy = stats.Var(), stats.Var(), stats.Cov()
        self.next_snapshot_time = 0.0

    def build_snapshot(self, series: str) -> dict:
        n, mean_x = self.x.n, self.x.mean.get()
        sxx, syy, sxy = (moment.get() * (n - 1) for moment in (self.x, self.y, self.xy))
        slope = sxy / sxx
        sse = max(syy - slope * sxy, 0.0)
        mse = sse / (n - 2)
        intercept = {
            "term": "(Intercept)",
            "estimate": self.y.mean.get() - slope * mean_x,
            "std_error": math.sqrt(mse * (1 / n + mean_x**2 / sxx)),
        }
        temp = {"term": "temp", "estimate": slope, "std_error": math.sqrt(mse / sxx)}
        fit = {"nobs": int(n), "mse": mse, "r_squared": 1 - sse / syy}
        return {"series": series, "coefficients": [intercept, temp], "fit": fit}


def main(
    address: str, group_id: str, input_topic: str, output_topic: str, state_directory: str
) -> None:
    app = Application(
        address,
        consumer_group=group_id,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=1.0,
        # With the default of a second, fetching pauses whenever librdkafka's queue has filled.
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        state_dir=state_directory,
        loglevel="WARNING",
    )
    regressions: dict[str, Regression] = defaultdict(Regression)
    snapshots, rejected = (
        app.topic(output_topic),
        app.topic(f"{group_id}-rejected", value_serializer="bytes"),
    )

    def process_message(body: bytes) -> dict | bytes | None:
        """Return a snapshot if one is due, or `body` itself if it is malformed."""
        try:
            reading = orjson.loads(body)
            series, x, y = reading["sensor"], float(reading["temp"]), float(reading["pressure"])
        except KeyError, TypeError, ValueError:
            return body
        regression = regressions[series]
        regression.x.update(x)
        regression.y.update(y)
        regression.xy.update(x, y)
        now = time.monotonic()
        if now < regression.next_snapshot_time or regression.x.n < 3:
            return None
        regression.next_snapshot_time = now + 1
        return regression.build_snapshot(series)

    readings = app.dataframe(app.topic(input_topic, value_deserializer="bytes"))
    results = readings.apply(process_message).filter(bool)
    results.filter(lambda result: isinstance(result, bytes)).to_topic(rejected)
    results.filter(lambda result: isinstance(result, dict)).to_topic(
        snapshots, key=lambda snapshot: f"pressure/{snapshot['series']}"
    )
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
