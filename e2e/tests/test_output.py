"""Other programs read the Parquet and Arrow files that the command writes."""

import datetime
import decimal
import subprocess

import pyarrow as pa
import pytest
from pyarrow import flight, ipc, parquet

from harness.commands import WAIT_SECONDS, Runnel

ROWS = pa.table(
    {
        "event_time": pa.array([1_700_000_000_123_456_789, -1], pa.timestamp("ns", "UTC")),
        "flag": [True, None],
        "small": pa.array([-(2**31), None], pa.int32()),
        "large": [-(2**63), 2**63 - 1],
        "single": pa.array([20.1, None], pa.float32()),
        "double": [float("-inf"), 5e-324],
        "text": ["=1+1", ""],
        "bytes": [b"\0\xff", b""],
        "day": [datetime.date.min, datetime.date.max],
        "price": pa.array([decimal.Decimal("9" * 36 + ".99"), None], pa.decimal128(38, 2)),
    }
)
READERS = {"parquet": parquet.read_table, "arrow": lambda path: ipc.open_file(path).read_all()}


@pytest.mark.parametrize("output", READERS)
@pytest.mark.parametrize("command", [["sql", "(scan all from plant.t)"], ["consume", "--topic", "t", "--group", "g"]])
def test_pyarrow_finds_every_type_and_value(node_address, tmp_path, output, command):
    client = flight.connect(node_address.replace("http", "grpc"))
    writer, replies = client.do_put(flight.FlightDescriptor.for_path("plant", "t"), ROWS.schema)
    with writer:
        writer.write_table(ROWS)
        writer.done_writing()
        assert replies.read() is not None
    runnel = Runnel.at(node_address)
    runnel("sql", "CREATE TOPIC t")

    path = tmp_path / "rows"
    with path.open("wb") as file:
        subprocess.run([*runnel.prefix, *command, "-o", output], stdout=file, timeout=WAIT_SECONDS, check=True)
    assert READERS[output](path).select(ROWS.column_names).equals(ROWS)
