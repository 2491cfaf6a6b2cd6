#!/usr/bin/env python3
"""Measures the disk that a stream with retention takes beside others, and what deleting one frees.

Build with `cargo build --release` first, and leave the machine otherwise idle. Needs Linux.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from harness.commands import ROOT, Runnel, await_value, failure
from harness.nodes import declare_stream, founded, megabytes, watched

ROWS_PER_MEGABYTE = 10_000
TURNS = 20


def measure(runnel: Runnel, folders: list[Path], gigabytes: int) -> None:
    def write(stream: str, all_megabytes: int) -> None:
        runnel("bench", "--stream", stream, "--rows", str(all_megabytes * ROWS_PER_MEGABYTE // TURNS))

    def show_settled(when: str) -> None:
        # A replicated region keeps its last minute of writes.
        time.sleep(10 if len(folders) == 1 else 70)
        streams = {it["Stream"]: round(it["Bytes"] / 1e6) for it in runnel("sql", "SHOW STREAMS")}
        print(f"{when}: {max(map(megabytes, folders)):.0f} MB, for {streams}", flush=True)

    declare_stream(runnel, "brief", "retention: {bytes: 500000000}")
    started = time.monotonic()
    with watched(folders) as sizes:
        for _ in range(TURNS):
            write("brief", gigabytes * 1000)
            write("kept", 100)
    print(f"peak: {max(sizes):.0f} MB, over {time.monotonic() - started:.0f} s")
    show_settled("at rest")

    for _ in range(TURNS):
        write("doomed", 1000)
        write("kept", 100)
    show_settled("with a third stream")
    runnel("sql", "delete(doomed)")
    show_settled("without it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=int, default=10, help="(default: %(default)s)")
    parser.add_argument("--nodes", type=int, default=1, help="(default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=ROOT / "target", help="on the disk to measure")
    arguments = parser.parse_args()
    os.environ.setdefault("RUNNEL", str(ROOT / "target/release/runnel"))
    os.environ.setdefault("RUST_LOG", "error")

    with tempfile.TemporaryDirectory(dir=arguments.folder) as parent:
        folders = [Path(parent, str(node)) for node in range(arguments.nodes)]
        with founded(folders) as runnel:
            runnel("cluster", "scale", str(arguments.nodes))
            await_value(lambda: failure(runnel, "cluster", "status"), "")
            measure(runnel, folders, arguments.gigabytes)


if __name__ == "__main__":
    main()
