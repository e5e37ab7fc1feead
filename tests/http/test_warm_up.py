import subprocess
import sys
from pathlib import Path

# Runs in a subprocess, where no other test has loaded a kernel.
SCRIPT = """
import gc

from streamreg.core.jit import Kernel
from streamreg.runtime.warm_up import warm_up_kernels
from streamreg.query.warm_up import warm_up_queries
from tests.http.service import InProcessService, get_series_path, make_linear_rows

def list_loaded_kernels():
    kernels = (item for item in gc.get_objects() if type(item) is Kernel)
    return {f"{kernel.__name__}{types}" for kernel in kernels for types in kernel.signatures}

models = {"m": {"formula": "y ~ x"}, "decay": {"formula": "y ~ x", "window": {"half_life": "1h"}}}
with InProcessService(models) as service:
    warm_up_kernels(service.config)
    warm_up_queries(service.config)
    initial_kernels = list_loaded_kernels()
    service.commit([*make_linear_rows("a", 1), *make_linear_rows("new", 1, 1)])
    for model in models:
        service.list_series_names(model, sort="nobs", status="ok", search="a")
        for series in ("a", "new"):
            service.get_json(get_series_path(series, model), confidence_level=0.5)
            service.get_json(f"{get_series_path(series, model)}/predict", x=1)
            service.get_json(f"{get_series_path(series, model)}/recent")
    final_kernels = list_loaded_kernels()
    assert initial_kernels and final_kernels == initial_kernels, final_kernels - initial_kernels
"""


def test_no_query_loads_a_kernel():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, cwd=Path(__file__).parents[2])
