"""Random pipelines over random rows, against DuckDB. RUNNEL_SEEDS=0..20 runs more of them."""

import json
import os
from collections import Counter
from random import Random

import duckdb
import pyarrow as pa
import pytest
from pyarrow import flight

from harness.commands import Runnel, await_value, failure
from harness.nodes import declare_stream, started
from harness.pipelines import CLOSED, COLUMNS, Pipeline

SEEDS = range(*map(int, os.environ.get("RUNNEL_SEEDS", "0..1").split("..")))
DEVICES = [f"d{number}" for number in range(24)]
ROWS = 900
PIPELINES = 24
KILLS = 3
SQL_TYPES = {"string": "VARCHAR", "int64": "BIGINT", "double": "DOUBLE", "boolean": "BOOLEAN"}


def row(random, time, seq, device):
    """Doubles are quarters, so that their sums do not depend on the order."""
    values = {
        "k": random.randrange(-2, 9),
        "s": random.choice(["north", "south", " ost ", "kühl", ""]),
        "x": random.randint(-50, 50),
        "y": random.randint(-200, 200) / 4,
        "b": random.random() < 0.5,
    }
    nulled = {name: None if random.random() < 0.15 else value for name, value in values.items()}
    return {"time": time, "id": device, "seq": seq, **nulled}


def batches(random):
    """Out of order by less than the stream's lateness. The last batch reaches every partition."""
    rows = [row(random, seq * 50 + random.randrange(20) * 50, seq, random.choice(DEVICES)) for seq in range(ROWS)]
    while rows:
        size = random.choice([1, 2, 10, 40, 300])
        yield rows[:size]
        rows = rows[size:]
    yield [row(random, 2 * CLOSED, ROWS + place, device) for place, device in enumerate(DEVICES)]


def bag(rows):
    return Counter(tuple(round(cell, 9) if isinstance(cell, float) else cell for cell in row) for row in rows)


def scan(address, name, columns):
    with flight.connect(address.replace("http", "grpc")) as client:
        table = client.do_get(flight.Ticket(f"(scan all from {name})")).read_all().select(["event_time", *columns])
    cells = [
        column.cast(pa.timestamp("ms", "UTC")).cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        for column in table.columns
    ]
    return bag(zip(*(column.to_pylist() for column in cells), strict=True))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("count", "kills"), [(1, 0), (1, KILLS), (3, KILLS)])
def test_random_pipelines_give_what_duckdb_does(tmp_path, count, kills, seed):
    random = Random(f"{seed} {count} {kills}")
    pipelines = [Pipeline.generate(random, f"p{number}", number) for number in range(PIPELINES)]
    last = Pipeline(random, "last", "last := one -> (store table by id, k)")
    last.sql = "FROM one QUALIFY seq = max(seq) OVER (PARTITION BY id, k)"
    pipelines.append(last)
    facts = [row(random, 0, k, random.choice(DEVICES)) | {"k": k} for k in [None, *range(6)]]
    unsent = {name: list(batches(random)) for name in ["one", "two"]}
    turns = [name for name, its_batches in unsent.items() for _ in its_batches]
    random.shuffle(turns)
    writes = [("facts", facts), *((name, unsent[name].pop(0)) for name in turns)]
    killed_after = random.sample(range(len(writes)), kills)

    database = duckdb.connect()
    with started([tmp_path / str(ordinal) for ordinal in range(count)]) as nodes:
        runnel = Runnel.at(nodes.address)
        await_value(lambda: failure(runnel, "cluster", "scale", str(count)), "")
        await_value(lambda: failure(runnel, "cluster", "status"), "")
        declared = [{"name": name, "type": kind} for name, kind in COLUMNS.items()]
        declared[0]["category"] = "tag"
        for name in ["one", "two", "facts"]:
            spec = f"partitions: {random.randint(1, 4)}, columns: {json.dumps(declared)}"
            declare_stream(runnel, name, f"{spec}, watermark: {{idleTimeout: 1h}}")
            database.sql(
                f"CREATE TABLE {name} (t BIGINT, {', '.join(f'{n} {SQL_TYPES[k]}' for n, k in COLUMNS.items())})"
            )
        runnel(
            "sql", stdin="\n".join(["by_k := facts -> (store table by k)", *(pipeline.text for pipeline in pipelines)])
        )

        for turn, (name, rows) in enumerate(writes):
            Runnel.at(nodes.address)("write", name, "--format=jsonl", stdin="\n".join(map(json.dumps, rows)))
            if turn in killed_after:
                # One stays down until the next kill, so that the others must take its regions over.
                for ordinal in set(range(count)) - set(nodes.running):
                    nodes.start(ordinal)
                nodes.kill(victim := random.randrange(count))
                if count == 1:
                    nodes.start(victim)
        for name, rows in writes:
            written = pa.Table.from_pylist(rows)
            database.from_arrow(written).insert_into(name)

        for pipeline in pipelines:
            print(pipeline.text)
            expected = bag(database.sql(f"SELECT t, {', '.join(pipeline.columns)} FROM ({pipeline.sql})").fetchall())

            def difference(pipeline=pipeline, expected=expected):
                found = scan(nodes.address, pipeline.name, pipeline.columns)
                return list(found - expected)[:3], list(expected - found)[:3]

            await_value(lambda: failure(Runnel.at(nodes.address), "sql", "SHOW STREAMS"), "")
            await_value(difference, ([], []))
        streams = Runnel.at(nodes.address)("sql", "SHOW STREAMS")
        assert [stream for stream in streams if stream["LateRows"] or stream["LostRows"] or stream["LagRows"]] == []
