"""The disk that a stream with retention takes beside others, and what deleting one frees."""

import time
from pathlib import Path

from harness.commands import Runnel
from harness.nodes import declare_stream, scaled
from harness.usage import megabytes, watched

from .load import Figures, Settings

ROWS_PER_MEGABYTE = 10_000
TURNS = 20


def in_folders(runnel: Runnel, folders: list[Path]) -> Figures:
    figures: Figures = {}

    def write(stream: str, all_megabytes: int) -> None:
        runnel("bench", "--stream", stream, "--rows", str(all_megabytes * ROWS_PER_MEGABYTE // TURNS))

    def settle(when: str) -> None:
        # Recent writes are still to be repacked, and a replicated region keeps its last minute of them.
        time.sleep(70)
        figures[f"{when}, MB of rows"] = sum(stream["Bytes"] for stream in runnel("sql", "SHOW STREAMS")) / 1e6
        figures[f"{when}, MB on disk"] = max(map(megabytes, folders))

    declare_stream(runnel, "brief", "retention: {bytes: 500000000}")
    with watched(folders) as sizes:
        for _ in range(TURNS):
            write("brief", 10_000)
            write("kept", 100)
    figures["peak MB on disk"] = max(sizes)
    settle("at rest")

    for _ in range(TURNS):
        write("doomed", 1000)
        write("kept", 100)
    settle("with a third stream")
    runnel("sql", "delete(doomed)")
    settle("without it")
    return figures


def measure(settings: Settings) -> Figures:
    figures: Figures = {}
    for count in [1, 3]:
        with settings.scratch() as parent, scaled(folders := [parent / str(n) for n in range(count)]) as nodes:
            found = in_folders(Runnel.at(nodes.address), folders)
        figures |= {f"{count} nodes: {label}": value for label, value in found.items()}
    return figures
