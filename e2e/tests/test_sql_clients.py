"""psql, psycopg, JDBC, ADBC and Grafana's queries, and the limits and grants that hold for them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi
from pyarrow import parquet

from harness.commands import ROOT, Runnel, await_value, failure, run, running
from harness.doors import by_flight, flight_sql, postgres
from harness.nodes import listening, scaled
from harness.relay import relayed
from harness.tls import secured
from harness.usage import cpu_seconds

READINGS = str(ROOT / "docs/quickstart/readings.csv")
HUGE_WINDOW = "SELECT median(value) OVER (ROWS BETWEEN 100000 PRECEDING AND UNBOUNDED FOLLOWING) FROM range(200000)"
HUGE_JOIN = "SELECT count(*) FROM generate_series(1, 1000000) a, generate_series(1, 1000000) b"
ENDLESS = "SELECT max(value % 7) FROM generate_series(1, 1000000000000)"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with listening(tmp_path_factory.mktemp("data")) as node:
        node.runnel("write", "plant.readings", READINGS, "--tags", "sensor")
        yield node


def psql(node, command):
    return run(
        "psql", f"postgresql://{node.postgres}/plant", "-XAt", "-v", "ON_ERROR_STOP=1", "-c", command
    ).splitlines()


def test_psql_lists_and_describes_tables(node):
    assert psql(node, r"\dt") == ["plant|_rejected|table|root", "plant|readings|table|root"]
    assert psql(node, r"\dn") == ["plant|root"]
    assert psql(node, r"\d readings") == [
        "event_time|timestamp with time zone||not null|",
        "sensor|text|||",
        "temp|double precision|||",
        "pressure|double precision|||",
    ]
    assert psql(node, "SET TIME ZONE 'Asia/Tokyo'; SELECT min(time) FROM readings") == [
        "SET",
        "2026-03-02 17:00:00+09:00",
    ]


@pytest.mark.parametrize("binary", [False, True])
def test_psycopg_gets_back_the_parameters_that_it_sends(node, binary):
    moment = datetime(2026, 3, 2, 8, 0, 0, 123456, UTC)
    values = (
        1,
        2**40,
        1.5,
        "it's",
        True,
        b"\0\xff",
        Decimal("-12.50"),
        date(1969, 1, 2),
        moment,
        timedelta(1, 5),
        None,
    )
    with postgres(node) as connection:
        # From the sixth time on, it prepares the statement.
        for _ in range(7):
            assert (
                connection.execute("SELECT " + ", ".join(["%s"] * len(values)), values, binary=binary).fetchone()
                == values
            )


def test_a_failed_statement_fails_its_transaction_and_no_more(node):
    with postgres(node, dbname="plant") as connection:
        with pytest.raises(psycopg.errors.UndefinedTable):
            connection.execute("SELECT * FROM missing")
        with pytest.raises(psycopg.errors.InFailedSqlTransaction):
            connection.execute("SELECT 1")
        connection.rollback()
        with pytest.raises(psycopg.errors.ActiveSqlTransaction):
            connection.execute("CREATE TOPIC everything")
        connection.rollback()
        query = "SELECT count(*) FROM readings WHERE time > %s AND temp > %s"
        assert connection.execute(query, ["2026-03-02T08:00:00Z", 72]).fetchall() == [(2,)]


def test_the_jdbc_driver_lists_tables_and_pages_through_a_prepared_statement(node):
    source = str(Path(__file__).with_name("Jdbc.java"))
    printed = run("java", "-cp", "/usr/share/java/postgresql.jar", source, f"jdbc:postgresql://{node.postgres}/plant")
    assert printed.splitlines() == ["_rejected readings", "timestamptz text float8 float8", *["71.5 74.0 83.5"] * 7]


def test_adbc_reads_the_catalog_and_binds_parameters(node):
    with flight_sql(node) as connection, connection.cursor() as cursor:
        assert connection.adbc_get_info()["vendor_name"] == "Runnel"
        assert connection.adbc_get_table_types() == ["TABLE"]
        [catalog] = connection.adbc_get_objects().read_all().to_pylist()
        [database] = catalog["catalog_db_schemas"]
        assert [table["table_name"] for table in database["db_schema_tables"]] == ["_rejected", "readings"]
        schema = connection.adbc_get_table_schema("readings", db_schema_filter="plant")
        assert schema.names == ["event_time", "sensor", "temp", "pressure"]

        cursor.execute("SELECT max(temp) FROM plant.readings WHERE sensor = ? AND temp < ?", ["boiler", 80])
        assert cursor.fetchall() == [(74.0,)]


# The SQL below has the shapes that Grafana's data source sends, for its builder and for its macros.
IN_SEARCH_PATH = """quote_ident(table_schema) IN (
    SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
    FROM string_to_array(current_setting('search_path'), ',') s,
        generate_series(array_lower(s, 1), array_upper(s, 1)) AS i)"""
RANGE = "time BETWEEN '2026-03-02T08:00:00Z' AND '2026-03-02T08:01:00.5Z'"


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT current_setting('server_version_num')::int/100 as version", [(1500,)]),
        ("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'", []),
        (
            f"""SELECT CASE WHEN {IN_SEARCH_PATH} THEN quote_ident(table_name)
                ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
            FROM information_schema.tables WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
            ORDER BY CASE WHEN {IN_SEARCH_PATH} THEN 0 ELSE 1 END, 1""",
            [("_rejected",), ("readings",)],
        ),
        (
            f"""SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
            WHERE CASE WHEN array_length(parse_ident('plant.readings'), 1) = 2
                THEN quote_ident(table_schema) = (parse_ident('plant.readings'))[1]
                    AND quote_ident(table_name) = (parse_ident('plant.readings'))[2]
                ELSE quote_ident(table_name) = 'plant.readings' AND {IN_SEARCH_PATH} END AND data_type = 'text'""",
            [("sensor", "text")],
        ),
        (
            f"""SELECT floor(extract(epoch from time)/300)*300 AS "time", sensor AS metric, avg(temp) FROM readings
            WHERE {RANGE} AND sensor IN ('boiler') GROUP BY 1, 2 ORDER BY 1""",
            [(1772438400, "boiler", 72.75)],
        ),
        (
            f"""SELECT time AS "time", temp FROM readings WHERE {RANGE} ORDER BY temp DESC LIMIT 1""",
            [(datetime(2026, 3, 2, 8, 1, tzinfo=UTC), 74)],
        ),
        ("""SELECT extract(epoch from time) as "time" FROM readings ORDER BY 1 LIMIT 1""", [(1772438400,)]),
    ],
)
def test_grafanas_queries(node, query, rows):
    with postgres(node, dbname="plant", autocommit=True) as connection:
        assert connection.execute(query).fetchall() == rows


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT 9223372036854775807 + count(*) FROM plant.readings", "verflow"),
        ("SELECT sum(9223372036854775807) FROM plant.readings", "verflow"),
        ("SELECT temp / 0 + 1 / 0 FROM plant.readings", "zero"),
        ("COPY plant.readings TO 'copy.csv'", "read"),
        ("INSERT INTO plant.readings VALUES (1)", "read"),
        ("SELECT * FROM read_csv('readings.csv')", "no table function"),
        ("SELECT " + "(" * 500 + "1" + ")" * 500, "too many levels"),
        ("SELECT 1" + " + 1" * 5_000, "over the limit"),
        ("SELECT repeat('x', 2000000000)", "limit"),
    ],
    ids=lambda text: text[:40],
)
def test_what_cannot_be_answered_is_refused_with_its_cause(node, query, cause):
    assert cause in failure(node.runnel, "sql", query)


def test_a_query_ends_at_its_time_limit(node):
    with (
        postgres(node, options="-c statement_timeout=200") as connection,
        pytest.raises(psycopg.Error, match="time limit"),
    ):
        connection.execute(ENDLESS)


def test_a_large_sort_spills_and_a_large_join_is_refused(tmp_path):
    texts = [f"{number * 7919 % 60_000:01000}" for number in range(60_000)]
    parquet.write_table(pa.table({"text": texts}), tmp_path / "long.parquet")
    with listening(tmp_path / "data", "--memory=256Mi") as node:
        node.runnel("write", "long", str(tmp_path / "long.parquet"))
        in_order = [[text] for text in sorted(texts)]
        assert by_flight(node, "SELECT text FROM long ORDER BY text") == in_order
        assert [
            row[1:] for row in by_flight(node, "(scan all from long) -> (sort by text) -> (project text)")
        ] == in_order
        assert by_flight(node, "SELECT count(*) FROM (SELECT text, count(*) FROM long GROUP BY 1)") == [[60_000]]
        node.runnel("write", "wide", stdin="text\n" + f"{'x' * 2**20}\n" * 60)
        assert len(by_flight(node, "(scan all from wide) -> (sort by offset desc) -> (project len(text))")) == 60
        assert "more memory" in failure(node.runnel, "sql", "SELECT count(*) FROM long a JOIN long b USING (text)")
        await_value(lambda: [file for file in (tmp_path / "data/spill").rglob("*") if file.is_file()], [])


def test_sorts_of_short_rows_spill_and_many_at_once_take_turns(tmp_path):
    count = 600_000
    numbers = pa.array(range(count), pa.int32())
    parquet.write_table(
        pa.table({"n": numbers, "text": [str(n % 97) for n in range(count)]}), tmp_path / "short.parquet"
    )
    expected = sorted(range(count), key=lambda n: (str(n % 97), -n))
    queries = [
        "SELECT n FROM short ORDER BY text, n DESC",
        "(scan all from short) -> (sort by text, n desc) -> (project n)",
    ]
    with listening(tmp_path / "data", "--memory=256Mi") as node, ThreadPoolExecutor(4) as pool:
        node.runnel("write", "short", str(tmp_path / "short.parquet"))
        for rows in pool.map(lambda query: by_flight(node, query), queries * 2):
            assert [row[-1] for row in rows] == expected


def test_a_query_stops_when_it_is_cancelled_or_its_client_leaves(tmp_path):
    with scaled([tmp_path / str(ordinal) for ordinal in range(3)]) as nodes:

        def is_busy():
            before = cpu_seconds(nodes.pids[1])
            time.sleep(1)
            return cpu_seconds(nodes.pids[1]) - before > 0.15

        with postgres(nodes.node(1), autocommit=True) as connection:
            canceller = threading.Thread(target=lambda: (await_value(is_busy, True), connection.cancel()))
            canceller.start()
            with pytest.raises(psycopg.errors.QueryCanceled):
                connection.execute(ENDLESS)
            canceller.join()
            await_value(is_busy, False)

        # A Service may send the request to cancel to any node.
        with relayed(nodes.postgreses[1], nodes.postgreses[2]) as address:
            connection = postgres(replace(nodes.node(1), postgres=address))
            connection.pgconn.send_query_params(ENDLESS.encode(), None)
            await_value(is_busy, True)
            connection.cancel_safe()  # `cancel` would keep Python's lock from the relay's threads
            await_value(is_busy, False)
            connection.close()

        for query in [ENDLESS, HUGE_JOIN, f"{HUGE_JOIN} WHERE a.value + b.value < 0", HUGE_WINDOW]:
            connection = postgres(nodes.node(1))
            connection.pgconn.send_query_params(query.encode(), None)
            await_value(is_busy, True)
            connection.close()
            await_value(is_busy, False)

        node = nodes.node(1)
        for command in [(*node.runnel.prefix, "sql", ENDLESS), ("curl", "-s", f"{node.http}/v1/sql", "-d", ENDLESS)]:
            with running(*command):
                await_value(is_busy, True)
            await_value(is_busy, False)


def test_the_new_doors_want_tls_a_password_and_grants(tmp_path):
    flags = secured(tmp_path, "the root's password")
    certificate = str(tmp_path / "ca.crt")
    with listening(tmp_path / "data", *flags) as node:
        (tmp_path / "address").write_text(node.grpc)
        root = Runnel.at(node.grpc, f"--credentials={tmp_path}")
        for name in ["plant.readings", "hidden.readings"]:
            root("write", name, READINGS)
        manifests = """
            {apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: a viewer's password}}
            \n---
            {apiVersion: runnel.dev/v1alpha1, kind: User, metadata: {name: viewer},
             spec: {passwordSecret: {name: s, key: password}, grants: [{privileges: [SELECT], database: plant}]}}"""
        root("apply", "--filename=-", stdin=manifests)

        login = {
            "user": "viewer",
            "password": "a viewer's password",
            "sslmode": "verify-full",
            "sslrootcert": certificate,
        }
        for change, cause in [({"sslmode": "disable"}, "wants TLS"), ({"password": "not the password"}, "password")]:
            with pytest.raises(psycopg.OperationalError, match=cause):
                postgres(node, **login | change)
        options = {
            "username": login["user"],
            "password": login["password"],
            "adbc.flight.sql.client_option.tls_root_certs": Path(certificate).read_text(),
        }
        adbc = dbapi.connect(node.grpc.replace("https", "grpc+tls"), options, autocommit=True)
        for connection in [postgres(node, autocommit=True, **login), adbc]:
            with connection, connection.cursor() as cursor:
                cursor.execute("SELECT DISTINCT table_schema FROM information_schema.tables")
                assert cursor.fetchall() == [("plant",)]
                with pytest.raises(Exception, match="SELECT"):
                    cursor.execute("SELECT 1 FROM plant.readings WHERE temp IN (SELECT temp FROM hidden.readings)")


def test_a_cluster_serves_postgres_clients_on_kubernetes(namespace):
    namespace.apply("StorageCluster", "plant", postgres={"enabled": True})
    namespace.await_ready("storagecluster/plant")
    with namespace.saved("plant-root") as folder:
        login = {"user": "root", "password": Path(folder, "password").read_text()}
        tls = {"sslmode": "verify-full", "sslrootcert": f"{folder}/ca.crt"}
        with psycopg.connect(host=f"plant.{namespace.name}.svc", **login, **tls) as connection:
            assert connection.execute("SELECT current_user").fetchall() == [("root",)]
