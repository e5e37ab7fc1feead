"""Divides the tests between two kinds of xdist worker.

Brokers, services and browsers poll on timers, so a test of them takes more CPU time the longer it
is kept waiting for a core. Those tests are at the head of the queue, from which the foreground
workers take files. The background workers take CPU-bound files from the tail, at a lower priority.
"""

import os

from xdist.scheduler import LoadFileScheduling

_BACKGROUND_NICENESS = 5
_POLLING_FIXTURES = {"java", "browser"}
# Its files share a broker of their own, which each worker that ran one would have to start.
_SECURITY_DIRECTORY = "tests/security/"


class _TwoEndedScheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return _SECURITY_DIRECTORY if _is_security(nodeid) else super()._split_scope(nodeid)

    def _assign_work_unit(self, node):
        if _is_background_worker(node.gateway.id):
            self.workqueue.move_to_end(next(reversed(self.workqueue)), last=False)
        super()._assign_work_unit(node)


def _is_security(nodeid):
    return nodeid.startswith(_SECURITY_DIRECTORY)


def _is_background_worker(worker_id):
    return int(worker_id.removeprefix("gw")) % 2 == 1


def pytest_xdist_make_scheduler(config, log):
    return _TwoEndedScheduling(config, log)


def pytest_collection_modifyitems(items):
    polling_paths = {item.path for item in items if _POLLING_FIXTURES & set(item.fixturenames)}
    # The security tests are the longest unit of work, so they start first.
    items.sort(key=lambda item: (item.path not in polling_paths, not _is_security(item.nodeid)))


def pytest_collection_finish(session):
    worker_input = getattr(session.config, "workerinput", None)
    if worker_input and _is_background_worker(worker_input["workerid"]):
        os.nice(_BACKGROUND_NICENESS)
