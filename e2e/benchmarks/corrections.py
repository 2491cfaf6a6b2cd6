"""What it costs to let late rows correct a rollup. RUNNEL_BASELINE may name another build, to run beside it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.commands import serving
from harness.usage import peak_megabytes

from .load import Figures, Server, Settings
from .node import PIPELINES, processed_rate

ROLLUP = """minutes := readings
    -> (aggregate avg(temperature), max(vibration), count(counter) by device size = 1m window_cols = true)"""
# A thousand devices take turns, so at this step each row is a window of its own.
ONE_ROW_PER_WINDOW = f"--step-nanos={60 * 10**9 // 1_000}"


@contextmanager
def running(settings: Settings, definitions: str, program: str = "") -> Iterator[Server]:
    with settings.scratch() as folder, serving(folder, program=program) as (address, process):
        server = Server("Runnel", address, process.pid, folder)
        server.load("batches", 1_000)
        server.runnel("sql", definitions)
        yield server


def rates(settings: Settings) -> Figures:
    rows = settings.rows // 2
    with running(settings, ROLLUP) as server:
        in_order = processed_rate(server, rows)
        # The same times again, once the last row has closed all their windows.
        server.runnel("write", "readings", stdin="time,device\n2026-01-01T00:00:00Z,last\n")
        while server.runnel("sql", "show(minutes)")[0]["ClosedBefore"] < "2025-12":
            time.sleep(0.1)
        late = processed_rate(server, rows)
        assert server.runnel("sql", "show(minutes)")[0]["CorrectedRows"] == rows
    figures = {"a rollup, in order: rows/s": in_order, "a rollup, all late: rows/s": late}
    figures["a rollup, all late: over in order"] = late / in_order
    if baseline := os.environ.get("RUNNEL_BASELINE"):
        with running(settings, ROLLUP, baseline) as server:
            figures["a rollup, in order: over the baseline"] = in_order / processed_rate(server, rows)
        with running(settings, PIPELINES) as server:
            rate = processed_rate(server, rows)
        with running(settings, PIPELINES, baseline) as server:
            figures["a filter, a table and an aggregate: over the baseline"] = rate / processed_rate(server, rows)
    return figures


def memory(settings: Settings) -> Figures:
    figures: Figures = {}
    for millions in [2, 5, 10]:
        with running(settings, ROLLUP) as server:
            rate = processed_rate(server, millions * 10**6, ONE_ROW_PER_WINDOW)
            figures[f"{millions} million closed windows: peak MB"] = peak_megabytes(server.pid)
            figures[f"{millions} million closed windows: windows/s"] = rate
    return figures
