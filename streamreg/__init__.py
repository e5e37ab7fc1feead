"""Exact linear regression on sensor streams.

>>> from streamreg import OnlineOLS
>>> model = OnlineOLS("y ~ x")
>>> model.learn_many({"x": [1, 2, 3, 4, 5]}, [2, 4, 5, 4, 5])
>>> model.results().params
{'(Intercept)': 2.2, 'x': 0.6}
"""

import sys

# Lazy, so that commands and worker processes do not import numba at startup.
lazy from streamreg.api.online import OnlineOLS
lazy from streamreg.api.results import Results
lazy from streamreg.core.errors import StreamregError, UsageError
lazy from streamreg.reporting.comparison import compare
lazy from streamreg.reporting.result_types import ExtrapolationWarning, Prediction, TTest

__all__ = [
    "ExtrapolationWarning",
    "OnlineOLS",
    "Prediction",
    "Results",
    "StreamregError",
    "TTest",
    "UsageError",
    "compare",
]

# Released pickles refer to `streamreg.model.library.online.OnlineOLS`, so that path is stored
# data. Unpickling imports each package on it; all resolve to this module.
sys.modules["streamreg.model"] = sys.modules[__name__]
sys.modules["streamreg.model.library"] = sys.modules[__name__]
sys.modules["streamreg.model.library.online"] = sys.modules[__name__]
