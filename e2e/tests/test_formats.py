"""Every release must open what every earlier one has stored.

`formats/N.tar.xz` has a node's folder, a forwarder's folder and backups in format N. None may ever be made again
once it is released. For a new format: RUNNEL_NEW_FORMAT=formats/3.tar.xz e2e/run tests/test_formats.py
"""

import base64
import hashlib
import json
import os
import tarfile
import time

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from harness.commands import ROOT, Runnel, await_value, failure, first_line, free_addresses, running, serving
from harness.connectors import apply, connector, resource, secret
from harness.curl import post
from harness.describing import describe
from harness.kafka import Confluent
from harness.mqtt import publish
from harness.nodes import declare_stream, listening

FORMATS = ROOT / "e2e/formats"
VERSIONS = [1, 2]
NEW_SAMPLE = os.environ.get("RUNNEL_NEW_FORMAT")
RESOURCES = str(FORMATS / "resources.yaml")
EVERY_TYPE = {
    "boolean": True,
    "int32": -1,
    "int64": 2**63 - 1,
    "float": 0.5,
    "double": 0.1,
    "string": "é",
    "blob": "/w==",
    "timestamp": "2024-03-01T00:00:00.000000001Z",
    "date": "2024-03-01",
    "decimal(4,2)": 12.25,
}
TYPED_ROW = {f"a {kind}": value for kind, value in EVERY_TYPE.items()}
NOISE = base64.b64encode(hashlib.shake_128().digest(9_000)).decode()
# Since format 2. Between them, they have each shape in which a setting is stored.
INPUTS = {
    "logger": {
        "timeColumn": "date,clock",
        "timeFormat": "%d.%m.%Y %H:%M",
        "timeZone": "Europe/Berlin",
        "nullWords": ["-999"],
        "decimal": ",",
        "records": "data.rows",
        "drop": ["rssi"],
    },
    "meter": {"timeFormat": "us", "decimal": "."},
    "untimed": {"timeColumn": "none"},
}
# Since format 2. Between them, they have each kind of state that an operator stores.
FLEET = """
    rollup := fleet -> (aggregate sum(n) as n, avg(n / 2.0), first(n), variance(n), count_distinct(n), percentile(n, 1),
        increase(n) by id size = 1m window_cols = true correct_for = 36500d)
    newest := fleet -> (store table by id keep = newest delete_when = n < 0)
    peak := newest -> (aggregate max(n) as n)
    rises := fleet -> (project id, n - lag(n) as n) -> (filter by n > 0) -> (store stream)
    high := fleet -> (alert when n > 2 by id for = 1s) -> (project len(state) as n) -> (store stream)
"""


def as_reader(node):
    return Runnel(["env", "RUNNEL_USER=reader", "RUNNEL_PASSWORD=not-a-secret", *node.runnel.prefix])


def consumed(runnel, topic, group, *flags):
    return [row["n"] for row in runnel("consume", "--topic", topic, "--group", group, "--idle=1s", *flags)]


def stored(runnel, name):
    return sorted(row["n"] for row in runnel("sql", f"(scan all from {name})"))


def inputs_at(address):
    return {name: describe(address, name).get("input") for name in INPUTS}


def post_once(node):
    assert post(f"{node.http}/v1/write/default/once", "n\n1\n", "text/csv", "-HIdempotency-Key: k").status == 200


def declare_raised(runnel, partitions, kind):
    columns = [{"name": "id", "type": "string", "category": "tag"}, {"name": "n", "type": kind}]
    settings = {"badRows": "set-aside", "mqttTopic": "raised/{id}/up"}
    declare_stream(runnel, "raised", f"partitions: {partitions}, columns: {columns}, input: {settings}")


def reading_outside(node, folder):
    """A Source, whose offsets are cursors."""
    feed = {"brokers": [node.kafka], "topics": ["outside"]}
    return connector(
        folder, f"http://{node.grpc}", resource("Source", "s", stream="inside", credentials="c", kafka=feed)
    )


def fill_format_2(node, scratch):
    runnel = node.runnel
    declare_raised(runnel, 1, "int32")
    grants = [{"privileges": ["SELECT"], "database": "default"}]
    apply(
        runnel,
        resource("Topic", "odd", table="raised", mode="live", filter="n % 2 = 1"),
        resource("ConsumerGroup", "ordered", topics=["odd"], ordered=True, maxDeliveries=9),
        resource("Pipeline", "tally", definition="tally := raised -> (aggregate sum(n) as n by id)"),
        resource("User", "metered", grants=grants, quota={"readBytesPerSecond": 1}, passwordSecret={"name": "login"}),
        secret({"password": "not-a-secret"}),
    )
    runnel("write", "raised", stdin="id,n\na,1\nb,2\nb,broken\n")
    declare_raised(runnel, 3, "int64")
    runnel("write", "raised", stdin=f"id,n\na,{2**40 + 1}\n")
    for kind, n in [("int64", 1), ("double", 2.5)]:
        declare_stream(runnel, "retyped", f"columns: [{{name: n, type: {kind}}}]")
        runnel("write", "retyped", stdin=f"n\n{n}\n")
    runnel("cluster", "scale", "1", "--zones=north")

    admin = AdminClient({"bootstrap.servers": node.kafka})
    admin.create_topics([NewTopic("outside", 1, config={"cleanup.policy": "compact"})])["outside"].result()
    Confluent(node.kafka).send("outside", [{"key": "a", "value": '{"n": 1}'}])
    with reading_outside(node, scratch):
        await_value(lambda: failure(runnel, "sql", "(scan all from inside)") or stored(runnel, "inside"), [1])


