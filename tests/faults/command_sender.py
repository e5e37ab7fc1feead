"""Gives commands, one after another, for as long as a fault run lasts."""

import itertools
import threading

from tests.faults import plant

SINCE_ROUND = 40  # Rounds count from 0, and the first is one step after the start.
_SINCE_SECONDS = plant.START_SECONDS + (SINCE_ROUND + 1) * plant.STEP_SECONDS
SINCE_SERIES, RESET_SERIES, DELETED_SERIES = map(str, (0, *plant.RESTARTED_SERIES))
_COMMANDS = (
    ["reset", "--model", "tumbling", "--relearn"],
    ["reset", "--model", "repaired", "--series", RESET_SERIES],
    ["reset", "--model", "repaired", "--series", SINCE_SERIES, "--since", str(_SINCE_SECONDS)],
    ["delete", "--model", "repaired", "--series", DELETED_SERIES],
)
_PAUSE_SECONDS = 2
_TIMEOUT_SECONDS = 600  # Faults can come faster than the instances recover.


class CommandSender(threading.Thread):
    """A command that an outage makes fail is given again, as a user would."""

    def __init__(self, deployment, sensors):
        super().__init__(daemon=True)
        self._deployment, self._sensors, self._stop_event = deployment, sensors, threading.Event()
        self.command_count, self.failures = 0, []
        # By series, the rounds at which its last reset or deletion started and ended.
        self.round_bounds = {}

    def run(self):
        for arguments in itertools.cycle(_COMMANDS):
            if self.command_count >= len(_COMMANDS) and self._stop_event.wait(_PAUSE_SECONDS):
                return
            while not self._give_command(arguments):
                pass
            self.command_count += 1

    def stop(self):
        """Wait until each kind of command has been given at least once."""
        self._stop_event.set()
        self.join()
        assert self.command_count >= len(_COMMANDS), self.failures

    def _give_command(self, arguments):
        first_round = self._sensors.acknowledged_round_count
        result = self._deployment.run_command(*arguments, "--yes", timeout_seconds=_TIMEOUT_SECONDS)
        if result.returncode:
            self.failures.append(result.stderr)
            assert (result.returncode, "Traceback" in result.stderr) == (1, False), result.stderr
        elif arguments[-1] in (RESET_SERIES, DELETED_SERIES):
            self.round_bounds[arguments[-1]] = first_round, self._sensors.round_count
        return result.returncode == 0
