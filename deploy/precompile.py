"""Compiles the service's kernels into the image. Any others are compiled at startup."""

from collections.abc import Iterator

from streamreg.config.root import Config
from streamreg.query.warm_up import warm_up_queries
from streamreg.runtime.warm_up import warm_up_kernels

_WINDOWS = [
    None,
    {"half_life": "1h"},
    {"sliding": "1h", "step": "1m"},
    {"tumbling": "1h"},
    {"rows": 100},
]
_MODEL_WITH_ALERTS = {
    "formula": "y ~ trend()",
    "threshold": 1,
    "out_of_sample": True,
    "baseline": "1h",
    "scores": True,
    "alerts": {
        "bias": {"when": "bias", "above": 1, "baseline": "1h", "over": "1m"},
        "change": {"when": "change"},
        "crossing": {"when": "crossing", "within": "1h"},
        "residual": {"when": "residual", "above_sigma": 4},
        "silence": {"when": "silence", "for": "1h"},
    },
}
_INPUT_SETTINGS = [
    {},
    {"series": "s", "time": "t", "time_unit": "s"},
    {"series": ["s", "$key"], "pair_within": "1s"},
    {"format": "influx"},
    {"format": "protobuf", "schema_registry": {"url": "http://localhost"}},  # sends no request
]


def generate_configs() -> Iterator[Config]:
    models = {
        f"{formula} {window}": {"formula": formula, "window": window}
        for formula in ("y ~ x", "y ~ x + z", "y ~ x * z")
        for window in _WINDOWS
    }
    for input_settings in _INPUT_SETTINGS:
        yield Config.model_validate(
            {"input": input_settings, "models": models | {"alerts": _MODEL_WITH_ALERTS}}
        )


if __name__ == "__main__":
    for config in generate_configs():
        warm_up_kernels(config)
        warm_up_queries(config)
