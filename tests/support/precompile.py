"""Compiles the slowest kernels that tests need and deploy/precompile.py omits.

CI runs it on a core that would otherwise be idle. A test compiles any other kernel itself.
"""

from streamreg import OnlineOLS
from streamreg.config.root import Config
from streamreg.runtime.warm_up import warm_up_kernels

_CHANGE_ALERT = {"alerts": {"change": {"when": "change"}}}
_SCORED_SLIDING_WINDOW = {"window": {"sliding": "1h"}, "out_of_sample": True}
_MODELS = [
    {"formula": "y ~ 1"},
    {"formula": "y ~ a"} | _SCORED_SLIDING_WINDOW,
    {"formula": "y ~ a + b"} | _SCORED_SLIDING_WINDOW,
    {"formula": "y ~ 1"} | _CHANGE_ALERT,
    {"formula": "y ~ a + b"} | _CHANGE_ALERT,
    {"formula": "y ~ a", "outliers": {"sigma": 4}, "baseline": "1h"},
    {"formula": "y ~ a", "scores": True, "window": {"rows": 9}},
    {"formula": "y ~ a + b", "scores": True},
    {"formula": "y ~ a + b", "scores": True, "window": {"half_life": "1h"}},
]

if __name__ == "__main__":
    OnlineOLS("y ~ x").predict_one({"x": 1})
    for model in _MODELS:
        warm_up_kernels(Config.model_validate({"input": {"series": "s"}, "models": {"m": model}}))