def check_format_2(node, scratch):
    runnel = node.runnel
    publish(node.mqtt, "raised/b/up", '{"n": 4}')
    await_value(lambda: stored(runnel, "tally"), [6, 2**40 + 2])
    assert stored(runnel, "retyped") == [1, 2.5]
    assert consumed(runnel, "odd", "ordered") == [1, 2**40 + 1]
    assert runnel("sql", "SELECT reason FROM _rejected WHERE source = 'default.raised'") == [{"reason": "invalid"}]

    [keyless, _] = Confluent(node.kafka).send("outside", [{"value": "{}"}]) + Confluent(node.kafka).send(
        "outside", [{"key": "b", "value": '{"n": 2}'}]
    )
    assert keyless.error()
    with reading_outside(node, scratch):
        await_value(lambda: stored(runnel, "inside"), [1, 2])


def backups_in(folder):
    return f"file://{folder}/backups", f"--secret={folder}/secret"


def fill(folder, scratch):
    with listening(folder / "node") as node:
        node.runnel("apply", "-f", RESOURCES)
        columns = [{"name": f"a {kind}", "type": kind} for kind in EVERY_TYPE]
        declare_stream(node.runnel, "types", f"columns: {columns}")
        for name, settings in INPUTS.items():
            declare_stream(node.runnel, name, f"input: {settings}")
        node.runnel("sql", "types_kept := types -> (store table by `a int32`)")
        node.runnel("write", "types", stdin=json.dumps(TYPED_ROW))
        node.runnel("write", "readings", stdin="sensor,n\na,1\na,2\nb,3\n")
        node.runnel("write", "ticks", stdin="time,n\n0,101\n1000,2\n")
        declare_stream(
            node.runnel, "fleet", "columns: [{name: id, type: string, category: tag}, {name: n, type: int64}]"
        )
        node.runnel("sql", FLEET)
        node.runnel("write", "fleet", stdin="time,id,n\n1000,a,1\n3000,a,5\n70000,b,9\n")
        await_value(lambda: (stored(node.runnel, "rollup"), stored(node.runnel, "peak")), ([6], [9]))
        fill_format_2(node, scratch)
        node.runnel("bench", "--stream=spans", "--rows=130", "--batch-rows=1")
        if NEW_SAMPLE:
            # By then these rows are repacked into blocks.
            time.sleep(50)
        node.runnel("write", "uncompressed", stdin=f"text\n{NOISE}\n")
        Confluent(node.kafka).produce("events", ["first"])
        assert [record.value for record in Confluent(node.kafka).consume("events", "kafka", 1)] == ["first"]

    # The start has moved the above from the journal into tables. What follows stays in the journal.
    with listening(folder / "node") as node:
        node.runnel("sql", "CREATE TOPIC lossy WITH ('mode' = 'live', 'table' = 'brief', 'retention.bytes' = '1')")
        assert consumed(node.runnel, "lossy", "slow") == []
        for n in range(4):
            node.runnel("write", "brief", stdin=f"n\n{n}\n")
        await_value(lambda: lost_rows(node.runnel), 2)
        assert sorted(consumed(as_reader(node), "all", "declared")) == [1, 2, 3]
        assert len(consumed(node.runnel, "current", "copying", "--max-rows=1")) == 1
        assert consumed(node.runnel, "thinned", "sampling") == [101]
        node.runnel("write", "readings", stdin="sensor,n\nb,4\n")
        Confluent(node.kafka).produce("events", ["second"])
        post_once(node)

        with serving(folder / "forwarder", "--forward-to", f"http://{node.grpc}") as (address, _):
            await_value(lambda: inputs_at(address), INPUTS)
            Runnel.at(address)("write", "once", stdin="n\n2\n")
            await_value(lambda: stored(node.runnel, "once"), [1, 2])
            Runnel.at(address)("bench", "--stream=events", "--rows=1")
            await_value(lambda: len(Runnel.at(address)("buffer", "list")), 1)
        await_value(lambda: stored(node.runnel, "total"), [10])
        node.runnel("backup", str(folder / "backup"))
        (folder / "secret").mkdir()
        (folder / "secret/passphrase").write_text("not-a-secret")
        node.runnel("backup", *backups_in(folder))

        # It is still a member when the node is killed.
        with running(*node.runnel.prefix, "consume", "--topic=all", "--group=member") as member:
            first_line(member)

    with serving(folder / "forwarder", "--forward-to", f"http://{node.grpc}") as (address, _):
        Runnel.at(address)("write", "once", stdin="n\n3\n")


