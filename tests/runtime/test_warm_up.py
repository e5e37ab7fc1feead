import subprocess
import sys

_SCRIPT = """
import gc
from numba.core.dispatcher import Dispatcher
from streamreg.connectors.kafka.admin import TopicMetadata
from streamreg.runtime.output_records import serialize_scores
from streamreg.runtime.warm_up import list_compile_steps, warm_up_kernels
from tests.faults import plant
from tests.support.harness import ProcessorHarness, make_config
from tests.support.changelog import save_state

def get_loaded_signatures():
    kernels = (item for item in gc.get_objects() if isinstance(item, Dispatcher))
    return {(kernel.__name__, types) for kernel in kernels for types in kernel.signatures}

config = make_config(models=plant.MODELS, **plant.INPUT)
warm_up_kernels(config)
before = get_loaded_signatures()
harness, sensors = ProcessorHarness(config=config), plant.Sensors(seed=1)
values = [value for _ in range(800) for _, value in sensors.generate_round()]
harness.process_messages(values[:-1000], through_kafka=True)
outputs = harness.processor.process_batch(harness.decode_messages(values[-1000:]))
assert list(serialize_scores(TopicMetadata("", "", partition_count=3), outputs.scores))
assert harness.snapshots and harness.finish_input().alerts
save_state(harness).restore(harness)
print(*sorted(name for name, _ in get_loaded_signatures() - before), end="")
for step in list_compile_steps(config):  # A compiler pool ignores their errors.
    step()
"""


def test_warm_up_loads_every_kernel_that_processing_uses():
    result = subprocess.run([sys.executable, "-c", _SCRIPT], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
