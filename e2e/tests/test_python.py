"""The Python package, as `e2e/python` installs it."""

import asyncio
import re
import signal
import sys
from datetime import UTC, datetime
from functools import partial

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import runnel

from harness.commands import ROOT, WAIT_SECONDS, first_line, run, running, serving
from harness.connectors import apply, await_growth, resource, sending
from harness.nodes import declare_stream, scaled
from harness.tls import secured

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
ROW = {"time": NOON, "sensor": "boiler", "temp": 71.5}
COLUMNS = {name: [value] for name, value in ROW.items()}
LIVE = "CREATE TOPIC rows WITH ('mode' = 'live')"


@pytest.fixture
def client(node):
    return runnel.connect(f"http://{node.grpc}")


def numbers(message):
    return message.rows["n"].to_pylist()


def test_every_kind_of_frame_gives_the_same_rows(client):
    frame = pd.DataFrame(COLUMNS)
    frames = [
        frame,
        frame.set_index("time").rename_axis(None),
        frame.set_index("time").rename_axis("taken").tz_convert("Asia/Tokyo"),
        frame.set_index(["sensor", "time"]),
        frame.astype({"sensor": "category"}).set_axis([7]),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        COLUMNS,
        ROW,
        [ROW | {"time": "2026-03-02T13:00:00+01:00"}],
    ]
    for number, data in enumerate(frames):
        assert client.write(f"plant.s{number}", data, tags=["sensor"]) == 1
        assert client.sql(f"SELECT * FROM s{number}", database="plant").to_pylist() == [
            {"event_time": NOON, "sensor": "boiler", "temp": 71.5}
        ]
        assert client.sql(f"DESCRIBE plant.s{number}")["Category"][1].as_py().lower() == "tag"

    client.write("sparse", [{"a": 1}, {"b": "x"}])
    assert client.sql("SELECT a, b FROM sparse").to_pylist() == [{"a": 1, "b": None}, {"a": None, "b": "x"}]
    client.write("local", pd.Series([1.5], pd.to_datetime(["2026-03-02 13:00"])), time_zone="Europe/Berlin")
    assert client.sql("SELECT * FROM local").to_pylist() == [{"event_time": NOON, "value": 1.5}]
    assert client.write("local", []) == 0
    client.write("months", pd.DataFrame({"n": [1]}, pd.period_range("2026-03", periods=1, freq="M")))
    assert client.sql("SELECT time FROM months").column(0).to_pylist() == [NOON.replace(day=1, hour=0)]
    client.write("named", pd.DataFrame({"n": [1]}, ["boiler"]))
    assert client.sql('SELECT "index" FROM named').column(0).to_pylist() == ["boiler"]


def test_a_frame_over_the_limit_of_a_request_is_cut_up(client):
    days = ["01/02/2026"] * 79_999 + ["13/02/2026"]
    frame = pl.DataFrame({"time": days, "text": [f"{n:01000}" for n in range(80_000)]})
    assert client.write("large", frame) == 80_000
    assert client.sql("SELECT count(DISTINCT right(text, 9)) AS n FROM large")["n"].to_pylist() == [80_000]


