"""Random pipelines over the rows of an untidy fleet, against DuckDB. RUNNEL_SEEDS=0..20 runs more of them."""

import json
import math
import os
import time
from collections import Counter
from itertools import compress
from random import Random

import duckdb
import pyarrow as pa
import pytest
from pyarrow import flight

from harness.commands import Runnel, await_value, failure
from harness.nodes import declare_stream, started
from harness.pipelines import COLUMNS, INEXACT, MACROS, SQL_TYPES, Pipeline

SEEDS = range(*map(int, os.environ.get("RUNNEL_SEEDS", "0..1").split("..")))
DEVICES = [f"d{number}" for number in range(24)]
ROWS = 900
PIPELINES = 30
KILLS = 3
# How often a stream gets more partitions.
RAISES = 4
MINUTE = 60_000
# How far some devices' clocks are off. The last is far enough ahead to be taken for a fault.
SKEWS = [-9_000 * MINUTE, -10 * MINUTE, -7_000, 11_000, 40 * MINUTE, 900_000 * MINUTE]


def row(random, event_time, device):
    """Doubles are quarters, so that their sums do not depend on the order."""
    values = {
        "k": random.randrange(-2, 9),
        "s": random.choice(["north", "south", " ost ", "kühl", ""]),
        "x": random.randint(-50, 50),
        "y": random.randint(-200, 200) / 4,
        "b": random.random() < 0.5,
    }
    nulled = {name: None if random.random() < 0.15 else value for name, value in values.items()}
    return {"time": event_time, "id": device, "seq": 0, **nulled}


def batches(random, start):
    """Some devices have wrong clocks, some send their rows only at the end, and any row may be held up."""
    skews = dict(zip(random.sample(DEVICES, len(SKEWS)), SKEWS, strict=True))
    delays = dict.fromkeys(random.sample(DEVICES, 3), ROWS)
    sent = []
    for number in range(ROWS):
        device = random.choice(DEVICES)
        delay = delays.get(device, 0) + random.randrange(random.choice([20, 20, 20, ROWS]))
        sent.append((number + delay, row(random, start + number * 50 + skews.get(device, 0), device)))
    rows = [each | {"seq": seq} for seq, (_, each) in enumerate(sorted(sent, key=lambda pair: pair[0]))]
    while rows:
        size = random.choice([1, 2, 10, 40, 200])
        yield rows[:size]
        rows = rows[size:]


def differences(pipeline, found, expected):
    """Some rows that only Runnel has, and some that only DuckDB has. Every cell must be equal, but for the
    last digits of a mean or a variance, which DuckDB rounds at each step.
    """
    is_exact = [name.removeprefix("the_") not in INEXACT for name in ["t", *pipeline.columns]]
    by_exact_cells = {tuple(compress(each, is_exact)): each for each in found}

    def is_close(one, other):
        return one == other or (None not in (one, other) and math.isclose(one, other, rel_tol=1e-11, abs_tol=1e-9))

    def as_found(each):
        match = by_exact_cells.get(tuple(compress(each, is_exact)))
        return match if match and all(map(is_close, match, each)) else each

    expected = Counter(map(as_found, expected))
    return list(found - expected)[:3], list(expected - found)[:3]


def scan(address, pipeline):
    """The rows that a subscriber is left with, once it has applied the corrections and deletions."""
    with flight.connect(address.replace("http", "grpc")) as client:
        table = client.do_get(flight.Ticket(f"(scan all from {pipeline.name})")).read_all()
    cells = {
        name: (
            column.cast(pa.timestamp("ms", "UTC")).cast(pa.int64()) if pa.types.is_timestamp(column.type) else column
        )
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    rows = pa.table(cells).to_pylist()

    def values(is_deleted):
        chosen = (each for each in rows if each.get("_deleted", False) == is_deleted)
        return Counter(tuple(each[name] for name in ["event_time", *pipeline.columns]) for each in chosen)

    if pipeline.corrected_by:
        rows = {tuple(each[name] for name in pipeline.corrected_by): each for each in rows}.values()
        return values(False)
    assert not values(True) - values(False)
    return values(False) - values(True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("count", "kills", "raises"), [(1, 0, 0), (1, KILLS, RAISES), (3, KILLS, RAISES)])
def test_random_pipelines_give_what_duckdb_does(tmp_path, count, kills, raises, seed):
    random = Random(f"{seed} {count} {kills}")
    closed = int(time.time()) // 60 * MINUTE
    start = closed - 2 * MINUTE
    pipelines = [Pipeline.generate(random, f"p{number}", number, closed) for number in range(PIPELINES)]
    last = Pipeline(random, "last", closed, "last := one -> (store table by id, k)")
    last.sql = "FROM one QUALIFY seq = max(seq) OVER (PARTITION BY id, k)"
    pipelines.append(last)
    facts = [row(random, 0, random.choice(DEVICES)) | {"k": k} for k in [None, *range(6)]]
    unsent = {name: list(batches(random, start)) for name in ["one", "two"]}
    turns = [name for name, its_batches in unsent.items() for _ in its_batches]
    random.shuffle(turns)
    writes = [("facts", facts), *((name, unsent[name].pop(0)) for name in turns)]
    killed_after = random.sample(range(len(writes)), kills)
    raised_before = random.sample(range(len(writes)), raises)
    partitions = {name: random.randint(1, 4) for name in ["one", "two", "facts"]}

    database = duckdb.connect()
    database.execute(MACROS)
    with started([tmp_path / str(ordinal) for ordinal in range(count)]) as nodes:
        runnel = Runnel.at(nodes.address)
        await_value(lambda: failure(runnel, "cluster", "scale", str(count)), "")
        await_value(lambda: failure(runnel, "cluster", "status"), "")
        declared = [{"name": name, "type": kind} for name, kind in COLUMNS.items()]
        declared[0]["category"] = "tag"

        def declare(name):
            spec = f"partitions: {partitions[name]}, columns: {json.dumps(declared)}"
            declare_stream(Runnel.at(nodes.address), name, f"{spec}, watermark: {{idleTimeout: 3s}}")

        for name in partitions:
            declare(name)
            database.sql(
                f"CREATE TABLE {name} (t BIGINT, {', '.join(f'{n} {SQL_TYPES[k]}' for n, k in COLUMNS.items())})"
            )
        runnel(
            "sql", stdin="\n".join(["by_k := facts -> (store table by k)", *(pipeline.text for pipeline in pipelines)])
        )

        for turn, (name, rows) in enumerate(writes):
            if turn in raised_before:
                partitions[name] += random.randint(1, 3)
                declare(name)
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
            expected = database.sql(f"SELECT t, {', '.join(pipeline.columns)} FROM ({pipeline.sql})").fetchall()

            def difference(pipeline=pipeline, expected=expected):
                return differences(pipeline, scan(nodes.address, pipeline), expected)

            await_value(lambda: failure(Runnel.at(nodes.address), "sql", "SHOW STREAMS"), "")
            await_value(difference, ([], []))
        streams = Runnel.at(nodes.address)("sql", "SHOW STREAMS")
        assert [stream for stream in streams if stream["LateRows"] or stream["LostRows"] or stream["LagRows"]] == []
        assert sum(stream["CorrectedRows"] or 0 for stream in streams) > 0
