"""Sinks without Kubernetes, each against the real system."""

import json
import re
import threading
import time
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import pytest

from harness.commands import ROOT, Runnel, await_value, failure, free_addresses, run, serving
from harness.connectors import (
    DAYS,
    apply,
    await_log,
    connector,
    declare_readings,
    resource,
    restart_each,
    secret,
    sending,
    write_readings,
)
from harness.curl import curl
from harness.kafka import Kcat
from harness.nodes import started
from harness.outside import LOGIN, PASSWORD, S3_LOGIN, mariadb, postgresql, seaweedfs
from harness.tls import secured


@pytest.fixture
def nodes(tmp_path):
    with started([tmp_path / "data"]) as nodes:
        declare_readings(Runnel.at(nodes.address))
        yield nodes


@pytest.fixture
def runnel(nodes):
    return Runnel.at(nodes.address)


@pytest.fixture(scope="module", params=[postgresql, mariadb])
def database(request):
    with request.param() as database:
        yield database


@pytest.fixture(scope="module")
def bucket():
    with seaweedfs() as bucket:
        yield bucket


def sink(topic="readings", **spec):
    return resource("Sink", "out", topic=topic, **spec)


def to_table(database, table, topic="readings", login=LOGIN, **spec):
    target = {"url": database.url, "table": table, "secretName": "login"}
    return sink(topic, **{database.kind: target}, **spec), secret(login)


def to_bucket(bucket, folder, **more):
    target = {"url": f"s3://archive/{folder}", "endpoint": bucket.endpoint, "rollAfter": "200ms", "secretName": "login"}
    return sink(objectStore=target | more), secret(S3_LOGIN)


def through_kills(nodes, program, target, progress):
    """Returns the numbers that were written."""
    with sending(partial(write_readings, Runnel.at(nodes.address))) as sent:
        restart_each([program.restart, lambda: nodes.restart(0), program.restart, target, program.restart], progress)
    return sent


def metrics(nodes):
    return curl(f"{nodes.node(0).http}/metrics").text


def rejected(runnel):
    return (
        []
        if failure(runnel, "sql", "SELECT 1 FROM plant._rejected")
        else runnel("sql", "SELECT * FROM plant._rejected")
    )


def test_a_database_gets_each_row_once_through_kills(nodes, database, tmp_path):
    def numbers():
        return [n for (n,) in database.rows("SELECT n FROM killed ORDER BY n")]

    documents = to_table(database, "killed")
    with (
        connector(tmp_path, nodes.address, *documents) as first,
        connector(tmp_path, nodes.address, *documents, replica="second"),
    ):
        sent = through_kills(nodes, first, database.server.restart, lambda: len(numbers()))
        await_value(lambda: len(numbers()) >= len(sent), True)
        await_value(lambda: 'lag_rows{topic="readings",group="sink-out"} 0' in metrics(nodes), True)
        assert numbers() == sent


def test_every_type_and_any_name_or_text_arrives_as_it_was(nodes, runnel, database, tmp_path):
    odd, text = 'x"); drop table `t`; --', "tab\t, \\N, '); drop table t; --\r\n🌡"
    types = {"b": "boolean", "i": "int32", "f": "float", "d": "double", "raw": "blob", "at": "timestamp", "day": "date"}
    types |= {"money": "decimal(10,2)", odd: "string"}
    columns = [{"name": name, "type": kind} for name, kind in types.items()]
    stream = resource("Stream", "typed", database="plant", table="typed", columns=columns)
    apply(runnel, stream, resource("Topic", "typed", database="plant", table="typed", mode="live"))
    row = {"b": True, "i": 7, "f": 0.5, "d": 0.1, "raw": "AP8=", "at": "2026-03-02T08:00:00.000001Z"}
    row |= {"day": "2026-03-02", "money": "12.30", odd: text, "time": "2026-03-02T08:00:00Z"}
    with connector(tmp_path, nodes.address, *to_table(database, "typed", "typed")):
        runnel("write", "plant.typed", stdin=json.dumps(row))
        await_value(lambda: len(database.rows("SELECT * FROM typed")), 1)
        runnel("write", "plant.typed", stdin='{"time": "2026-03-02T09:00:00Z", "added": 1.5}')
        await_value(lambda: database.rows("SELECT added FROM typed WHERE i IS NULL"), [(1.5,)])
    [found] = database.query("SELECT * FROM typed WHERE i = 7")
    zone = UTC if database.kind == "postgres" else None
    times = datetime(2026, 3, 2, 8, tzinfo=zone), datetime(2026, 3, 2, 8, 0, 0, 1, tzinfo=zone)
    assert found == (times[0], True, 7, 0.5, 0.1, b"\0\xff", times[1], date(2026, 3, 2), Decimal("12.30"), text, None)


