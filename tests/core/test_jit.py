import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numba import types

from streamreg.core.jit import kernel
from streamreg.core.kernel_cache import KernelCache

HELPER = """
from streamreg.core.jit import helper

@helper
def factor():
    return {factor}
"""
KERNEL = """
from sample.helpers import factor
from streamreg.core.jit import kernel

@kernel
def scale(x):
    return x * factor()
"""
SIGNATURE = (types.int64,)


@kernel
def add_one(value):
    return value + 1


def test_cached_kernel_is_recompiled_when_imported_helper_changes(tmp_path):
    package = tmp_path / "sample"
    package.mkdir()
    (package / "kernels.py").write_text(KERNEL)
    script = "from sample.kernels import scale; print(scale(1), len(scale.stats.cache_hits))"

    def run_script(factor):
        (package / "helpers.py").write_text(HELPER.format(factor=factor))
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert [run_script(2), run_script(2), run_script(3)] == [["2", "0"], ["2", "1"], ["3", "0"]]


def test_compilation_is_logged_only_on_cache_miss(tmp_path):
    script = (
        "import logging; logging.basicConfig(level='INFO');"
        "from streamreg.core.double_double_arrays import is_arithmetic_exact; is_arithmetic_exact()"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    logs = [
        subprocess.check_output(command, env=environment, stderr=subprocess.STDOUT) for _ in "12"
    ]
    assert [log.count(b"compiling") for log in logs] == [1, 0]


def make_cache(directory):
    cache = KernelCache(add_one.py_func)
    cache.cache_path = directory
    return cache


@pytest.fixture(scope="module")
def compiled():
    """A compilation's result, which a kernel loaded from the cache cannot give."""
    dispatcher = kernel(add_one.py_func)
    dispatcher._cache.cache_path = None  # as if no directory were writable
    assert dispatcher(1) == 2
    return dispatcher.overloads[SIGNATURE]


def test_concurrent_saves_do_not_overwrite_each_other(tmp_path, compiled):
    signatures = [(types.UniTuple(types.int64, count),) for count in range(30)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: make_cache(tmp_path).save_overload(each, compiled), signatures))
    paths = [make_cache(tmp_path).find_path(each, add_one.targetctx) for each in signatures]
    assert [pickle.loads(path.read_bytes())[0] for path in paths] == signatures


@pytest.mark.parametrize("truncated_size", [0, 20])
def test_truncated_cache_file_is_a_cache_miss(tmp_path, compiled, truncated_size):
    make_cache(tmp_path).save_overload(SIGNATURE, compiled)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:truncated_size])
    assert make_cache(tmp_path).load_overload(SIGNATURE, add_one.targetctx) is None


def test_unwritable_cache_only_logs_a_warning(tmp_path, compiled, caplog):
    (tmp_path / "file").touch()
    make_cache(tmp_path / "file" / "cache").save_overload(SIGNATURE, compiled)
    assert "cannot keep compiled code" in caplog.text
