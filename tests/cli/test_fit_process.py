"""Checks what `fit` changes in a process of its own: its imports and its exit."""

import json
import subprocess
import sys

import polars as pl
import pytest

SCRIPT = """
import atexit, sys
from streamreg.cli.main import main
status = main()
assert not {"polars", "pandas", "scipy.special._basic"} & sys.modules.keys()
assert ("pyarrow" in sys.modules) == sys.argv[2].endswith(".parquet")
from scipy import linalg, special
atexit.register(print, special.comb(4, 2), linalg.det([[2.0]]), flush=True)
sys.exit(status)
"""


def test_plain_csv_needs_no_polars_and_deferred_scipy_packages_still_load(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("ts,x,y\n2027-01-01,1,2\n2027-01-02,2,NA\n2027-01-03,3,5\n2027-01-04,5,14\n")
    arguments = ["fit", path, "y ~ x", "--time", "ts", "--json"]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True, check=True
    )
    snapshot, handler_output = result.stdout.splitlines()
    assert json.loads(snapshot)["coefficients"][1]["estimate"] == pytest.approx(3)
    assert handler_output == "6.0 2.0"


def test_parquet_of_text_and_numbers_needs_no_polars(tmp_path):
    columns = {"g": ["a", "a", None] * 100, "x": [1, 2, 3] * 100, "y": [2.0, 5.0, 0.0] * 100}
    pl.DataFrame(columns).write_parquet(path := tmp_path / "rows.parquet")
    arguments = ["fit", path, "y ~ x", "--by", "g", "--json"]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True, check=True
    )
    snapshot = json.loads(result.stdout.splitlines()[0])
    assert snapshot["coefficients"][1]["estimate"] == pytest.approx(3)