def test_errors_have_types(node, client):
    client.write("rows", {"n": 1})
    for call, error, cause in [
        (partial(client.write, "rows", {"n": "one"}), runnel.InvalidError, '"n"'),
        (partial(client.write, "rows", [1, 2]), runnel.InvalidError, "dicts"),
        (partial(client.write, "rows", {"n": {0: 4.5}}), runnel.InvalidError, "is a dict"),
        (partial(client.write, "rows", {"n": 1}, tags="sensor"), runnel.InvalidError, "sensor"),
        (partial(client.sql, "SELECT * FROM missing"), runnel.NotFoundError, "missing"),
        (partial(client.consumer, "missing", group="g"), runnel.NotFoundError, "missing"),
        (partial(client.sql, "SELECT 1", timeout=0), runnel.DeadlineError, "0 s"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    declare_stream(node.runnel, "rows", "input: {badRows: set-aside}")
    with pytest.warns(runnel.RunnelWarning, match="1 bad rows"):
        assert client.write("rows", {"n": [1.0, 1.5]}) == 1


def test_it_logs_in_from_a_secret_or_from_variables(tmp_path, monkeypatch):
    with serving(tmp_path / "data", *secured(tmp_path)) as (address, _):
        (tmp_path / "address").write_text(address)
        assert runnel.connect(credentials=tmp_path).sql("SELECT 1").num_rows == 1
        monkeypatch.setenv("RUNNEL_CREDENTIALS", str(tmp_path))
        assert runnel.connect().sql("SELECT 1").num_rows == 1
        with pytest.raises(runnel.LoginError):
            runnel.connect(password="guessed").sql("SELECT 1")
    with pytest.raises(runnel.UnavailableError):
        runnel.connect()


def test_a_consumer_commits_nacks_rejects_and_seeks(node, client):
    apply(
        node.runnel,
        resource("Topic", "rows", mode="live"),
        resource("ConsumerGroup", "etl", topics=["rows"], ordered=True),
    )
    for n in range(4):
        client.write("rows", {"n": n})
    with client.consumer("rows", group="etl") as consumer:
        consumer.commit(next(consumer))
        consumer.nack(next(consumer))
        again = next(consumer)
        assert (numbers(again), again.delivery_count, again.offsets, again.stream) == ([1], 2, [1], "default.rows")
        consumer.reject(again, "no such customer")
    assert client.sql("SELECT error FROM _rejected")["error"].to_pylist() == ["no such customer"]

    with client.consumer("rows", group="etl", idle_timeout=1) as consumer:
        rest = list(consumer)
        assert [(numbers(message), message.delivery_count) for message in rest] == [([2], 1), ([3], 1)]
        consumer.commit(rest, wait=False)
        assert consumer.poll(0) == []
        consumer.seek(NOON)
        assert numbers(next(consumer)) == [0]
        with pytest.raises(runnel.StaleError):
            consumer.commit(rest)
    with pytest.raises(runnel.InvalidError, match="closed"):
        consumer.poll(0)


def test_asyncio_reads_a_snapshot_to_its_end_and_a_cancelled_wait_loses_nothing(node):
    async def main():
        client = await runnel.aio.connect(f"http://{node.grpc}")
        await client.sql(f"{LIVE}; CREATE TOPIC past")
        async with client.consumer("rows", group="g") as consumer:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(consumer), 0.2)
            assert await client.write("rows", {"n": [1, 2]}) == 2
            assert numbers(await anext(consumer)) == [1, 2]
        async with client.consumer("past", group="g") as consumer:
            return [numbers(message) async for message in consumer]

    assert asyncio.run(main()) == [[1, 2]]


def test_ctrl_c_interrupts_a_wait_and_leaves_the_group(node, client):
    client.sql(LIVE)
    script = f"""import runnel, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with runnel.connect("http://{node.grpc}").consumer("rows", group="g") as consumer:
    print("joined", flush=True)
    next(consumer)"""
    with running(sys.executable, "-c", script) as program:
        first_line(program)
        program.send_signal(signal.SIGINT)
        assert program.wait(WAIT_SECONDS) == -signal.SIGINT
    assert client.sql("SHOW SUBSCRIPTIONS").num_rows == 0


def test_a_forked_process_is_told_to_connect_again(node):
    script = f"""import os, runnel
client = runnel.connect("http://{node.grpc}")
if os.fork() == 0:
    try:
        client.sql("SELECT 1")
    except RuntimeError as error:
        print(error, runnel.connect("http://{node.grpc}").sql("SELECT 1").num_rows, flush=True)
    os._exit(0)
os.wait()"""
    assert run(sys.executable, "-c", script).endswith("connect again in this process 1\n")


def test_writes_are_stored_once_through_kills(tmp_path):
    with scaled([tmp_path / name for name in "abc"]) as nodes:
        client = runnel.connect(",".join(f"http://{address}" for address in nodes.grpcs))
        with sending(lambda batch: client.write("rows", {"n": list(batch)})) as sent:
            for victim in [0, 1, 2]:
                await_growth(lambda: len(sent))
                nodes.restart(victim)
        assert client.sql("SELECT n FROM rows")["n"].to_pylist() == sent


def test_the_manuals_example_runs(node):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    assert "boiler" in run("env", f"RUNNEL_ADDRESS=http://{node.grpc}", sys.executable, "-c", example)
