import datetime

import pyarrow as pa
import pytest
from pyarrow import flight

NOON = datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC)


def put(client, table):
    writer, replies = client.do_put(flight.FlightDescriptor.for_path("plant", "readings"), table.schema)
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
