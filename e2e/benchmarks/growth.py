"""Whether costs grow with the work alone: not with small writes, with old rows, or with what is declared."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection

import yaml
from pyarrow import flight, parquet

from harness.commands import free_addresses, serving
from harness.connectors import resource
from harness.nodes import declare_stream
from harness.usage import cpu_seconds, megabytes, peak_megabytes

from .load import Figures, Server, Settings, fresh

HEADER = "time,device,temperature\n"
START_MILLIS = 1_735_689_600_000
DEVICES = 200


class Connection:
    """One HTTP connection, which is kept open."""

    def __init__(self, address: str) -> None:
        self.http = HTTPConnection(address)

    def close(self) -> None:
        self.http.close()

    def post(self, path: str, body: str, content_type: str) -> bytes:
        self.http.request("POST", path, body, {"content-type": content_type})
        response = self.http.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        return answer

    def get(self, path: str) -> bytes:
        self.http.request("GET", path)
        return self.http.getresponse().read()

    def write(self, table: str, lines: str) -> None:
        self.post(f"/v1/write/default/{table}?tags=device", HEADER + lines, "text/csv")

    def sql(self, statement: str) -> list[bytes]:
        """Returns a line of JSON for each row."""
        return self.post("/v1/sql", statement, "text/plain").splitlines()


@contextmanager
def node(settings: Settings) -> Iterator[tuple[Server, Callable[[], Connection]]]:
    [http] = free_addresses(1)
    with settings.scratch() as folder, serving(folder, "--http", http) as (address, process):
        yield Server("Runnel", address, process.pid, folder), lambda: Connection(http)


def reading(number: int, start_millis: int = START_MILLIS) -> str:
    return f"{start_millis + number},d{number % DEVICES},{number * 37 % 400 / 10}\n"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def scan_seconds(connection: Connection, query: str, rows: int) -> float:
    assert len(connection.sql(query)) == rows
    return statistics.median(seconds(lambda: connection.sql(query)) for _ in range(9))


def last_second(settings: Settings) -> Figures:
    def milliseconds(rows: int) -> float:
        with node(settings) as (server, connect):
            server.load("batches", rows, "--step-nanos=1000000")
            query = f"(scan all from readings) -> (filter by event_time >= {START_MILLIS + rows - 1_000})"
            return scan_seconds(connect(), query, 1_000) * 1_000

    among, alone = milliseconds(17_000_000), milliseconds(1_000)
    return {
        "the last second of 17 M rows, ms": among,
        "a stream of that second alone, ms": alone,
        "the first over the second": among / alone,
    }


def small_writes(settings: Settings, rows: int = 50_000) -> Figures:
    """The same rows as one file, and one to a POST from a connection for each device."""

    def as_one_file(connect: Callable[[], Connection]) -> None:
        connect().write("readings", "".join(map(reading, range(rows))))

    def one_by_one(connect: Callable[[], Connection]) -> None:
        def send(device: int) -> None:
            with closing(connect()) as connection:
                for number in range(device, rows, DEVICES):
                    connection.write("readings", reading(number))

        with ThreadPoolExecutor(DEVICES) as pool:
            list(pool.map(send, range(DEVICES)))

    def costs(write: Callable[[Callable[[], Connection]], None]) -> tuple[float, float, float]:
        with node(settings) as (server, connect):
            rate = rows / seconds(lambda: write(connect))
            time.sleep(120)
            scan = scan_seconds(connect(), "(scan all from readings)", rows)
            return rate, megabytes(server.folder / "fjall") * 1e6 / rows, scan

    (rate, small_bytes, small_scan), (_, file_bytes, file_scan) = costs(one_by_one), costs(as_one_file)
    return {
        f"one row to a POST from {DEVICES} connections, rows/s": rate,
        "bytes on disk for such a row": small_bytes,
        "bytes on disk for a row in one file": file_bytes,
        "the first over the second": small_bytes / file_bytes,
        "scanning them, over scanning that file's": small_scan / file_scan,
    }


def at_rest(settings: Settings, rows: int = 10_000_000) -> Figures:
    """The sensor rows once they are repacked, beside the same rows as one Parquet file."""
    with fresh(settings) as server, settings.scratch() as scratch:
        server.load("batches", rows)
        as_written = server.rate("consume", rows, "--depth=64", "--consumers=2", "--group=early")
        time.sleep(180)
        stored_bytes = megabytes(server.folder / "fjall") * 1e6 / rows
        repacked = server.rate("consume", rows, "--depth=64", "--consumers=2", "--group=late")
        client = flight.connect(server.address.replace("http", "grpc"))
        table = client.do_get(flight.Ticket("(scan all from readings)")).read_all()
        assert table.num_rows == rows
        parquet.write_table(table, scratch / "rows.parquet", compression="zstd")
        parquet_bytes = (scratch / "rows.parquet").stat().st_size / rows
    return {
        "bytes on disk for a sensor row at rest": stored_bytes,
        "the same in Parquet with zstd": parquet_bytes,
        "the first over the second": stored_bytes / parquet_bytes,
        "consuming them as written, rows/s": as_written,
        "consuming them at rest, rows/s": repacked,
    }


def many_groups(settings: Settings, groups: int = 2_000) -> Figures:
    """Every group is behind in every partition that has rows."""
    with node(settings) as (server, connect):
        declare_stream(server.runnel, "readings", "partitions: 1024")
        connect().write("readings", "".join(f"{START_MILLIS},d{device},1.5\n" for device in range(10_000)))
        resources = [resource("Topic", "all", mode="live", table="readings")]
        resources += [resource("ConsumerGroup", f"g{number}", topics=["all"]) for number in range(groups)]
        applying = seconds(lambda: server.runnel("apply", "--filename=-", stdin=yaml.safe_dump_all(resources)))
        time.sleep(75)
        before = cpu_seconds(server.pid)
        time.sleep(30)
        idle = (cpu_seconds(server.pid) - before) / 30
        assert connect().get("/metrics").count(b"\nrunnel_subscription_lag_rows{") == groups
        scrape = statistics.median(seconds(lambda: connect().get("/metrics")) for _ in range(3))
        return {
            "runnel apply of 2,000 groups on 1,024 partitions, s": applying,
            "the node's peak MB": peak_megabytes(server.pid),
            "when idle, % of a core": idle * 100,
            "/metrics, s": scrape,
        }


def many_pipelines(settings: Settings) -> Figures:
    def costs(count: int) -> tuple[float, float]:
        with node(settings) as (server, connect):
            declare_stream(server.runnel, "readings", "partitions: 8")
            connection = connect()
            connection.write("readings", reading(0))
            window = "(aggregate avg(temperature) by device size = 1m hop = 1m)"
            for number in range(count):
                connection.sql(f"w{number} := readings -> {window}")

            before = cpu_seconds(server.pid)
            for _ in range(2):
                now_millis = time.time_ns() // 10**6
                connection.write("readings", "".join(reading(device, now_millis) for device in range(DEVICES)))
            while json.loads(connection.sql(f"show(w{count - 1})")[0])["RowsIn"] < 2 * DEVICES:
                time.sleep(0.1)
            busy = cpu_seconds(server.pid) - before

            # The last windows close after a minute, and from then on the watermark follows the clock.
            time.sleep(75)
            before = cpu_seconds(server.pid)
            time.sleep(60)
            return busy, (cpu_seconds(server.pid) - before) / 60

    (few, _), (many, idle) = costs(100), costs(1_000)
    return {
        "two small writes through 1,000 windowed pipelines, CPU s": many,
        "the same over 100 pipelines": many / few,
        "1,000 of them when idle, % of a core": idle * 100,
    }


def heavy_neighbour(settings: Settings) -> Figures:
    with node(settings) as (server, connect):
        connection = connect()
        for table in ["light", "heavy"]:
            declare_stream(server.runnel, table, "partitions: 8")
            connection.write(table, reading(0))
        connection.sql("latest := light -> (store table by device)")
        connection.sql("windows := heavy -> (aggregate avg(temperature) by device size = 1000s hop = 1s)")
        connection.write("heavy", "".join(reading(number * 101) for number in range(100_000)))

        def update(number: int) -> None:
            connection.write("light", reading(number))
            while not connection.sql(f'(get "d{number}" from latest)'):
                time.sleep(0.002)

        waits = []
        for number in range(1, 100):
            waits.append(seconds(partial(update, number)))
            time.sleep(0.05)
        assert json.loads(connection.sql("show(windows)")[0])["LagRows"] > 0, "the heavy pipeline ended too soon"
    return {"a table's slowest update beside 1,000 windows a row, s": max(waits)}
