"""Builds a large table on one node, scans it to a client, and times `get`."""

import random
import statistics
import time

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import flight

from harness.nodes import declare_stream
from harness.usage import peak_megabytes

from .load import Figures, Settings, fresh

KEYS = 10_000_000
BATCH_ROWS = 10_000
# A prime, so that multiples of it visit every key, and in no order.
STRIDE = 2_654_435_761


def batch(first: int) -> pa.RecordBatch:
    numbers = pa.array(range(first, first + BATCH_ROWS), pa.int64())
    scattered = pc.multiply(numbers, STRIDE)
    key = pc.subtract(scattered, pc.multiply(pc.divide(scattered, KEYS), KEYS))
    sensor = pc.binary_join_element_wise("sensor-", key.cast(pa.string()), "")
    return pa.record_batch({"time": numbers, "sensor": sensor, "n": key, "level": pc.divide(numbers, 7.0)})


def with_partitions(settings: Settings, partitions: int) -> Figures:
    with fresh(settings) as server:
        runnel, client, figures = server.runnel, flight.connect(server.address.replace("http", "grpc")), {}
        columns = "[{name: sensor, type: string, category: tag}, {name: n, type: int64}, {name: level, type: double}]"
        declare_stream(runnel, "rows", f"partitions: {partitions}, columns: {columns}")
        runnel("sql", "latest := rows -> (store table by sensor)")

        began = time.monotonic()
        writer, _ = client.do_put(flight.FlightDescriptor.for_path("default", "rows"), batch(0).schema)
        with writer:
            for first in range(0, KEYS, BATCH_ROWS):
                writer.write_batch(batch(first))
        while runnel("sql", "show(latest)")[0]["LagRows"]:
            time.sleep(0.2)
        figures["building, s"], began = time.monotonic() - began, time.monotonic()

        assert sum(chunk.data.num_rows for chunk in client.do_get(flight.Ticket("(scan all from latest)"))) == KEYS
        figures["scanning, s"] = time.monotonic() - began

        milliseconds = []
        for key in random.Random(1).choices(range(KEYS), k=10_000):
            began = time.perf_counter()
            found = client.do_get(flight.Ticket(f'(get "sensor-{key}" from latest)')).read_all()
            milliseconds.append((time.perf_counter() - began) * 1_000)
            assert found["sensor"].to_pylist() == [f"sensor-{key}"]
        percentiles = statistics.quantiles(milliseconds, n=100)
        gets = {"get, median ms": percentiles[49], "get, p99 ms": percentiles[98]}
        return figures | gets | {"peak MB": peak_megabytes(server.pid)}


def measure(settings: Settings) -> Figures:
    return {
        f"{n} partitions: {label}": partition
        for n in [1, 8]
        for label, partition in with_partitions(settings, n).items()
    }