def declare_table(runnel, **topic):
    definition = "latest := readings -> (store table by device delete_when = n < 0)"
    pipeline = resource("Pipeline", "latest", database="plant", definition=definition)
    apply(runnel, pipeline, resource("Topic", "latest", database="plant", table="latest", mode="live", **topic))


def test_a_table_is_upserted_and_deleted_by_key_even_after_an_outage_past_retention(nodes, runnel, database, tmp_path):
    def await_rows(*rows):
        await_value(lambda: set(database.rows("SELECT device, n FROM latest")), set(rows))

    declare_table(runnel, retention={"ms": 1_000})
    with connector(tmp_path, nodes.address, *to_table(database, "latest", "latest")) as program:
        runnel("write", "plant.readings", stdin="device,n\na,1\nA,2\nb,3\nc,4\n,5\n")
        await_rows(("a", 1), ("A", 2), ("b", 3), ("c", 4), (None, 5))
        runnel("write", "plant.readings", stdin="device,n\na,6\nb,-1\n,7\n")
        await_rows(("a", 6), ("A", 2), ("c", 4), (None, 7))

        program.kill()
        runnel("write", "plant.readings", stdin="device,n\nc,-1\nd,8\n")
        lost = 'lost_rows_total{topic="latest",group="sink-out"} 0'
        await_value(lambda: lost in metrics(nodes), False)
        program.start()
        await_rows(("a", 6), ("A", 2), ("d", 8), (None, 7))


def test_a_filter_that_would_leave_stale_rows_is_refused(nodes, runnel, database, tmp_path):
    declare_table(runnel, filter={"postgres": "n > 1", "mysql": "to_int(event_time) > 1"}[database.kind])
    with connector(tmp_path, nodes.address, *to_table(database, "filtered", "latest")) as program:
        await_log(program, "filter in a pipeline instead")
        declare_table(runnel, filter='device = "b"')
        runnel("write", "plant.readings", stdin="device,n\na,1\nb,2\n")
        await_value(lambda: database.rows("SELECT device, n FROM filtered"), [("b", 2)])


def test_a_refused_login_holds_a_sink_back_and_a_row_that_cannot_fit_is_rejected(nodes, runnel, database, tmp_path):
    database.query("CREATE TABLE narrow (event_time timestamp(6), device varchar(2), n bigint)")
    wrong = to_table(database, "narrow", login=LOGIN | {"password": "not the password"})
    with connector(tmp_path, nodes.address, *wrong) as program:
        runnel("write", "plant.readings", stdin="device,n\na,1\ntoo long,2\na,3\n")
        await_log(program, "exporter")
        await_value(lambda: 'held_back{group="sink-out"} 1' in metrics(nodes), True)
        # This only writes the manifest again.
        connector(tmp_path, nodes.address, *to_table(database, "narrow"))
        await_value(lambda: database.rows("SELECT n FROM narrow ORDER BY n"), [(1,), (3,)])
        await_value(lambda: len(rejected(runnel)), 1)
    assert re.search("too long.*too long", json.dumps(rejected(runnel)))
    assert not re.search(f"not the password|{PASSWORD}", program.log.read_text())


def test_a_table_of_the_users_own_keeps_its_rows_and_its_integers(nodes, runnel, database, tmp_path):
    database.query("CREATE TABLE own (id varchar(9) UNIQUE, n bigint)")
    database.query(f"INSERT INTO own VALUES ('theirs', {2**62 + 1})")
    runnel("write", "rows", stdin="id,n\na,1\n")
    runnel("sql", "latest := rows -> (backfill) -> (store table by id delete_when = n < 0)")
    apply(runnel, resource("Topic", "latest", table="latest", mode="live"))
    expected = [("a", 1), ("theirs", 2**62 + 1)]
    with connector(tmp_path, nodes.address, *to_table(database, "own", "latest")):
        await_value(lambda: database.rows("SELECT id, n FROM own ORDER BY id"), expected)
    again = to_table(database, "own", "latest", reset={"id": "again", "to": "earliest"})
    with connector(tmp_path, nodes.address, *again) as program:
        await_log(program, "deleted rows may remain")
        runnel("write", "rows", stdin="id,n\nb,0.5\n")
        await_log(program, "a double would round")
    assert database.rows("SELECT id, n FROM own ORDER BY id") == expected


