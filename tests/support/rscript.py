"""Runs R, the reference for summaries and formulas."""

import shutil
import subprocess

import pytest


def run_r(script):
    """Return the standard output of `script`. Skip the test if R is not installed."""
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    options = "options(useFancyQuotes = FALSE)\n"
    process = subprocess.run(
        ["Rscript", "-"], input=f"{options}{script}\n", text=True, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
