"""The disk that a folder takes, and the memory and CPU time that a process does."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


def megabytes(folder: Path) -> float:
    """The blocks that the files take, which may come and go meanwhile."""
    blocks = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                blocks += Path(parent, name).stat().st_blocks
    return blocks * 512 / 1e6


def resident_megabytes(pid: int, field: str = "VmRSS") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def peak_megabytes(pid: int) -> float:
    return resident_megabytes(pid, "VmHWM")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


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
