"""Nodes without Kubernetes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .commands import Runnel, await_value, failure, free_addresses, serving


@dataclass
class Node:
    """One node, with all its listeners."""

    runnel: Runnel
    grpc: str
    http: str
    kafka: str
    postgres: str
    mqtt: str


@contextmanager
def listening(data: Path, *flags: str) -> Iterator[Node]:
    http, kafka, postgres, mqtt = free_addresses(4)
    ports = "--http", http, "--kafka", kafka, "--postgres", postgres, "--mqtt", mqtt
    with serving(data, *ports, *flags) as (address, _):
        yield Node(Runnel.at(address), address.removeprefix("http://"), f"http://{http}", kafka, postgres, mqtt)


class Nodes:
    """Nodes on loopback, each of which can be killed and started again."""

    def __init__(self, folders: Sequence[Path]) -> None:
        addresses = free_addresses(6 * len(folders))
        self.peers, self.brokers, self.https, self.postgreses, self.mqtts, self.grpcs = (
            addresses[first::6] for first in range(6)
        )
        self.folders = folders
        self.running: dict[int, tuple[str, ExitStack]] = {}
        self.pids: dict[int, int] = {}

    def start(self, ordinal: int) -> None:
        flags = ["--join", ",".join(self.peers), "--peer-listen", self.peers[ordinal], f"--ordinal={ordinal}"]
        stack = ExitStack()
        flags += "--kafka", self.brokers[ordinal], "--http", self.https[ordinal], "--postgres", self.postgreses[ordinal]
        flags += "--mqtt", self.mqtts[ordinal], "--listen", self.grpcs[ordinal]
        address, process = stack.enter_context(serving(self.folders[ordinal], *flags))
        self.pids[ordinal] = process.pid
        self.running[ordinal] = address, stack

    def kill(self, ordinal: int) -> None:
        self.running.pop(ordinal)[1].close()

    def restart(self, ordinal: int) -> None:
        self.kill(ordinal)
        self.start(ordinal)

    def node(self, ordinal: int) -> Node:
        address = self.running[ordinal][0]
        others = f"http://{self.https[ordinal]}", self.brokers[ordinal], self.postgreses[ordinal], self.mqtts[ordinal]
        return Node(Runnel.at(address), address.removeprefix("http://"), *others)

    @property
    def address(self) -> str:
        """That of the node which has run for longest."""
        return next(iter(self.running.values()))[0]


@contextmanager
def started(folders: Sequence[Path]) -> Iterator[Nodes]:
    """A cluster of one node, beside which the others wait for it to be scaled."""
    nodes = Nodes(folders)
    try:
        for ordinal in range(len(folders)):
            nodes.start(ordinal)
        Runnel.at(nodes.address)("cluster", "found")
        yield nodes
    finally:
        for ordinal in list(nodes.running):
            nodes.kill(ordinal)


@contextmanager
def founded(folders: Sequence[Path]) -> Iterator[Runnel]:
    with started(folders) as nodes:
        yield Runnel.at(nodes.address)


@contextmanager
def scaled(folders: Sequence[Path]) -> Iterator[Nodes]:
    """A cluster with a node in each folder."""
    with started(folders) as nodes:
        runnel = Runnel.at(nodes.address)
        runnel("cluster", "scale", str(len(folders)))
        await_value(lambda: failure(runnel, "cluster", "status"), "")
        yield nodes


def declare_stream(runnel: Runnel, table: str, spec: str = "") -> None:
    """`spec` is more of a YAML mapping."""
    head = f"apiVersion: runnel.dev/v1alpha1\nkind: Stream\nmetadata: {{name: {table}}}\n"
    runnel("apply", "--filename=-", stdin=f"{head}spec: {{table: {table}, {spec}}}\n")
