"""Apache's own reader opens the files that `runnel consume --save-dir` saves."""

import datetime
import decimal
import random
from collections import Counter

import pyarrow as pa
import pytest
from pyarrow import flight
from tsfile import TsFileReader

from harness.commands import Runnel, serving

TAG = {"runnel.category": "tag"}
FIELDS = {
    "flag": (pa.bool_(), lambda rng: rng.random() < 0.5),
    "small": (pa.int32(), lambda rng: rng.choice([-(2**31), 2**31 - 1, rng.randint(-99, 99)])),
    "large": (pa.int64(), lambda rng: rng.choice([-(2**63), 2**63 - 1, rng.getrandbits(60)])),
    "single": (pa.float32(), lambda rng: rng.randint(-9999, 9999) / 8),
    "double": (pa.float64(), lambda rng: rng.choice([float("inf"), rng.uniform(-1e300, 1e300)])),
    "text": (pa.string(), lambda rng: rng.choice(["", "größe ☃", "x" * 300, str(rng.random())])),
    "bytes": (pa.binary(), lambda rng: rng.choice([b"", b"\0"]) + rng.randbytes(rng.randint(0, 9))),
    "moment": (pa.timestamp("ms", "UTC"), lambda rng: rng.randint(-(2**40), 2**41)),
    "day": (pa.date32(), lambda rng: datetime.date(1900, 1, 1) + datetime.timedelta(rng.randint(0, 80_000))),
    "price": (pa.decimal128(20, 2), lambda rng: decimal.Decimal(rng.getrandbits(60)).scaleb(-2)),
}
SCHEMA = pa.schema(
    [
        pa.field("time", pa.timestamp("ms", "UTC")),
        pa.field("site", pa.string(), metadata=TAG),
        pa.field("device", pa.string(), metadata=TAG),
        pa.field("model", pa.string(), metadata={"runnel.category": "attribute"}),
        *(pa.field(name, kind) for name, (kind, _) in FIELDS.items()),
    ]
)


def put(address, table, rows, schema):
    client = flight.connect(address.replace("http", "grpc"))
    writer, replies = client.do_put(flight.FlightDescriptor.for_path("plant", table), schema)
    with writer:
        writer.write_table(pa.Table.from_pylist(rows, schema), max_chunksize=1000)
        writer.done_writing()
        while replies.read() is not None:
            pass


def save(address, folder):
    runnel = Runnel.at(address)
    runnel("sql", "CREATE TOPIC IF NOT EXISTS backup WITH ('format' = 'SubscriptionTsFileHandler', 'mode' = 'live')")
    return runnel("consume", "--topic", "backup", "--group", "g", "--idle", "0s", "--save-dir", str(folder))


def read(path, table, columns, *times):
    """In batches, since row by row this reader cuts a blob at its first zero byte, even in its own files."""
    with TsFileReader(str(path)) as reader, reader.query_table(table, columns, *times, batch_size=1024) as result:
        rows = []
        while (batch := result.read_arrow_batch()) is not None:
            # A file does not say its precision.
            values = (
                column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column for column in batch.columns
            )
            rows += zip(*(column.to_pylist() for column in values), strict=True)
        return rows


def read_all(folder, table, columns, *times):
    return Counter(row for path in folder.glob("*.tsfile") for row in read(path, table, columns, *times))


def as_stored(rows, columns):
    """The format has no decimals, so they are text."""

    def cell(value):
        return str(value) if isinstance(value, decimal.Decimal) else value

    return Counter(tuple(cell(row.get(name)) for name in ["time", *columns]) for row in rows)


def random_rows(rng, count):
    def row():
        # A few devices have hundreds of rows, and often two at one time. Thousands have one or two.
        device = rng.choice([None, "é", f"d{rng.randrange(3)}", f"d{rng.randrange(9000)}", f"e{rng.randrange(9000)}"])
        time = rng.choice([rng.randint(-200, 200), rng.randint(-(2**42), 2**42)])
        fields = {name: make(rng) for name, (_, make) in FIELDS.items() if rng.random() < 0.8}
        return {"time": time, "site": rng.choice([None, "", "a.b"]), "device": device, "model": "m1"} | fields

    return [row() for _ in range(count)]


def test_every_value_of_thousands_of_devices_comes_back_and_a_second_run_adds_only_new_rows(node_address, tmp_path):
    rng, backup, columns = random.Random(4), tmp_path / "backup", SCHEMA.names[1:]
    first, second = random_rows(rng, 12_000), random_rows(rng, 300)
    assert len({(row["site"], row["device"]) for row in first}) > 4000

    put(node_address, "readings", first, SCHEMA)
    files = save(node_address, backup)
    assert len(files) > 1, "repeated times need further files"
    assert read_all(backup, "readings", columns) == as_stored(first, columns)

    put(node_address, "readings", second, SCHEMA)
    assert sum(file["rows"] for file in save(node_address, backup)) == len(second)
    assert read_all(backup, "readings", columns) == as_stored(first + second, columns)

    # This makes the reader skip chunks by their statistics. Asked for several fields in a range of
    # times, it adds rows of nulls from outside it, even in its own files.
    recent, columns = [row for row in first + second if 0 <= row["time"] <= 50], ["site", "device", "model"]
    assert read_all(backup, "readings", columns, 0, 50) == as_stored(recent, columns)


def test_a_table_without_tags_and_rows_without_values_keep_all_their_rows(node_address, tmp_path):
    schema = pa.schema([SCHEMA.field("time"), SCHEMA.field("small")])
    rows = [{"time": 3, "small": 1}, {"time": 1}, {"time": 2, "small": 2}, {"time": 2}]
    put(node_address, "bare", rows, schema)
    save(node_address, tmp_path / "backup")
    assert read_all(tmp_path / "backup", "bare", ["small"]) == as_stored(rows, ["small"])


@pytest.mark.parametrize(("precision", "nanos_per_tick"), [("ms", 10**6), ("us", 1000), ("ns", 1)])
def test_times_are_in_the_clusters_precision_and_lose_nothing(tmp_path, precision, nanos_per_tick):
    nanos = [-(2**63) + 1000, -1, 1_700_000_000_123_456_789, 2**63 - 1000]
    schema = pa.schema([pa.field("time", pa.timestamp("ns", "UTC")), SCHEMA.field("small")])
    with serving(tmp_path / "data", "--timestamp-precision", precision) as (address, _):
        put(address, "t", [{"time": time, "small": 1} for time in nanos], schema)
        [file] = save(address, tmp_path / "backup")
        runnel = Runnel.at(address)
        runnel("write", "plant.restored", file["file"])
        assert runnel("sql", "SELECT time FROM plant.restored") == runnel("sql", "SELECT time FROM plant.t")
    assert read(file["file"], "t", ["small"]) == [(time // nanos_per_tick, 1) for time in nanos]
    if nanos_per_tick > 1:
        assert read(file["file"], "t", ["_nanos_0"]) == [divmod(time, nanos_per_tick) for time in nanos]


def test_the_properties_say_what_the_format_cannot(node_address, tmp_path):
    schema = pa.schema([SCHEMA.field(name) for name in ("time", "price", "model", "device")])
    put(node_address, "t", [{"time": 1, "price": decimal.Decimal("1.50")}], schema)
    [file] = save(node_address, tmp_path / "backup")
    with TsFileReader(file["file"]) as reader:
        properties = reader.get_tsfile_properties()
    assert properties["runnel.precision"] == b"ms"
    assert properties["runnel.columns"] == b"field decimal(20,2) price\nattribute string model\ntag string device\n"
