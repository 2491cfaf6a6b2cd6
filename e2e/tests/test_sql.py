"""SELECT over nycflights13 gives what DuckDB gives, through every door."""

import random
from contextlib import ExitStack
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from pyarrow import parquet

from harness import flights
from harness.commands import await_value
from harness.doors import DOORS, by_flight, rows_of
from harness.nodes import declare_stream, listening, scaled

QUERIES = [line.rstrip(";") for line in Path(__file__).with_name("flights.sql").read_text().splitlines()[2:]]
TAGS = {"flights": "carrier", "weather": "origin", "planes": "tailnum", "airports": "faa", "airlines": "carrier"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nycflights13")
    for name in TAGS:
        table = flights.read(name)
        # An unoptimised node would take seconds for each query over all the flights.
        parquet.write_table(table[::13] if name == "flights" else table, folder / f"{name}.parquet")
    return folder


@pytest.fixture(scope="module")
def duck(files):
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'; CREATE MACRO date_bin(width, t) AS time_bucket(width, t)")
    for name in TAGS:
        connection.read_parquet(str(files / f"{name}.parquet")).create(name)
    connection.execute("CREATE VIEW airports_by_code AS FROM airports")
    return connection


@pytest.fixture(scope="module", params=["one node", "three nodes"])
def nodes(request, files, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "one node":
            nodes = [stack.enter_context(listening(tmp_path_factory.mktemp("data")))]
        else:
            cluster = stack.enter_context(scaled([tmp_path_factory.mktemp("data") for _ in range(3)]))
            nodes = [cluster.node(ordinal) for ordinal in range(3)]
        runnel = nodes[0].runnel
        for name, tag in TAGS.items():
            declare_stream(runnel, name, f"partitions: 4, columns: [{{name: {tag}, type: string, category: tag}}]")
            time_column = "time" if name in ("flights", "weather") else "none"
            runnel("write", name, str(files / f"{name}.parquet"), "--time-column", time_column)
        runnel("sql", "airports_by_code := airports -> (backfill) -> (store table by faa)")
        await_value(lambda: by_flight(nodes[0], "SELECT count(*) FROM airports_by_code"), [[1_458]])
        yield nodes


def comparable(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else value


def check(node, door, duck, query):
    def tidy(rows):
        rows = [[comparable(value) for value in row] for row in rows]
        if "ORDER BY" in query.rsplit(")", 1)[-1]:
            return rows
        return sorted(rows, key=lambda row: [f"{x + 0.0:.6g}" if isinstance(x, int | float) else str(x) for x in row])

    expected = tidy(rows_of(duck.sql(query).to_arrow_table()))
    close = [[pytest.approx(x, rel=1e-9) if isinstance(x, float) else x for x in row] for row in expected]
    assert tidy(door(node, query)) == close, (door.__name__, query)


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_a_query_agrees_with_duckdb(nodes, duck, query):
    for index, door in enumerate(DOORS):
        check(nodes[index % len(nodes)], door, duck, query)


def random_query(choose):
    """Its filters are mostly of the kinds that are pushed down."""
    numbers = ["dep_delay", "arr_delay", "distance", "air_time", "flight"]

    def comparison():
        return choose(["=", "<", "<=", ">", ">=", "<>"])

    def condition(depth):
        carrier = choose(["UA", "AA", "HA", "B6", "none"])
        leaves = [
            f"time {comparison()} '2013-{choose(range(1, 13)):02}-{choose(range(1, 29)):02}T14:00:00Z'",
            f"carrier {comparison()} '{carrier}'",
            f"'{carrier}' = carrier",
            f"carrier {choose(['IN', 'NOT IN'])} ('{carrier}', 'DL', 'EV', 'MQ')",
            f"{choose(numbers)} {comparison()} {choose([-5, 0, 30, 1089])}",
            f"{choose(numbers)} IS NULL",
        ]
        if depth == 0:
            return choose(leaves)
        return choose(["({} AND {})", "({} AND {})", "({} OR {})", "({} AND NOT {})"]).format(
            condition(depth - 1), condition(depth - 1)
        )

    key = choose(["origin", "carrier", "month", "date_trunc('month', time)", "dep_delay > 0"])
    aggregates = ", ".join(f"{name}({choose(numbers)})" for name in ["count", "sum", choose(["min", "max", "avg"])])
    return choose(
        [
            f"SELECT {key}, {aggregates} FROM flights WHERE {condition(choose(range(3)))} GROUP BY 1",
            f"SELECT count(*), {aggregates} FROM flights WHERE {condition(choose(range(3)))}",
            f"SELECT count(*) FROM airports_by_code WHERE faa {comparison()} 'JFK' AND faa {comparison()} '{choose(['BOS', 'JFK', 'SFO'])}'",
        ]
    )


def test_seeded_random_queries_agree_with_duckdb(nodes, duck):
    choose = random.Random(0).choice
    for _ in range(120):
        check(choose(nodes), choose(DOORS), duck, random_query(choose))
