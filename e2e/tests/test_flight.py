"""Python's own libraries, and grpcurl."""

import datetime
import decimal
import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import flight, parquet

from harness.commands import run

NOON = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)


def put(client, table, options=None):
    writer, replies = client.do_put(flight.FlightDescriptor.for_path("plant", "readings"), table.schema, options)
    with writer:
        writer.write_table(table)
        writer.done_writing()
        replies.read()


def test_pyarrow_writes_and_queries_with_no_code_of_ours(node_address):
    client = flight.connect(node_address.replace("http", "grpc"))
    schema = pa.schema(
        [
            pa.field("time", pa.timestamp("s", "UTC")),
            pa.field("sensor", pa.dictionary(pa.int8(), pa.string()), metadata={"runnel.category": "tag"}),
            pa.field("level", pa.uint8()),
        ]
    )
    put(client, pa.table({"time": [NOON, NOON], "sensor": ["a", "b"], "level": [3, None]}, schema))
    with pytest.raises(pa.ArrowInvalid, match='column "level" is int32, but the batch has string'):
        put(client, pa.table({"level": ["high"]}))

    table = client.do_get(flight.Ticket("(scan all from plant.readings)")).read_all()
    assert table.schema.field("sensor").metadata == {b"runnel.category": b"tag"}
    assert table.to_pylist() == [
        {"offset": 0, "event_time": NOON, "sensor": "a", "level": 3},
        {"offset": 1, "event_time": NOON, "sensor": "b", "level": None},
    ]


def test_a_call_that_is_repeated_under_its_key_stores_nothing_twice(node):
    client = flight.connect(f"grpc://{node.grpc}")
    for key, numbers in [(b"a", [1, 2]), (b"a", [1, 2]), (b"a", [1, 2, 3]), (b"a", [4]), (b"b", [4])]:
        table = pa.concat_tables(pa.table({"n": [n]}) for n in numbers)
        put(client, table, flight.FlightCallOptions(headers=[(b"idempotency-key", key)]))
    assert sorted(stored(client)["n"].to_pylist()) == [1, 2, 3, 4, 4]


def test_a_decimal_with_more_digits_than_its_type_is_refused(node):
    too_long = pa.array([decimal.Decimal(10**28)], pa.decimal128(38, 2)).view(pa.decimal128(5, 2))
    with pytest.raises(pa.ArrowInvalid, match="more than 5 digits"):
        put(flight.connect(f"grpc://{node.grpc}"), pa.table({"price": too_long}))


def every_type():
    """Each column ends in a null. The times are in the stream's own unit and zone."""
    times = pd.to_datetime(["2024-03-01T12:00:00.000000001Z", "1969-12-31T23:59:59.000000000Z", None], utc=True)
    return pd.DataFrame(
        {
            "event_time": times.fillna(NOON),
            "a_boolean": pd.array([True, False, None], "boolean"),
            "an_int32": pd.array([-(2**31), 2**31 - 1, None], "Int32"),
            "an_int64": pd.array([-(2**63), 2**63 - 1, None], "Int64"),
            "a_float": pd.array([0.1, float("inf"), None], "Float32"),
            "a_double": pd.array([0.1, 5e-324, None], "Float64"),
            "a_string": pd.array(["é\0", "", None], "str"),
            "a_blob": [b"\xff", b"", None],
            "a_timestamp": times,
            "a_date": [datetime.date(1, 1, 1), datetime.date(9999, 12, 31), None],
            "a_decimal": [decimal.Decimal("-12345678901234567890.12"), decimal.Decimal("0.01"), None],
        }
    )


def stored(client):
    return client.do_get(flight.Ticket("(scan all from plant.readings)")).read_all().drop_columns("offset")


NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.float32(): pd.Float32Dtype(),
    pa.float64(): pd.Float64Dtype(),
}


def test_a_pandas_frame_of_every_type_reads_back_equal(node):
    client = flight.connect(f"grpc://{node.grpc}")
    put(client, pa.Table.from_pandas(every_type()))
    pd.testing.assert_frame_equal(stored(client).to_pandas(types_mapper=NULLABLE.get), every_type())


@pytest.mark.parametrize("compression", ["snappy", "gzip", "zstd", "lz4", "brotli", "none"])
def test_the_same_frame_goes_through_parquet(node, tmp_path, compression):
    parquet.write_table(pa.Table.from_pandas(every_type()), tmp_path / "frame", compression=compression)
    node.runnel("write", "plant.readings", str(tmp_path / "frame"))
    frame = stored(flight.connect(f"grpc://{node.grpc}")).to_pandas(types_mapper=NULLABLE.get)
    pd.testing.assert_frame_equal(frame, every_type())


def test_parquet_that_a_dictionary_has_made_small_is_sent_in_pieces(node, tmp_path):
    parquet.write_table(pa.table({"text": ["x" * 20_000] * 4_000}), tmp_path / "frame")
    node.runnel("write", "plant.readings", str(tmp_path / "frame"))
    assert node.runnel("sql", "SHOW STREAMS")[0]["Rows"] == 4_000


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
def test_what_pyarrow_has_compressed_is_refused(node, codec):
    options = flight.FlightCallOptions(write_options=pa.ipc.IpcWriteOptions(compression=codec))
    with pytest.raises(pa.ArrowInvalid, match="send them uncompressed"):
        put(flight.connect(f"grpc://{node.grpc}"), pa.table({"n": [7] * 1_000}), options)
    assert node.runnel("sql", "SHOW STREAMS") == []


def test_parquet_is_read_from_a_pipe(node, tmp_path):
    parquet.write_table(pa.table({"n": [1, 2]}), tmp_path / "frame")
    run("sh", "-c", 'cat "$0" | "$@"', str(tmp_path / "frame"), *node.runnel.prefix, "write", "plant.readings")
    assert stored(flight.connect(f"grpc://{node.grpc}"))["n"].to_pylist() == [1, 2]


@pytest.mark.parametrize("level", [pl.CompatLevel.oldest(), pl.CompatLevel.newest()])
def test_what_polars_makes_is_accepted(node, level):
    columns = {
        "time": pl.Series([NOON.replace(tzinfo=None)], dtype=pl.Datetime("ms")),
        "zoned": pl.Series([NOON]).dt.convert_time_zone("Asia/Tokyo"),
        "text": ["longer than a view holds by itself"],
        "bytes": [b"\xff"],
        "category": pl.Series(["a"], dtype=pl.Categorical),
        "choice": pl.Series(["b"], dtype=pl.Enum(["a", "b"])),
        **{
            f"n{n}": pl.Series([7], dtype=dtype)
            for n, dtype in enumerate([pl.Int8, pl.Int16, pl.UInt8, pl.UInt32, pl.UInt64])
        },
    }
    client = flight.connect(f"grpc://{node.grpc}")
    put(client, pl.DataFrame(columns).to_arrow(compat_level=level))
    assert pl.from_arrow(stored(client)).rows() == [(NOON, NOON, columns["text"][0], b"\xff", "a", "b", 7, 7, 7, 7, 7)]


def test_grpcurl_lists_the_services_and_calls_them(node):
    def grpcurl(*arguments, request="{}"):
        return run("grpcurl", "-plaintext", "-d", request, node.grpc, *arguments)

    assert {"runnel.v1.Streams", "runnel.v1.Consumers", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    node.runnel("write", "rows", stdin="n\n1\n")
    assert json.loads(grpcurl("runnel.v1.Streams/Describe", request='{"stream": "rows"}'))["columns"][1]["name"] == "n"