def test_a_column_that_is_widened_keeps_its_default_and_refuses_nulls(nodes, runnel, database, tmp_path):
    database.query("CREATE TABLE strict_rows (event_time timestamp(6), n integer NOT NULL DEFAULT 7)")
    runnel("write", "rows", stdin="n\n0.5\n")
    apply(runnel, resource("Topic", "rows", table="rows", mode="live"))
    with connector(tmp_path, nodes.address, *to_table(database, "strict_rows", "rows")):
        await_value(lambda: database.rows("SELECT n FROM strict_rows"), [(0.5,)])
    database.query("INSERT INTO strict_rows (event_time) VALUES (now())")
    assert database.rows("SELECT n FROM strict_rows ORDER BY n") == [(0.5,), (7,)]
    nullable = (
        "SELECT is_nullable FROM information_schema.columns WHERE table_name = 'strict_rows' AND column_name = 'n'"
    )
    assert database.rows(nullable) == [("NO",)]


def test_a_snapshot_topic_is_refused(nodes, runnel, tmp_path):
    apply(runnel, resource("Topic", "once", mode="snapshot"))
    with connector(tmp_path, nodes.address, sink("once", objectStore={"url": f"file://{tmp_path}/out"})) as program:
        await_log(program, "is a snapshot, which would end")


def test_each_row_is_in_one_parquet_file_through_kills(nodes, bucket, tmp_path):
    def stored():
        folder = bucket.download("parquet", tmp_path / "copy")
        query = f"SELECT n, event_date FROM '{folder}/plant.readings/*/*.parquet' ORDER BY n"
        return duckdb.sql(query).fetchall() if any(folder.rglob("*.parquet")) else []

    with connector(tmp_path, nodes.address, *to_bucket(bucket, "parquet")) as program:
        sent = through_kills(nodes, program, bucket.server.restart, lambda: len(bucket.paths("parquet/plant.readings")))
        await_value(lambda: 'lag_rows{topic="readings",group="sink-out"} 0' in metrics(nodes), True)
    rows = stored()
    assert [n for n, _ in rows] == sent
    assert len({day for _, day in rows}) == DAYS


