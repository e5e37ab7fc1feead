import os
import subprocess
import sys

KERNELS = """
from streamreg.core.jit import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def negate(x):
    return -x
"""
SCRIPT = """
import multiprocessing, time
from kernels import double, negate
from streamreg.core import compiler_pool

steps = [lambda: 1 / 0, lambda: double(1), lambda: double(2), lambda: time.sleep(1000)]
assert not compiler_pool.run_if_cached(steps[1:2])
with compiler_pool.start_compiler_pool(steps):
    assert double(3) == 6
    assert compiler_pool.is_pool_running()
assert not multiprocessing.active_children() and not compiler_pool.is_pool_running()
assert compiler_pool.run_if_cached(steps[1:2])
assert not double.stats.cache_misses

with compiler_pool.disable_optimization():
    compiler_pool.compile_in_parallel([lambda: negate(1)])
assert negate(2) == -2 and not negate.stats.cache_misses
assert not negate._cache.find_path(negate.signatures[0], negate.targetctx).exists()
"""


def test_workers_compile_for_the_parent_and_end_with_the_block(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)
