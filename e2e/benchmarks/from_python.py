"""A table of real data, written from Python: to Runnel by Arrow Flight, and to Valkey as Arrow IPC messages."""

import time
from itertools import cycle, islice

import pyarrow as pa
from pyarrow import flight
from valkey import Valkey

from harness import flights

from .load import Figures, Server, Settings, fresh
from .peers import DEPTHS, compared

BATCH_ROWS, BATCHES = 1_000, 10_000


def flight_batches() -> list[pa.RecordBatch]:
    """The flights that left New York in 2013, over and over."""
    table = flights.read("flights")
    whole = [batch for batch in table.combine_chunks().to_batches(BATCH_ROWS) if batch.num_rows == BATCH_ROWS]
    return list(islice(cycle(whole), BATCHES))


def to_runnel(server: Server, batches: list[pa.RecordBatch]) -> float:
    client = flight.connect(server.address.replace("http", "grpc"))
    started = time.perf_counter()
    writer, _ = client.do_put(flight.FlightDescriptor.for_path("default", "flights"), batches[0].schema)
    with writer:
        for batch in batches:
            writer.write_batch(batch)
    seconds = time.perf_counter() - started
    assert server.runnel("sql", "SHOW STREAMS")[0]["Rows"] == BATCH_ROWS * BATCHES
    return seconds


def to_valkey(server: Server, batches: list[pa.RecordBatch], depth: int) -> float:
    host, port = server.address.split(":")
    client = Valkey(host, int(port))
    started = time.perf_counter()
    for first in range(0, len(batches), depth):
        pipeline = client.pipeline(transaction=False)
        for batch in batches[first : first + depth]:
            pipeline.xadd("flights", {"m": memoryview(batch.serialize())})
        pipeline.execute()
    seconds = time.perf_counter() - started
    assert client.xlen("flights") == BATCHES
    return seconds


def measure(settings: Settings) -> Figures:
    batches = flight_batches()

    def valkey_seconds(depth: int) -> float:
        with fresh(settings, "Valkey") as server:
            return to_valkey(server, batches, depth)

    with fresh(settings) as server:
        seconds = {"Runnel": to_runnel(server, batches)}
    seconds["Valkey"] = min(map(valkey_seconds, DEPTHS["batches"]))
    rates = {system: BATCH_ROWS * BATCHES / taken for system, taken in seconds.items()}
    return compared("flights from Python, rows/s", rates)
