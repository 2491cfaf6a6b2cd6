"""Each limit just under and just over, against one node whose memory is capped at 512 MB."""

import base64
import gzip
import json
import os
import resource
import socket
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPSConnection

import pyarrow as pa
import pytest
from confluent_kafka import KafkaError, TopicPartition
from pyarrow import flight

from harness.commands import WAIT_SECONDS, Runnel, await_value, failure, run
from harness.curl import curl, post
from harness.kafka import Confluent, take

KIB, MIB = 1 << 10, 1 << 20
# What a request's framing may take of its limit.
MARGIN = 16 * KIB


@dataclass
class Capped:
    host: str
    folder: str
    password: str

    def __post_init__(self):
        self.ca = f"{self.folder}/ca.crt"
        self.runnel = Runnel.at(f"https://{self.host}:7420", "--credentials", self.folder)
        self.login = "Basic " + base64.b64encode(f"root:{self.password}".encode()).decode()
        self.curl_flags = ["--cacert", self.ca, f"-HAuthorization: {self.login}"]
        sasl = {"sasl.mechanism": "PLAIN", "sasl.username": "root", "sasl.password": self.password}
        self.kafka = Confluent(
            f"{self.host}:9092", {"security.protocol": "SASL_SSL", "ssl.ca.location": self.ca, **sasl}
        )

    def put(self, table_name, table):
        """What Flight fails with, or nothing."""
        with (
            open(self.ca, "rb") as ca,
            flight.connect(f"grpc+tls://{self.host}:7420", tls_root_certs=ca.read()) as client,
        ):
            options = flight.FlightCallOptions(headers=[(b"authorization", self.login.encode())])
            try:
                writer, _ = client.do_put(
                    flight.FlightDescriptor.for_path("default", table_name), table.schema, options
                )
                with writer:
                    writer.write_table(table)
            except pa.ArrowException as error:
                return str(error)
        return ""

    def post(self, route, body, *flags):
        return post(f"https://{self.host}:7421/v1/{route}", body, "text/csv", *self.curl_flags, *flags)

    def post_gzip(self, table_name, body, folder):
        (folder / "body").write_bytes(gzip.compress(body.encode(), 1))
        return self.post_packed(table_name, folder / "body")

    def post_packed(self, table_name, file):
        flags = ["--data-binary", f"@{file}", "-HContent-Type: text/csv", "-HContent-Encoding: gzip"]
        return curl(f"https://{self.host}:7421/v1/write/default/{table_name}", *self.curl_flags, *flags)

    def sql(self, statements):
        """What gRPC and HTTP fail with, or nothing. The statements must bear repeating."""
        answer = self.post("sql", statements)
        over_grpc = failure(self.runnel, "sql", stdin=statements)
        assert (answer.status == 200) == (over_grpc == ""), (answer, over_grpc)
        return over_grpc

    def rows(self, table_name):
        return self.runnel("sql", f"show({table_name})")[0]["Rows"]


@pytest.fixture(scope="module")
def capped_namespace(new_namespace):
    namespace = new_namespace()
    resources = {"limits": {"memory": "512M"}, "requests": {"cpu": "100m"}}
    namespace.apply("StorageCluster", "plant", resources=resources, kafka={"enabled": True})
    namespace.await_ready("storagecluster/plant")
    yield namespace
    namespace.kubectl("delete", "storagecluster/plant")


@pytest.fixture
def capped(capped_namespace):
    def restarts():
        return capped_namespace.status("pod/plant-0")["containerStatuses"][0]["restartCount"]

    capped_namespace.await_ready("pod/plant-0")
    before = restarts()
    with capped_namespace.saved("plant-root") as folder:
        yield Capped(f"plant.{capped_namespace.name}.svc", folder, capped_namespace.secret("plant-root")["password"])
    assert restarts() == before


