import gc
from pathlib import Path

import pytest
from hypothesis import settings

from streamreg.core.errors import StreamregError
from streamreg.tools.java import find_java
from streamreg.tools.local_broker import LocalBroker
from tests.support.deployment import Deployment
from tests.support.fork_server import ForkServerPool
from tests.support.jvm import prepare_jvm_options

# No deadline, since the first example may have to compile.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

SHARED_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="fail if any test is skipped")
    parser.addoption("--fault-minutes", type=float, default=0, help="how long the fault run lasts")
    parser.addoption("--fault-seed", type=int, default=1)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--fail-on-skip") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_runtest_setup():
    """Exempt the objects of earlier tests from collection, which each restore would repeat."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Attach the instances' logs to a failed test's report, so that rare faults can be traced."""
    report = yield
    if report.failed and (directory := item.funcargs.get("tmp_path")):
        for log_path in sorted(directory.glob("*.log")):
            report.sections.append((log_path.name, log_path.read_text()[-3000:]))
    return report


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def java():
    """The path of `java`. From here on, every JVM that a test starts gets the test options."""
    try:
        java_path = find_java()
    except StreamregError as error:
        pytest.skip(str(error))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JDK_JAVA_OPTIONS", prepare_jvm_options())
        yield java_path


@pytest.fixture(scope="session")
def broker(java):
    """A broker shared by all tests. A test that stops it must restart it."""
    short_intervals = {
        "log.cleaner.backoff.ms": "100",
        # The default of five minutes would make retention bugs fail only intermittently.
        "log.initial.task.delay.ms": "0",
        "log.retention.check.interval.ms": "500",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": "200",
        "log.segment.delete.delay.ms": "5000",
        "group.min.session.timeout.ms": "1000",
    }
    with LocalBroker(settings=short_intervals) as local_broker:
        yield local_broker


@pytest.fixture(scope="session")
def fork_servers():
    with ForkServerPool() as pool:
        yield pool


@pytest.fixture
def deployment(broker, fork_servers, tmp_path):
    broker.start()
    with Deployment(broker.address, tmp_path, fork_servers=fork_servers) as new_deployment:
        yield new_deployment
    broker.start()
    new_deployment.delete_topics()
