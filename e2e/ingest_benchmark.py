#!/usr/bin/env python3
"""Measures batched, synced ingest beside a plain file that is appended to and synced, in turns.

Build with `cargo build --release` first, and leave the machine otherwise idle. Needs Linux.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from harness.commands import ROOT, Runnel, run, serving
from harness.nodes import peak_megabytes

ROW_BYTES = 100
ROWS_PER_SYNC = 10_000


def plain_file(folder: Path, rows: int) -> float:
    """Rows per second, with one megabyte to each sync."""
    chunk = os.urandom(ROW_BYTES * ROWS_PER_SYNC)
    syncs = rows // ROWS_PER_SYNC
    with (folder / "plain").open("wb", buffering=0) as file:
        started = time.perf_counter()
        for _ in range(syncs):
            file.write(chunk)
            os.fdatasync(file.fileno())
        return syncs * ROWS_PER_SYNC / (time.perf_counter() - started)


def secure(folder: Path) -> tuple[list[str], list[str]]:
    """The flags of a node with TLS and a password, and those of its client."""
    certificate, key, password = (str(folder / name) for name in ("tls.crt", "tls.key", "password"))
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=node", *extensions, "-out", certificate, "-keyout", key)
    Path(password).write_text(os.urandom(16).hex())
    of_node = ["--tls-cert", certificate, "--tls-key", key, "--root-password-file", password]
    return of_node, ["--ca", certificate, "--password-file", password]


def node(folder: Path, rows: int, has_tls: bool) -> tuple[float, float]:
    """Rows per second, and the node's peak resident memory in megabytes."""
    of_node, of_client = secure(folder) if has_tls else ([], [])
    with serving(folder / "data", *of_node) as (address, process):
        runnel = Runnel.at(address, *of_client)
        [figures] = runnel("bench", "--rows", str(rows))
        [stream] = runnel("sql", "SHOW STREAMS")
        assert (figures["row_bytes"], stream["Rows"]) == (ROW_BYTES, rows)
        return figures["rows_per_second"], peak_megabytes(process.pid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000, help="in each turn (default: %(default)s)")
    parser.add_argument("--turns", type=int, default=5, help="(default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=ROOT / "target", help="on the disk to measure")
    parser.add_argument("--tls", action="store_true", help="with TLS and a password, as on Kubernetes")
    arguments = parser.parse_args()
    os.environ.setdefault("RUNNEL", str(ROOT / "target/release/runnel"))
    os.environ.setdefault("RUST_LOG", "error")

    def show(label: object, file_rate: float, node_rate: float, ratio: float, megabytes: float) -> None:
        print(f"{label:>6} {file_rate:>12,.0f} {node_rate:>14,.0f} {ratio:>6.2f} {megabytes:>8.0f}", flush=True)

    print("  turn  file rows/s  Runnel rows/s  ratio  peak MB")
    turns = []
    for turn in range(1, arguments.turns + 1):
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            file_rate = plain_file(Path(folder), arguments.rows)
        os.sync()
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            node_rate, megabytes = node(Path(folder), arguments.rows, arguments.tls)
        os.sync()
        turns.append((file_rate, node_rate, node_rate / file_rate, megabytes))
        show(turn, *turns[-1])
    show("median", *(statistics.median(column) for column in zip(*turns, strict=True)))


if __name__ == "__main__":
    main()
