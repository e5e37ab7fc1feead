import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("streamreg.cli.main", {"numpy", "numba", "pydantic", "rich"}),
        ("streamreg.runtime.daemon", {"polars", "matplotlib", "fastapi", "fastavro"}),
        ("streamreg.batch.fit.run", {"polars", "pyarrow", "matplotlib", "rich"}),
        ("streamreg.batch.replay", {"polars", "matplotlib", "fastavro"}),
        ("streamreg.api.online", {"polars", "matplotlib"}),
    ],
)
def test_slow_libraries_wait_until_they_are_used(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert module in loaded
    assert not loaded & unwanted
