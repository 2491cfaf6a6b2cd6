"""A node in a cgroup of 512 MiB, under clients that stall or ask for too much. It needs root."""

import os
import socket
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.commands import Runnel, first_line, free_addresses, running
from harness.usage import peak_megabytes

from .load import Figures, Settings

LIMIT_BYTES = 512 << 20
SECONDS = 15
SMALL_WRITE = b"text\n" + (b"x" * 99 + b"\n") * 300


@contextmanager
def memory_cgroup() -> Iterator[Path]:
    root = Path("/sys/fs/cgroup")
    is_v1 = (root / "memory/memory.limit_in_bytes").exists()
    group = (root / "memory" if is_v1 else root) / f"runnel-overload-{os.getpid()}"
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(LIMIT_BYTES))
        yield group
    finally:
        group.rmdir()


def begin(stack: ExitStack, http: str, path: str, length: int) -> socket.socket:
    host, port = http.split(":")
    client = stack.enter_context(socket.create_connection((host, int(port))))
    client.sendall(
        f"POST {path} HTTP/1.1\r\nhost: node\r\ncontent-type: text/csv\r\ncontent-length: {length}\r\n\r\n".encode()
    )
    return client


def unread(count: int, query: str) -> Callable[[ExitStack, str], None]:
    def load(stack: ExitStack, http: str) -> None:
        for _ in range(count):
            begin(stack, http, "/v1/sql", len(query)).sendall(query.encode())

    return load


def slow_uploads(stack: ExitStack, http: str) -> None:
    def trickle(client: socket.socket) -> None:
        with suppress(OSError):
            for _ in range(10 * SECONDS):
                client.sendall(b"12345\n" * 1_000)
                time.sleep(0.1)

    pool = stack.enter_context(ThreadPoolExecutor(5))
    for _ in range(5):
        pool.submit(trickle, begin(stack, http, "/v1/write/default/slow", 7_000_000))


LOADS = {
    "7 stalled scans of 1,990 columns": unread(7, "(scan all from wide)"),
    "300 stalled scans of a narrow stream": unread(300, "(scan all from bench.rows)"),
    "32 sorts": unread(32, "(scan all from bench.rows) -> (limit 350000) -> (sort by device)"),
    "five 7 MB uploads at 60 kB/s": slow_uploads,
}


def longest_small_write(http: str) -> float:
    request = urllib.request.Request(f"http://{http}/v1/write/default/small", SMALL_WRITE, {"content-type": "text/csv"})
    longest, end = 0.0, time.monotonic() + SECONDS
    while (began := time.monotonic()) < end:
        urllib.request.urlopen(request).close()
        longest = max(longest, time.monotonic() - began)
        time.sleep(0.02)
    return longest


def measure(settings: Settings) -> Figures:
    figures = {}
    for name, load in LOADS.items():
        [http] = free_addresses(1)
        with settings.scratch() as folder, memory_cgroup() as group, ExitStack() as stack:
            confined = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(group), os.environ["RUNNEL"]]
            node = stack.enter_context(
                running(*confined, "serve", f"--data={folder}", "--listen=127.0.0.1:0", f"--http={http}")
            )
            runnel = Runnel.at(first_line(node))
            runnel("bench", "--rows=2000000")
            runnel(
                "write", "wide", stdin=",".join(f"c{n}" for n in range(1_990)) + "\n" + ",".join(["1"] * 1_990) + "\n"
            )
            runnel("write", "wide", stdin="c0\n" + "1\n" * 200_000)
            load(stack, http)
            figures[f"{name}: a 30 kB write's longest wait, ms"] = 1_000 * longest_small_write(http)
            figures[f"{name}: peak MB"] = peak_megabytes(node.pid)
    return figures
