"""Runnel beside itself: what pipelines, replicas and other streams' rows cost, and a node's memory."""

import os
import time
from pathlib import Path

from harness.commands import Runnel, running, serving
from harness.nodes import scaled
from harness.usage import peak_megabytes

from .load import LIVE_TOPIC, Figures, Server, Settings, fresh, runnel_in

PIPELINES = """
    hot := readings -> (filter by temperature > 30) -> (store stream)
    latest := readings -> (store table by device)
    minutes := readings -> (aggregate avg(temperature), max(vibration), count(counter) by device size = 1m hop = 1m)
"""
DAY_ROWS = 100_000
DAY_NANOS = 86_400 * 10**9


def bare_rate(settings: Settings, rows: int) -> float:
    with fresh(settings) as server:
        return server.rate("batches", rows)


def processed_rate(server: Server, rows: int, *flags: str) -> float:
    """Until the pipelines have read the last row, so that falling behind gains nothing."""
    seconds, written = server.load("batches", rows, *flags)["seconds"], time.perf_counter()
    while any(stream["LagRows"] for stream in server.runnel("sql", "SHOW STREAMS")):
        time.sleep(0.1)
    return rows / (seconds + time.perf_counter() - written)


def pipelines(settings: Settings) -> Figures:
    figures: Figures = {}
    rows = settings.rows // 2
    bare = bare_rate(settings, rows)
    for label, has_group in [("a filter, a table and an aggregate", False), ("with a group on the table", True)]:
        with fresh(settings) as server:
            server.load("batches", 1_000)
            server.runnel("sql", PIPELINES)
            if has_group:
                server.runnel("sql", LIVE_TOPIC.format("latest"))
                server.runnel("consume", "--topic=latest", "--group=g", "--idle=0s")
            rate = processed_rate(server, rows)
            assert server.runnel("sql", "show(latest)")[0]["RowsIn"] == rows
            peak = peak_megabytes(server.pid)
        figures |= {f"{label}: rows/s": rate, f"{label}: over bare ingest": rate / bare, f"{label}: peak MB": peak}
    return figures


def replicas(settings: Settings) -> Figures:
    rows = settings.rows // 2
    with settings.scratch() as folder, scaled([folder / name for name in "abc"]) as nodes:
        rate = Server("Runnel", nodes.address).rate("batches", rows)
    return {"three replicas, rows/s": rate, "over one node": rate / bare_rate(settings, rows)}


def selection(settings: Settings) -> Figures:
    def milliseconds(server: Server, topic: str, rows: int, *flags: str) -> float:
        return server.load("consume", rows, f"--stream={topic}", *flags)["seconds"] * 1_000

    def narrow(other_rows: int) -> tuple[float, float]:
        with fresh(settings) as server:
            server.runnel("sql", LIVE_TOPIC.format("narrow"))
            for _ in range(10):
                server.load("batches", DAY_ROWS, "--stream=narrow")
                server.load("batches", other_rows // 10)
            at_rest = milliseconds(server, "narrow", 10 * DAY_ROWS)
            with running(*server.runnel.prefix, "bench", f"--rows={settings.rows}") as writer:
                time.sleep(1)
                busy = milliseconds(server, "narrow", 10 * DAY_ROWS, "--group=again")
                assert writer.poll() is None, "the writer ended too soon"
            return at_rest, busy

    def day_of(days: int) -> float:
        start = 1_735_689_600_000 + days // 2 * DAY_NANOS // 10**6
        with fresh(settings) as server:
            server.load("batches", days * DAY_ROWS, f"--step-nanos={DAY_NANOS // DAY_ROWS}")
            bounds = f"'start-time' = '{start}', 'end-time' = '{start + DAY_NANOS // 10**6 - 1}'"
            server.runnel("sql", f"CREATE TOPIC day WITH ('mode' = 'snapshot', {bounds})")
            return milliseconds(server, "day", DAY_ROWS)

    (alone, beside_writer), (among, among_and_beside_writer) = narrow(0), narrow(20_000_000)
    return {
        "a topic's million rows on a node with no others, ms": alone,
        "the same among 20 million others, ms": among,
        "the first again, beside a writer at full speed, ms": beside_writer,
        "the second again, beside that writer, ms": among_and_beside_writer,
        "a day's 100,000 rows from a stream of that day, ms": day_of(1),
        "the same from a stream of a year, ms": day_of(365),
    }


def forget_cached(folder: Path) -> None:
    os.sync()
    for path in (entry for entry in folder.rglob("*") if entry.is_file()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def memory_and_restart(settings: Settings) -> Figures:
    """Nobody reads the consumer's output, so it stalls with rows in hand. The node ends by SIGKILL.

    The rows are random, so that they take their full size on disk.
    """
    figures, rows = {}, 2 * settings.rows
    with settings.scratch() as folder:
        with (
            runnel_in(folder) as server,
            running(*server.runnel.prefix, "consume", "--topic=readings", "--group=stalled"),
        ):
            for share, label in [(1, "a tenth"), (9, "all")]:
                server.load("batches", rows // 10 * share, "--noise")
                figures[f"peak MB after {label} of {rows / 1e7:g} GB, with a stalled consumer"] = peak_megabytes(
                    server.pid
                )
            # Its rows are no longer in flight if that has taken over a minute.
            [stalled] = server.runnel("sql", "SHOW SUBSCRIPTIONS DETAILS")
            assert stalled["SubscribedConsumers"] != "[]" and stalled["LagRows"] == rows, stalled
        forget_cached(folder)
        started = time.perf_counter()
        with serving(folder) as (address, process):
            assert Runnel.at(address)("sql", "SHOW STREAMS")[0]["Rows"] == rows
            Runnel.at(address)("write", "readings", stdin="counter\n1\n")
            figures["from a restart to a stored write, s"] = time.perf_counter() - started
            figures["peak MB in that restart"] = peak_megabytes(process.pid)
    return figures