def test_the_manuals_recipe_loads_an_archive_of_tsfiles_into_an_empty_cluster(nodes, runnel, bucket, tmp_path):
    page = (ROOT / "docs/connectors.md").read_text()
    [archive] = re.findall(r"^```yaml\n# archive.yaml\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    [load] = re.findall(r"^find archive .*", page, re.MULTILINE)
    program = connector(tmp_path, nodes.address, secret(S3_LOGIN) | {"metadata": {"name": "s3-login"}})
    with (tmp_path / "first.yaml").open("a") as manifest:
        archive = archive.replace("https://s3.example.com", bucket.endpoint).replace("10m", "200ms")
        manifest.write(f"\n---\n{archive}")
    # The second time, each device has a row at a time that it has had one before.
    for numbers in [range(500), range(500, 1_000), range(100)]:
        write_readings(runnel, numbers)
    with program:
        await_value(lambda: 'committed_rows_total{topic="readings",group="sink-archive"} 1100' in metrics(nodes), True)
    bucket.download("plant", tmp_path / "archive")
    query = "SELECT * FROM plant.readings ORDER BY n"
    with serving(tmp_path / "empty") as (address, _):
        command = load.replace("runnel ", f"{runnel.prefix[0]} --address {address} ")
        run("sh", "-ec", f"cd {tmp_path}; {command}")
        assert Runnel.at(address)("sql", query) == runnel("sql", query)


def test_a_streams_name_cannot_lead_out_of_the_folder(nodes, runnel, tmp_path):
    apply(runnel, resource("Topic", "all", database="odd", table=".*", mode="live"))
    apply(runnel, resource("Stream", "odd", database="odd", table="/../../up"))
    runnel("write", "odd./../../up", stdin="n\n1\n")
    target = {"url": f"file://{tmp_path}/a/b/out", "rollAfter": "1ms"}
    with connector(tmp_path, nodes.address, sink("all", objectStore=target)):
        await_value(lambda: [file.parents[2].name for file in tmp_path.rglob("*.parquet")], ["out"])


def test_kafka_gets_each_devices_rows_in_order_through_kills(nodes, tmp_path):
    with started([tmp_path / "kafka"]) as other:
        Runnel.at(other.address)("sql", "out := (topic partitions = 3)")

        def records():
            lines = Kcat(other.brokers[0])("-C", "-t", "out", "-e", "-q", "-J", "-Xfetch.wait.max.ms=1").splitlines()
            return [(record["key"], json.loads(record["payload"])["n"]) for record in map(json.loads, lines)]

        with connector(tmp_path, nodes.address, sink(kafka={"brokers": other.brokers, "topic": "out"})) as program:
            sent = through_kills(nodes, program, lambda: other.restart(0), lambda: len(records()))
            await_value(lambda: len(set(records())), len(sent))
        firsts = list(dict.fromkeys(records()))
    for device in range(7):
        assert [n for key, n in firsts if key == f'{{"device":"d{device}"}}'] == sent[device::7]


def test_kafka_is_reached_with_tls_and_sasl(nodes, runnel, tmp_path):
    [broker] = free_addresses(1)
    with serving(tmp_path / "kafka", *secured(tmp_path, PASSWORD), "--kafka", broker) as (address, _):
        (tmp_path / "address").write_text(address)
        other = Runnel.at(address, f"--credentials={tmp_path}")
        other("sql", "out := (topic partitions = 1)")
        login = secret({"username": "root", "password": PASSWORD, "ca.crt": (tmp_path / "ca.crt").read_text()})
        target = {"brokers": [broker], "topic": "out", "secretName": "login"}
        write_readings(runnel, range(10))
        with connector(tmp_path, nodes.address, sink(kafka=target), login):
            await_value(lambda: other("sql", "SELECT count(*) AS n FROM out"), [{"n": 10}])


@contextmanager
def endpoint(answer):
    """`answer` gets a request's headers and rows, and returns a status and headers. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, headers = answer(self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if status:
                self.send_response(status)
                for name, value in (headers | {"Content-Length": "0"}).items():
                    self.send_header(name, value)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/rows"
        finally:
            server.shutdown()


def test_an_endpoint_gets_every_row_through_kills(nodes, tmp_path):
    bodies, crashes = {}, []

    def answer(headers, rows):
        assert bodies.setdefault(headers["Idempotency-Key"], rows) == rows
        return (crashes.pop(), {}) if crashes else (204, {})

    def numbers():
        return sorted({row["n"] for rows in list(bodies.values()) for row in rows})

    with endpoint(answer) as url, connector(tmp_path, nodes.address, sink(http={"url": url})) as program:
        sent = through_kills(nodes, program, lambda: crashes.extend([None, 500, None]), lambda: len(numbers()))
        await_value(numbers, sent)


def test_an_endpoint_is_obeyed_and_a_redirect_gets_no_secret(nodes, runnel, tmp_path):
    requests, strays, taken = [], [], []

    def answer(headers, rows):
        requests.append((time.monotonic(), headers))
        if len(requests) <= 2:
            return [(307, {"Location": elsewhere}), (429, {"Retry-After": "2"})][len(requests) - 1]
        if any(row["n"] == 2 for row in rows):
            return 422, {}
        taken.extend(row["n"] for row in rows)
        return 200, {}

    runnel("write", "plant.readings", stdin="device,n\na,1\na,2\na,3\n")
    with endpoint(lambda *request: (strays.append(request) or 200, {})) as elsewhere, endpoint(answer) as url:
        target = {"url": url, "headers": {"X-Site": "north"}, "secretName": "login"}
        with connector(tmp_path, nodes.address, sink(http=target), secret({"token": "a token"})):
            await_value(lambda: (taken, len(rejected(runnel))), ([1, 3], 1))
    (_, first), (refused_at, _), (retried_at, third) = requests[:3]
    assert (first["Authorization"], first["X-Site"], strays) == ("Bearer a token", "north", [])
    assert retried_at - refused_at >= 2
    assert first["Idempotency-Key"] == third["Idempotency-Key"]
