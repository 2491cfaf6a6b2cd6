"""Runnel beside Valkey Streams, NATS JetStream and a plain file."""

import itertools
import os
import time
from functools import cache

from harness.commands import serving
from harness.tls import secured
from harness.usage import megabytes

from .load import ROW_BYTES, SYNCED_NATS, Figures, Server, Settings, fresh

SYSTEMS = ["Runnel", "Valkey", SYNCED_NATS, "NATS"]
SENT_LZ4 = {"Valkey, sent LZ4": "Valkey", "NATS, sent LZ4": "NATS"}
INGEST, CONSUME = "batches of 1,000, rows/s written", "batches of 1,000, rows/s consumed and committed"
SINGLY, LATENCY = "one row a call, rows/s written", "10,000 rows/s, write to consumer, p99 ms"
ROWS_PER_SYNC = 10_000
TRIALS, TRIAL_ROWS = 2, {"batches": 3_000_000, "rows": 200_000}
# NATS syncs single rows one by one, so it gets this many times fewer.
FEWER_ROWS = {(SYNCED_NATS, "rows"): 50}
DEPTHS = {"batches": [4, 16, 64], "rows": [100, 1_000, 10_000]}


@cache
def best_writing(settings: Settings, system: str, work: str, *flags: str) -> list[str]:
    """The flag of the pipelining that does best in short trials. Runnel's client has no such setting."""

    rows = TRIAL_ROWS[work] // FEWER_ROWS.get((system, work), 1)

    def trial(depth: str) -> float:
        with fresh(settings, system) as server:
            return max(server.rate(work, rows, depth, *flags) for _ in range(TRIALS))

    if system == "Runnel":
        return []
    best = max((f"--depth={depth}" for depth in DEPTHS[work]), key=trial)
    print(f"  ({system} writes with {' '.join([best, *flags])})")
    return [best]


@cache
def best_reading(settings: Settings, system: str, *flags: str) -> list[str]:
    rows = 2 * TRIAL_ROWS["batches"]
    choices = [[f"--depth={depth}", f"--consumers={count}"] for depth in DEPTHS["batches"] for count in [1, 2, 4]]
    with fresh(settings, system) as server:
        server.load("batches", rows, *flags)
        groups = (f"--group=g{n}" for n in itertools.count())
        best = max(choices * TRIALS, key=lambda choice: server.rate("consume", rows, *choice, *flags, next(groups)))
    print(f"  ({system} consumes with {' '.join([*best, *flags])})")
    return best


def plain_file(settings: Settings) -> float:
    chunk, syncs = os.urandom(ROW_BYTES * ROWS_PER_SYNC), settings.rows // ROWS_PER_SYNC
    with settings.scratch() as folder, (folder / "plain").open("wb", buffering=0) as file:
        started = time.perf_counter()
        for _ in range(syncs):
            file.write(chunk)
            os.fdatasync(file.fileno())
        return settings.rows / (time.perf_counter() - started)


def with_tls(settings: Settings) -> float:
    with settings.scratch() as folder, serving(folder / "data", *secured(folder)) as (address, _):
        (folder / "address").write_text(address)
        return Server("Runnel", address).rate("batches", settings.rows, f"--credentials={folder}")


def compared(work: str, values: dict[str, float]) -> Figures:
    ratios = {
        f"{work}: Runnel over {other}": values["Runnel"] / value for other, value in values.items() if other != "Runnel"
    }
    return {f"{work}: {system}": value for system, value in values.items()} | ratios


def write_and_consume(settings: Settings, system: str, *flags: str) -> tuple[float, float, float]:
    """The two rates, and the bytes that a row then takes on disk."""
    # Random values make messages of the same size as plain ones, so the same trials serve.
    packing = [flag for flag in flags if flag == "--lz4"]
    writing, reading = best_writing(settings, system, "batches", *packing), best_reading(settings, system, *packing)
    with fresh(settings, system) as server:
        written = server.rate("batches", settings.rows, *writing, *flags)
        # NATS has left its writes to the kernel, which would do them during the next part.
        os.sync()
        consumed = server.rate("consume", settings.rows, *reading, *flags)
        return written, consumed, megabytes(server.folder) * 1e6 / settings.rows


def batches(settings: Settings) -> Figures:
    """A Runnel node compresses what it is sent. A peer's users could do that themselves, so each is also tried that way."""
    readings = {system: write_and_consume(settings, system) for system in SYSTEMS}
    readings |= {name: write_and_consume(settings, system, "--lz4") for name, system in SENT_LZ4.items()}
    noise = {system: write_and_consume(settings, system, "--noise") for system in SYSTEMS}
    (written, consumed, stored), (noise_written, noise_consumed, _) = (
        [{system: figures[n] for system, figures in runs.items()} for n in range(3)] for runs in [readings, noise]
    )
    written["a plain file"] = noise_written["a plain file"] = plain_file(settings)
    return (
        compared(INGEST, written)
        | {"the same with TLS and a password: Runnel": with_tls(settings)}
        | compared("random values, rows/s written", noise_written)
        | compared(CONSUME, consumed)
        | compared("random values, rows/s consumed", noise_consumed)
        | {f"bytes on disk for a row: {system}": value for system, value in stored.items()}
    )


def rows(settings: Settings) -> Figures:
    def rate(system: str) -> float:
        writing = best_writing(settings, system, "rows")
        with fresh(settings, system) as server:
            # Each then runs for some seconds.
            fewer = (4 if system == "Runnel" else 40) * FEWER_ROWS.get((system, "rows"), 1)
            return server.rate("rows", settings.rows // fewer, *writing)

    return compared(SINGLY, {system: rate(system) for system in SYSTEMS})


def latency(settings: Settings) -> Figures:
    def percentiles(system: str) -> Figures:
        with fresh(settings, system) as server:
            return server.load("latency", 100_000, f"--depth={16 if system == 'Runnel' else 1_000}")

    # With a sync for each row, NATS cannot take rows at this rate.
    found = {system: percentiles(system) for system in SYSTEMS if system != SYNCED_NATS}
    medians = compared("the same, median ms", {system: figures["p50_ms"] for system, figures in found.items()})
    return compared(LATENCY, {system: figures["p99_ms"] for system, figures in found.items()}) | medians
