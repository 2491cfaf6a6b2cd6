"""The Python package beside the Rust client, on the same rows in batches of 1,000."""

import time

import pyarrow as pa
import runnel

from .load import Figures, Settings, fresh

ROWS = 10_000_000
# Both clients poll for this many batches at a time.
DEPTH, BATCH_BYTES = 16, 113_000


def measure(settings: Settings) -> Figures:
    with fresh(settings) as server:
        rust_writes = server.rate("batches", ROWS)
        rust_reads = server.rate("consume", ROWS, f"--depth={DEPTH}")
        client = runnel.connect(server.address)
        with client.consumer("readings", group="timed", max_poll_bytes=DEPTH * BATCH_BYTES) as consumer:
            started, rows = time.perf_counter(), 0
            while rows < ROWS:
                messages = consumer.poll() or []
                rows += sum(message.rows.num_rows for message in messages)
                consumer.commit(messages, wait=False)
        python_reads = ROWS / (time.perf_counter() - started)
        with client.consumer("readings", group="kept", idle_timeout=1) as consumer:
            batches = [message.rows for message in consumer]

    table = pa.Table.from_batches(batches)
    with fresh(settings) as server:
        client = runnel.connect(server.address)
        started = time.perf_counter()
        assert client.write("readings", table) == ROWS
        python_writes = ROWS / (time.perf_counter() - started)

    figures: Figures = {}
    for work, own, other in [("written", python_writes, rust_writes), ("consumed", python_reads, rust_reads)]:
        figures |= {f"rows/s {work}: Python": own, f"rows/s {work}: Rust": other, f"{work}: over Rust": own / other}
    return figures
