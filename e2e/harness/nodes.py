"""Nodes without Kubernetes, and the disk that they take."""

import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .commands import Runnel, serving


@contextmanager
def founded(folders: Sequence[Path]) -> Iterator[Runnel]:
    """A cluster of one node, beside which the others wait for it to be scaled."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in folders]
        peers = [f"127.0.0.1:{it.getsockname()[1]}" for it in sockets]
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                serving(folder, "--join", ",".join(peers), "--peer-listen", peer, f"--ordinal={ordinal}")
            )
            for ordinal, (folder, peer) in enumerate(zip(folders, peers, strict=True))
        ]
        runnel = Runnel.at(nodes[0][0])
        runnel("cluster", "found")
        yield runnel


def megabytes(folder: Path) -> float:
    """The blocks that the files take, which may come and go meanwhile."""
    blocks = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                blocks += Path(parent, name).stat().st_blocks
    return blocks * 512 / 1e6


@contextmanager
def watched(folders: Sequence[Path]) -> Iterator[list[float]]:
    """The size of the largest folder, every tenth of a second."""
    sizes: list[float] = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            sizes.append(max(map(megabytes, folders)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield sizes
    finally:
        done.set()
        watcher.join()


def declare_stream(runnel: Runnel, table: str, spec: str = "") -> None:
    """`spec` is more of a YAML mapping."""
    head = f"apiVersion: runnel.dev/v1alpha1\nkind: Stream\nmetadata: {{name: {table}}}\n"
    runnel("apply", "--filename=-", stdin=f"{head}spec: {{table: {table}, {spec}}}\n")
