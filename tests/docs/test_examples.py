"""Runs the commands of the README and the tutorial, with only their ports substituted."""

import contextlib
import doctest
import re
import shlex
import subprocess
import sys
import time

from docs.generate import DOCS_DIRECTORY
from streamreg.tools.ports import reserve_port
from tests.cli.runner import run_cli

REPOSITORY_ROOT = DOCS_DIRECTORY.parent
README, TUTORIAL = (
    (REPOSITORY_ROOT / "README.md").read_text(),
    (DOCS_DIRECTORY / "tutorial.md").read_text(),
)
PLANT_YAML = (REPOSITORY_ROOT / "examples" / "plant.yaml").read_text()
BACKGROUND_COMMANDS = ("streamreg broker", "streamreg demo", "streamreg run")


def extract_commands(page):
    """Yield (command, expected output) pairs. "..." in the output matches any text."""
    blocks = re.findall(r"```(sh|console)\n(.*?)```(?:\n```text\n(.*?)```)?", page, re.DOTALL)
    for language, text, live_table in blocks:
        if language == "sh":  # Only the first three columns of a live table are deterministic.
            labels = re.findall(r"^  (\S+ +\S+ +\S+)", live_table, re.MULTILINE)
            yield from ((line, "...".join(["", *labels, ""])) for line in text.splitlines())
        else:
            yield from (part.split("\n", 1) for part in re.split(r"^\$ ", text, flags=re.M)[1:])


def matches_output(expected, actual):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(expected, actual, flags)


def test_readme_commands_print_documented_output(monkeypatch):
    monkeypatch.chdir(REPOSITORY_ROOT)
    tutorial_commands = [command for command, _ in extract_commands(TUTORIAL)]
    for command, expected in extract_commands(README):
        program, *arguments = shlex.split(command, comments=True)
        if program == "make":
            subprocess.run([program, "--dry-run", *arguments], check=True, capture_output=True)
        elif command not in tutorial_commands:
            assert expected.strip(".\n")
            assert matches_output(expected, run_command(command))


def test_tutorial_yaml_matches_example_config():
    (excerpt,) = re.findall(r"```yaml\n(.*?)```", TUTORIAL, re.DOTALL)
    assert excerpt in PLANT_YAML


def test_tutorial_commands_print_documented_output(java, tmp_path, monkeypatch):
    ports = {"9092": str(reserve_port()), "8080": str(reserve_port())}

    def substitute_ports(text):
        text = text.replace("streamreg broker", "streamreg broker --port 9092")
        return re.sub("|".join(ports), lambda match: ports[match[0]], text)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples" / "plant.yaml").write_text(substitute_ports(PLANT_YAML))
    (tmp_path / "examples" / "goodput.csv").symlink_to(REPOSITORY_ROOT / "examples" / "goodput.csv")
    with contextlib.ExitStack() as exit_stack:
        for command, expected in extract_commands(substitute_ports(TUTORIAL)):
            if command.startswith(BACKGROUND_COMMANDS):
                start_background_command(command, exit_stack)
                continue
            # Retry until the service has processed enough input to match the page.
            deadline = time.monotonic() + 150
            while not matches_output(expected, actual := run_command(command)):
                assert time.monotonic() < deadline, f"{command} printed {actual}"
                time.sleep(0.3)


def start_background_command(command, exit_stack):
    arguments = [sys.executable, "-m", *shlex.split(command)]
    process = exit_stack.enter_context(subprocess.Popen(arguments, stdout=subprocess.PIPE))
    exit_stack.callback(process.wait, 30)
    exit_stack.callback(process.terminate)
    if " broker" in command:
        assert process.stdout.readline().startswith(b"Kafka is ready")


def run_command(command):
    program, *arguments = shlex.split(command)
    if program != "streamreg":
        return subprocess.run([program, *arguments], capture_output=True, text=True).stdout
    exit_code, stdout, stderr = run_cli(*arguments)
    return stderr if exit_code else stdout