def blobs(total_bytes, count=64):
    return pa.table({"blob": [os.urandom(total_bytes // count) for _ in range(count)]})


def text_of(total_bytes, count=64):
    return "text\n" + ("x" * (total_bytes // count) + "\n") * count


def test_a_request_over_flight(capped):
    assert "limit of 64 MiB" in capped.put("request", blobs(64 * MIB + MARGIN))
    table = blobs(64 * MIB - MARGIN)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: capped.put("request", table), range(6))) == [""] * 6
    assert capped.rows("request") == 6 * 64

    def repeated(count):
        return pa.table({"text": pa.DictionaryArray.from_arrays([0] * count, ["x" * (MIB - 4)])})

    assert capped.put("expanded", repeated(64)) == ""
    assert "limit of 64 MiB" in capped.put("expanded", repeated(65))


def test_a_request_over_http(capped, tmp_path):
    under, over = text_of(64 * MIB - MARGIN), text_of(64 * MIB + MARGIN)
    for flags in [[], ["-HTransfer-Encoding: chunked"]]:
        assert capped.post("write/default/posted", under, *flags).status == 200
        assert capped.post("write/default/posted", over, *flags).refuses(413, "limit of 64 MiB")
    assert capped.post_gzip("posted", under, tmp_path).status == 200
    assert capped.post_gzip("posted", over, tmp_path).refuses(413, "limit of 64 MiB")
    assert capped.post_gzip("posted", text_of(600 * MIB, 600), tmp_path).refuses(413, "limit of 64 MiB")
    assert capped.rows("posted") == 3 * 64

    (tmp_path / "body").write_bytes(gzip.compress(b"a,b\n1,2" + b"," * 8_000_000))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: capped.post_packed("padded", tmp_path / "body").status, range(8))) == [200] * 8


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_a_request_over_kafka(capped, codec):
    capped.runnel("sql", f"of_{codec} := (topic partitions = 1)")

    def errors(total_bytes):
        one_batch = {
            "message_max_bytes": 100 * MIB,
            "batch_size": 100 * MIB,
            "linger_ms": 60_000,
            "batch_num_messages": 64,
        }
        records = [{"value": bytes(total_bytes // 64), "partition": 0}] * 64
        reports = capped.kafka.send(f"of_{codec}", records, compression_type=codec, **one_batch)
        return {report.error() and report.error().code() for report in reports}

    assert errors(64 * MIB + MARGIN) == {KafkaError.MSG_SIZE_TOO_LARGE}
    assert errors(64 * MIB - MARGIN) == {None}
    assert capped.rows(f"of_{codec}") == 64


def test_a_row(capped):
    under, over = 4 * MIB - 8, 4 * MIB + 1
    capped.runnel("sql", "records := (topic partitions = 1)")
    assert capped.put("row", blobs(under, 1)) == ""
    assert "limit of 4 MiB" in capped.put("row", blobs(over, 1))
    assert capped.post("write/default/row", text_of(under, 1)).status == 200
    assert capped.post("write/default/row", text_of(over, 1)).refuses(400, "line 2 is over the limit of 4 MiB")
    assert failure(capped.runnel, "write", "row", stdin=text_of(under, 1)) == ""
    assert "line 2 is over the limit of 4 MiB" in failure(capped.runnel, "write", "row", stdin=text_of(over, 1))
    assert capped.rows("row") == 3

    [stored], [refused] = (
        capped.kafka.send("records", [{"value": bytes(size)}], message_max_bytes=8 * MIB) for size in [under, over]
    )
    assert (stored.error(), refused.error().code()) == (None, KafkaError.MSG_SIZE_TOO_LARGE)
    with capped.kafka.consumer("g") as consumer:
        consumer.assign([TopicPartition("records", 0)])
        assert len(take(consumer, 1)[0].value()) == under


@pytest.mark.parametrize(
    ("names", "limit", "cause"),
    [
        (lambda count: [f"c{n}" for n in range(count - 1)], 2_000, "limit of 2000"),
        (lambda length: ["é" * 100 + "x" * (length - 200)], 255, "limit of 255 bytes"),
    ],
    ids=["columns", "name"],
)
def test_columns_and_their_names(capped, names, limit, cause):
    def failures(size):
        table, text = (
            pa.table({name: [1.0] for name in names(size)}),
            ",".join(names(size)) + "\n" + ",".join("1" for _ in names(size)),
        )
        posted = capped.post(f"write/default/of_{limit}", text).json.get("error", "")
        return [capped.put(f"of_{limit}", table), posted, failure(capped.runnel, "write", f"of_{limit}", stdin=text)]

    assert [cause in message for message in failures(limit + 1)] == [True] * 3
    assert failures(limit) == [""] * 3


def test_statements_nesting_partitions_and_windows(capped):
    capped.runnel("write", "source", stdin="n\n1\n")
    for statement, limit, cause in [
        (lambda n: "SHOW TOPICS".ljust(n), MIB, "1 MiB"),
        (lambda n: f"(scan all from source) -> (filter by {'(' * n}n{')' * n} > 0)", 100, "100"),
        (lambda n: f"wide := (topic partitions = {n})", 1_024, "1024"),
        (lambda n: f"hops := source -> (aggregate count(n) size = {n}s hop = 1s)", 1_000, "1000"),
        (lambda n: f"{'t' * n} := (topic partitions = 1)", 255, "255 bytes"),
    ]:
        assert cause in capped.sql(statement(limit + 2))
        assert capped.sql(statement(limit)) == ""


def test_a_tables_key_and_a_sort(capped):
    capped.runnel("write", "keys", stdin="k\nx\n")
    capped.runnel("sql", "by_key := keys -> (store table by k)")
    capped.runnel("write", "keys", stdin=f"k\n{'x' * 15_800}\n{'y' * 16_384}\n")
    await_value(
        lambda: [(stream["RowsOut"], stream["FailedRows"]) for stream in capped.runnel("sql", "show(by_key)")], [(1, 1)]
    )
    assert "16 KiB" in capped.runnel("sql", "show(by_key)")[0]["LastError"]

    for _ in range(2):
        capped.runnel("write", "sorted", stdin=text_of(33 * MIB, 33))
    assert capped.sql("(scan all from sorted) -> (sort by offset desc) -> (project len(text))") == ""


def test_connections(capped):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    context = ssl.create_default_context(cafile=capped.ca)
    address = capped.host, 7421

    def connect(stack):
        connection = stack.enter_context(closing(HTTPSConnection(*address, timeout=WAIT_SECONDS, context=context)))
        # Or one that the node has closed would be opened again in silence.
        connection.connect()
        connection.auto_open = False
        return connection

    def ask(connection):
        connection.request("POST", "/v1/sql", headers={"Authorization": capped.login})
        answer = connection.getresponse()
        return answer.status, answer.read().decode()

    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(address, WAIT_SECONDS)) for _ in range(1_100)]
        assert silent[0].recv(1) == b""
        users = []
        for _ in range(4):
            # The earlier ones ask again, since a connection that is idle for 30 s is closed.
            users += [connect(stack) for _ in range(512)]
            assert {ask(user)[0] for user in users} == {200}
        assert "limit of 2048 connections" in ask(connect(stack))[1]
    await_value(lambda: capped.post("sql", "").status, 200)


def test_a_file_of_two_gigabytes_loads_in_constant_memory(capped, tmp_path):
    line = json.dumps("word " * 800) + ",a,20.5\n"
    with open(tmp_path / "large.csv", "w") as file:
        file.write("text,site,temp\n")
        file.writelines(line * 1_000 for _ in range(500))
        assert file.tell() > 2e9
    # A command starts as a copy of its parent, which must therefore be smaller than this process.
    measure = "import os, sys; print(os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"

    def peak_bytes(table_name, path):
        return int(run(sys.executable, "-c", measure, *capped.runnel.prefix, "write", table_name, str(path))) * KIB

    # Most of what a small file takes is the pages of an unoptimised program.
    (tmp_path / "small.csv").write_text("text,site,temp\n" + line)
    growth = peak_bytes("large", file.name) - peak_bytes("small", tmp_path / "small.csv")
    os.remove(file.name)
    assert capped.rows("large") == 500_000
    assert growth < 60e6
    capped.runnel("sql", "delete(large)")


def test_streams(capped, capped_namespace):
    # So many streams take 390 MB, which leaves too little for the caches that the other tests have filled.
    capped_namespace.restart_nodes()
    capped_namespace.await_ready("pod/plant-0")
    await_value(lambda: failure(capped.runnel, "sql", "list()"), "")
    missing = 100_000 - sum(not row["Stream"].endswith("._rejected") for row in capped.runnel("sql", "list()"))
    for first in range(0, missing, 5_000):
        names = range(first, min(first + 5_000, missing))
        capped.runnel("sql", stdin="\n".join(f"s{n} := (topic partitions = 1)" for n in names))
    assert "limit of 100000 streams" in capped.sql("one_more := (topic partitions = 1)")
    assert capped.post("write/default/one_more", "n\n1\n").refuses(400, "limit of 100000 streams")
    capped.kafka.produce("s0", ["still here"])