def lost_rows(runnel):
    return sum(subscription["LostRows"] for subscription in runnel("sql", "SHOW SUBSCRIPTIONS DETAILS"))


def check_fleet(runnel):
    runnel("write", "fleet", stdin="time,id,n\n2000,a,5\n71000,b,-1\n4000,a,7\n")
    expected = {"newest": [7], "peak": [7], "rises": [2, 4], "high": [len("firing")]}
    await_value(lambda: {name: stored(runnel, name) for name in expected}, expected)
    corrected = [18, 2.25, 1, 19 / 3, 3, 7, 6]
    await_value(lambda: list(runnel("sql", "(scan all from rollup)")[0].values())[4:], corrected)


def check(node, version, scratch):
    """Each kind of state shows in what the node does next."""
    runnel = node.runnel
    if version >= 2:
        assert inputs_at(node.grpc) == INPUTS
        check_fleet(runnel)
        check_format_2(node, scratch)
    for name in ["types", "types_kept"]:
        assert runnel("sql", f"(scan all from {name})")[0].items() >= TYPED_ROW.items()
    assert (stored(runnel, "brief"), lost_rows(runnel)) == ([3], 2)
    assert len(runnel("sql", "(scan all from spans)")) == 130
    assert runnel("sql", "(scan all from uncompressed)")[0]["text"] == NOISE
    runnel("sql", "CREATE TOPIC past WITH ('table' = 'spans', 'end-time' = '2000-01-01')")
    assert consumed(runnel, "past", "new") == []

    # The reset has run, and does not run again.
    runnel("apply", "-f", RESOURCES)
    assert consumed(as_reader(node), "all", "declared") == [4]
    assert len(consumed(runnel, "current", "copying")) == 2
    assert [record.value for record in Confluent(node.kafka).consume("events", "kafka", 1)] == ["second"]
    post_once(node)
    assert stored(runnel, "once") == [1, 2]

    runnel("write", "readings", stdin="sensor,n\nc,5\n")
    runnel("write", "ticks", stdin="time,n\n2000,101\n61000,7\n")
    runnel("write", "later", stdin="n\n9\n")
    expected = {"latest": [2, 4, 5], "total": [15], "minutes": [204], "pairs": [101] * 4, "waiting": [9]}
    await_value(lambda: {name: stored(runnel, name) for name in expected}, expected)
    assert consumed(runnel, "thinned", "sampling") == [7]


def format_of(folder):
    return int((folder / "format").read_text())


def check_all(folder):
    version = format_of(folder / "node")
    if version >= 2:
        [nobody] = free_addresses(1)
        with serving(folder / "forwarder", "--forward-to", f"http://{nobody}") as (address, _):
            assert inputs_at(address) == INPUTS

    with listening(folder / "node") as node:
        assert failure(as_reader(node), "sql", "(scan all from readings)") == ""
        assert "SELECT" in failure(as_reader(node), "sql", "(scan all from ticks)")
        check(node, version, folder)
        with serving(folder / "forwarder", "--forward-to", f"http://{node.grpc}") as (address, _):
            assert len(Runnel.at(address)("buffer", "list")) == 1
            await_value(lambda: stored(node.runnel, "once"), [1, 2, 3])
    assert format_of(folder / "node") == format_of(folder / "forwarder") == VERSIONS[-1]

    for number, backup in enumerate([[str(folder / "backup")], backups_in(folder)][:version]):
        [peers] = free_addresses(1)
        with listening(folder / f"restored-{number}", "--join", peers, "--peer-listen", peers) as node:
            node.runnel("restore", *backup)
            check(node, version, folder)


@pytest.mark.parametrize("version", VERSIONS)
def test_what_a_release_stored_opens_whole(version, tmp_path):
    with tarfile.open(FORMATS / f"{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert format_of(tmp_path / "node") == version
    check_all(tmp_path)


def test_what_this_version_stores_passes_the_same_checks(tmp_path, tmp_path_factory):
    fill(tmp_path, tmp_path_factory.mktemp("scratch"))
    if NEW_SAMPLE:
        with tarfile.open(NEW_SAMPLE, "x:xz") as archive:
            for path in sorted(tmp_path.iterdir()):
                archive.add(path, path.name, filter=lambda entry: None if entry.name.endswith("/ballast") else entry)
    assert (FORMATS / f"{format_of(tmp_path / 'node')}.tar.xz").exists()
    check_all(tmp_path)
