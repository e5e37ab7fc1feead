"""Runs a fuzzer in a process whose kernels raise IndexError on an access out of bounds."""

import os
import subprocess
import sys
from pathlib import Path

# Shared by all fuzzers. A kernel's cache key omits the bounds checks, so nothing else may use it.
_CACHE_DIRECTORY = Path(__file__).with_name("__pycache__") / "bounds-checked"


def run_with_bounds_checks(function, *arguments):
    """Call the module-level `function` with `arguments`, which must survive `repr`."""
    script = f"import {function.__module__} as module; module.{function.__name__}(*{arguments!r})"
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(_CACHE_DIRECTORY)}
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, check=True, timeout=200
    )
