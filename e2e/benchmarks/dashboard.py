"""A dashboard's queries on a node, beside DuckDB on a Parquet file of the same rows."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import duckdb
from pyarrow import flight, parquet

from harness.commands import await_value

from .growth import seconds
from .load import Figures, Settings, fresh

ROWS = 20_000_000
# A row every 10 ms, so each of the thousand devices sends one every 10 s, for 55 hours.
STEP = "--step-nanos=10000000"
FULL_SCAN = "SELECT site, avg(temperature), max(humidity), count(*) FROM readings GROUP BY site"
DEVICE = "device = 'sensor-00042'"


def milliseconds(run: Callable[[str], object], query: str) -> float:
    return statistics.median(seconds(lambda: run(query)) for _ in range(7)) * 1_000


def measure(settings: Settings) -> Figures:
    figures: Figures = {}
    with fresh(settings) as server, settings.scratch() as scratch:
        client = flight.connect(server.address.replace("http", "grpc"))

        def ask(query: str) -> list[list[object]]:
            return [list(row.values()) for row in client.do_get(flight.Ticket(query)).read_all().to_pylist()]

        server.load("batches", ROWS, STEP)
        server.runnel("sql", "latest := readings -> (backfill) -> (store table by device)")
        [[end]] = ask("SELECT max(time) FROM readings")
        await_value(lambda: ask("SELECT max(time) FROM latest"), [[end]])

        rows = client.do_get(flight.Ticket("SELECT * FROM readings")).read_all()
        parquet.write_table(rows.sort_by("event_time"), scratch / "rows.parquet", compression="zstd")
        del rows
        duck = duckdb.connect()
        duck.execute(f"CREATE VIEW readings AS FROM '{scratch}/rows.parquet'")

        recent = f"SELECT event_time, temperature FROM readings WHERE {DEVICE} AND event_time > TIMESTAMPTZ '{end}' - INTERVAL '5 minutes'"
        queries = {
            "a full aggregate": (FULL_SCAN, FULL_SCAN),
            "a device's last five minutes": (recent, recent),
            "a key's latest row": (
                f"SELECT * FROM latest WHERE {DEVICE}",
                f"SELECT * FROM readings WHERE {DEVICE} ORDER BY event_time DESC LIMIT 1",
            ),
        }
        # By then the rows are repacked.
        time.sleep(120)
        for name, (ours, theirs) in queries.items():
            assert len(ask(ours)) == duck.sql(theirs).to_arrow_table().num_rows > 0
            own = milliseconds(ask, ours)
            other = milliseconds(lambda query: duck.sql(query).to_arrow_table(), theirs)
            figures |= {f"{name}, ms: Runnel": own, f"{name}, ms: DuckDB": other, f"{name}: over DuckDB": own / other}

        is_over = Event()

        def scan_over_and_over() -> None:
            while not is_over.is_set():
                ask(FULL_SCAN)

        alone = server.rate("batches", ROWS // 2)
        with ThreadPoolExecutor(1) as pool:
            scans = pool.submit(scan_over_and_over)
            try:
                beside = server.rate("batches", ROWS // 2)
            finally:
                is_over.set()
            scans.result()
    return figures | {"writing beside a full scan, over writing alone": beside / alone}
