"""The ways in which a query reaches a node. Each gives its rows as lists of values."""

import json
from collections.abc import Callable
from typing import Any
from urllib.request import urlopen

import psycopg
import pyarrow as pa
from adbc_driver_flightsql import dbapi
from pyarrow import flight

from .commands import WAIT_SECONDS
from .nodes import Node

Rows = list[list[Any]]


def postgres(node: Node, **options: Any) -> psycopg.Connection[tuple[Any, ...]]:
    host, port = node.postgres.split(":")
    return psycopg.connect(host=host, port=port, **options)


def flight_sql(node: Node) -> dbapi.Connection:
    return dbapi.connect(f"grpc://{node.grpc}", autocommit=True)


def rows_of(table: pa.Table) -> Rows:
    return [list(row.values()) for row in table.to_pylist()]


def by_command(node: Node, query: str) -> Rows:
    return [list(row.values()) for row in node.runnel("sql", query)]


def by_http(node: Node, query: str) -> Rows:
    with urlopen(f"{node.http}/v1/sql", query.encode(), WAIT_SECONDS) as response:
        return [list(json.loads(line).values()) for line in response]


def by_flight(node: Node, query: str) -> Rows:
    with flight.connect(f"grpc://{node.grpc}") as client:
        return rows_of(client.do_get(flight.Ticket(query)).read_all())


def by_flight_sql(node: Node, query: str) -> Rows:
    with flight_sql(node) as connection, connection.cursor() as cursor:
        cursor.execute(query)
        return rows_of(cursor.fetch_arrow_table())


def by_postgres_text(node: Node, query: str) -> Rows:
    with postgres(node) as connection:
        return [list(row) for row in connection.execute(query.encode())]


def by_postgres_binary(node: Node, query: str) -> Rows:
    with postgres(node) as connection:
        return [list(row) for row in connection.execute(query.encode(), binary=True)]


DOORS: list[Callable[[Node, str], Rows]] = [
    by_command,
    by_http,
    by_flight,
    by_flight_sql,
    by_postgres_text,
    by_postgres_binary,
]
