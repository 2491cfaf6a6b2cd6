#!/usr/bin/env python3
"""Builds a large table on one node, scans it to a client, and times `get`. Needs a release build."""

import argparse
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import flight

from harness.commands import ROOT, Runnel, serving
from harness.nodes import declare_stream, peak_megabytes

BATCH_ROWS = 10_000
# A prime, so that multiples of it visit every key, and in no order.
STRIDE = 2_654_435_761


def batch(first: int, keys: int) -> pa.RecordBatch:
    numbers = pa.array(range(first, first + BATCH_ROWS), pa.int64())
    scattered = pc.multiply(numbers, STRIDE)
    key = pc.subtract(scattered, pc.multiply(pc.divide(scattered, keys), keys))
    sensor = pc.binary_join_element_wise("sensor-", key.cast(pa.string()), "")
    return pa.record_batch({"time": numbers, "sensor": sensor, "n": key, "level": pc.divide(numbers, 7.0)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--partitions", type=int, default=1)
    parser.add_argument("--gets", type=int, default=10_000)
    parser.add_argument("--operator", default="(store table by sensor)", help="anything that is keyed by sensor")
    arguments = parser.parse_args()
    os.environ.setdefault("RUNNEL", str(ROOT / "target/release/runnel"))

    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder, serving(Path(folder)) as (address, node):
        runnel, client = Runnel.at(address), flight.connect(address.replace("http", "grpc"))
        columns = "[{name: sensor, type: string, category: tag}, {name: n, type: int64}, {name: level, type: double}]"
        declare_stream(runnel, "rows", f"partitions: {arguments.partitions}, columns: {columns}")
        runnel("sql", f"latest := rows -> {arguments.operator}")

        began = time.monotonic()
        writer, _ = client.do_put(flight.FlightDescriptor.for_path("default", "rows"), batch(0, 1).schema)
        with writer:
            for first in range(0, arguments.keys, BATCH_ROWS):
                writer.write_batch(batch(first, arguments.keys))
        while runnel("sql", "show(latest)")[0]["LagRows"]:
            time.sleep(0.2)
        print(f"built in {time.monotonic() - began:.1f} s, peak {peak_megabytes(node.pid):.0f} MB")

        began = time.monotonic()
        rows = sum(chunk.data.num_rows for chunk in client.do_get(flight.Ticket("(scan all from latest)")))
        assert rows == arguments.keys, rows
        print(f"scanned in {time.monotonic() - began:.1f} s, peak {peak_megabytes(node.pid):.0f} MB")

        milliseconds = []
        for key in random.Random(1).choices(range(arguments.keys), k=arguments.gets):
            began = time.perf_counter()
            found = client.do_get(flight.Ticket(f'(get "sensor-{key}" from latest)')).read_all()
            milliseconds.append((time.perf_counter() - began) * 1_000)
            assert found["sensor"].to_pylist() == [f"sensor-{key}"]
        percentiles = statistics.quantiles(milliseconds, n=100)
        print(f"get: median {percentiles[49]:.2f} ms, 99th percentile {percentiles[98]:.2f} ms")
        print(f"peak {peak_megabytes(node.pid):.0f} MB")


if __name__ == "__main__":
    main()
