import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[2]
# Far longer than anything should take. It only keeps a broken test from hanging.
WAIT_SECONDS = 180

Json = dict[str, Any]


class Failed(Exception):
    """A command failed. The message is its stderr."""


def run(*command: str, stdin: str = "") -> str:
    ran = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=WAIT_SECONDS, check=False)
    if ran.returncode != 0:
        raise Failed(ran.stderr)
    return ran.stdout


@contextmanager
def running(*command: str, stdout: int | IO[str] = subprocess.PIPE) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in sockets]


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout is not None
    line: str = process.stdout.readline()
    assert line, f"{process.args!r} ended before it was ready"
    return line.strip()


def await_value(observe: Callable[[], object], expected: object) -> None:
    began = time.monotonic()
    while (seen := observe()) != expected:
        waited = time.monotonic() - began
        assert waited < WAIT_SECONDS, f"expected {expected!r}, but it stayed {seen!r}"
        # Each look starts a process, which takes time from the nodes that are being waited for.
        time.sleep(min(0.2 + waited / 10, 1))


class Runnel:
    """The client commands, behind a prefix that says where they run and which node they reach."""

    def __init__(self, prefix: Sequence[str]) -> None:
        self.prefix = prefix

    @classmethod
    def at(cls, address: str, *flags: str) -> "Runnel":
        return cls([os.environ["RUNNEL"], "--address", address, *flags])

    def __call__(self, *arguments: str, stdin: str = "") -> list[Json]:
        return [json.loads(line) for line in run(*self.prefix, *arguments, stdin=stdin).splitlines()]


def failure(runnel: Runnel, *arguments: str, stdin: str = "") -> str:
    """What the command fails with, or nothing."""
    try:
        runnel(*arguments, stdin=stdin)
    except Failed as error:
        return str(error)
    return ""


@contextmanager
def serving(data: Path, *flags: str, program: str = "") -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """A node without Kubernetes: its address, and its process."""
    program = program or os.environ["RUNNEL"]
    listen = [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
    with running(program, "serve", "--data", str(data), *listen, *flags) as node:
        yield first_line(node), node
