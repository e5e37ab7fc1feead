"""The robust test's power under a half-life of 100 rows."""

import numpy as np
from scipy import signal

from streamreg import OnlineOLS

_ROW_COUNT = 1000
# The predictor, the noise's autocorrelation, and the slope.
_CASES = (("time", 0, 0.001), ("time", 0.9, 0.005), ("covariate", 0, 0.2), ("covariate", 0.9, 0.6))


def study_half_life_power(run_count: int) -> None:
    rng, seconds = np.random.default_rng(100), np.arange(float(_ROW_COUNT))
    print("\n% of series in which the robust test finds a slope, under a half-life of 100 rows.")
    for predictor, rho, slope in _CASES:
        rejection_count = 0
        for _ in range(2 * run_count):
            covariate, noise = (
                signal.lfilter([np.sqrt(1 - r * r)], [1, -r], rng.normal(size=_ROW_COUNT))
                for r in (0.9, rho)
            )
            x = seconds if predictor == "time" else covariate
            model = OnlineOLS("y ~ x", time="t", time_unit="s", window={"half_life": "100s"})
            model.learn_many({"t": 1.8e9 + seconds, "x": x, "y": slope * x + noise})
            rejection_count += model.results().test("x", method="robust").reject is True
        print(f"{predictor}, slope {slope}, AR {rho}: {50 * rejection_count / run_count:.1f}")


if __name__ == "__main__":
    study_half_life_power(500)
