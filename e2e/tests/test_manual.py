"""Runs the commands on the manual's pages, each page on a node of its own."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness.commands import ROOT, WAIT_SECONDS, await_value


def transcript(page):
    """Each command with its output. A command ends with the first line that leaves no quote or here-document open."""
    for block in re.findall(r"^```console(\n.*?)^```", page, re.MULTILINE | re.DOTALL):
        for step in block.split("\n$ ")[1:]:
            command, *output = step.splitlines()
            while command.count("'") % 2 or ("<<EOF" in command and not command.endswith("\nEOF")):
                command += "\n" + output.pop(0)
            yield command, "\n".join(output)


@pytest.mark.parametrize(
    "name", ["devices", "language", "late-rows", "recipes", "rejected", "resources", "sql", "subscriptions"]
)
def test_a_pages_commands_print_what_it_says(node, tmp_path, name):
    page = (ROOT / f"docs/{name}.md").read_text().replace("127.0.0.1:9092", node.kafka)
    page = page.replace("-p 1883", f"-p {node.mqtt.split(':')[1]}").replace("http://127.0.0.1:7421", node.http)
    for file, manifest in re.findall(r"^```yaml\n# (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        (tmp_path / file).write_text(manifest)
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = f"{Path(os.environ['RUNNEL']).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "RUNNEL_ADDRESS": f"http://{node.grpc}"}

    def printed(command, expected):
        """A page may leave out the notes on standard error, and all that a command prints if it succeeds."""
        options = {"capture_output": True, "text": True, "timeout": WAIT_SECONDS}
        ran = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=environment, check=False, **options)
        if ran.returncode == 0 and expected in ("", ran.stdout.strip()):
            return expected
        return (ran.stdout + ran.stderr).strip()

    steps = list(transcript(page))
    assert steps
    for command, expected in steps:
        # A query may run before the pipelines have caught up.
        if expected and re.search(r"\(scan |\(get |show\(", command):
            await_value(lambda command=command, expected=expected: printed(command, expected), expected)
        else:
            assert printed(command, expected) == expected, command
