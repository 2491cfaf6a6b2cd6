"""Sinks beside the fastest way to do their work by hand, from rows that are already in memory."""

import io
import time
from pathlib import Path

import pyarrow as pa
import runnel
from pyarrow import csv, parquet

from harness.connectors import connector, resource, secret
from harness.outside import LOGIN, postgresql
from harness.usage import peak_megabytes

from .load import Figures, Server, Settings, fresh

ROWS = 10_000_000


def drain(server: Server, folder: Path, name: str, **target: object) -> tuple[float, float]:
    """The seconds from a Sink's start until it has committed every row, and its peak memory."""
    client = runnel.connect(server.address)
    sink = resource("Sink", name, topic="readings", credentials="unused", **target)

    def committed() -> int:
        rows = client.sql("SHOW SUBSCRIPTIONS DETAILS").to_pylist()
        return sum(row["CommittedRows"] for row in rows if row["ConsumerGroupName"] == f"sink-{name}")

    started = time.perf_counter()
    with connector(folder, server.address, secret(LOGIN), sink) as program:
        while committed() < ROWS:
            assert program.process.poll() is None
            time.sleep(0.05)
        return time.perf_counter() - started, peak_megabytes(program.process.pid)


def to_postgres(server: Server, folder: Path, rows: pa.Table) -> tuple[float, float, float]:
    text = io.BytesIO()
    csv.write_csv(rows, text)
    with postgresql() as database:
        own, peak = drain(server, folder, "sql", postgres={"url": database.url, "table": "sunk", "secretName": "login"})
        assert database.query("SELECT count(*) FROM sunk") == [(ROWS,)]
        database.query("CREATE TABLE copied (LIKE sunk INCLUDING ALL); CHECKPOINT")
        started = time.perf_counter()
        statement = f"COPY copied ({', '.join(rows.column_names)}) FROM STDIN (FORMAT csv, HEADER)"
        with database.connect() as connection, connection.cursor().copy(statement) as copy:
            copy.write(text.getbuffer())
        return own, time.perf_counter() - started, peak


def to_parquet(server: Server, folder: Path, rows: pa.Table) -> tuple[float, float, float]:
    own, peak = drain(server, folder, "files", objectStore={"url": f"file://{folder}/files", "rollAfter": "200ms"})
    lengths = [parquet.read_metadata(file).num_rows for file in folder.rglob("*.parquet")]
    assert sum(lengths) == ROWS
    started = time.perf_counter()
    for number, length in enumerate(lengths):
        parquet.write_table(rows.slice(sum(lengths[:number]), length), folder / f"by-hand-{number}")
    return own, time.perf_counter() - started, peak


def measure(settings: Settings) -> Figures:
    figures: Figures = {}
    for name, other, run in [("PostgreSQL", "COPY", to_postgres), ("Parquet", "pyarrow", to_parquet)]:
        with fresh(settings) as server, settings.scratch() as folder:
            server.load("batches", ROWS)
            own, theirs, peak = run(server, folder, runnel.connect(server.address).sql("SELECT * FROM readings"))
        figures |= {
            f"{name}, rows/s: a Sink": ROWS / own,
            f"{name}, rows/s: {other}": ROWS / theirs,
            f"{name}: over {other}": theirs / own,
            f"{name}: the Sink's peak MB": peak,
        }
    return figures
