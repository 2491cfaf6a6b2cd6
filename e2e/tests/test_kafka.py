"""Kafka clients against one node."""

import json
import random
import socket
import struct
import time

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from harness.commands import WAIT_SECONDS, Failed, await_value, run
from harness.kafka import Confluent, KafkaPython, Kcat, Read, take

HOT = """
readings := (topic partitions = 2)
hot := readings -> (project json_string("sensor", val) as sensor, json_int("temp", val) as temp)
    -> (filter by temp % 3 == 0) -> (kafka out)
"""


def pinned(*version):
    """Older clients use older versions of each request."""
    return pytest.param(lambda brokers: KafkaPython(brokers, {"api_version": version}), id=f"as-of-{version}")


@pytest.mark.parametrize("connect", [Kcat, Confluent, KafkaPython, pinned(0, 11), pinned(1, 1), pinned(2, 0)])
def test_json_is_produced_parsed_filtered_and_consumed_across_the_gaps(node, connect):
    node.runnel("sql", HOT)
    client = connect(node.kafka)

    def flow(temps):
        client.produce("readings", [json.dumps({"sensor": "a", "temp": temp}) for temp in temps])
        kept = [temp for temp in temps if temp % 3 == 0]
        read = client.consume("hot", "cooling", len(kept))
        assert [(record.offset, json.loads(record.value)["temp"]) for record in read] == [(temp, temp) for temp in kept]

    flow(range(200))
    flow(range(200, 250))
    [shown] = node.runnel("sql", "SHOW SUBSCRIPTIONS DETAILS ON hot")
    assert (shown["ConsumerGroupName"], shown["LagRows"], shown["CommittedRows"]) == ("cooling", 0, 84)


def test_a_tombstone_deletes_its_key_for_subscribers_and_kafka_consumers(node):
    node.runnel(
        "sql",
        """changes := (topic partitions = 2)
        raw := changes -> (store table by key)
        raw_out := raw -> (kafka out)
        parsed := changes -> (project to_string(key) as id, json_int("n", val) as n) -> (store table by id)
        parsed_out := parsed -> (kafka out)
        keyless_out := parsed -> (project n) -> (kafka out);
        CREATE TOPIC parsed WITH ('mode' = 'live', 'table' = 'parsed', 'column' = 'id')""",
    )

    def subscribed(*flags):
        return [(row["id"], row["_deleted"]) for row in node.runnel("consume", "--topic=parsed", "--group=g", *flags)]

    def records(topic):
        return Kcat(node.kafka)("-C", "-t", topic, "-c", "2", "-Z", "-f", "%k|%s\n").splitlines()

    assert subscribed("--idle=1s") == []
    Kcat(node.kafka)("-P", "-t", "changes", "-K", "|", "-Z", stdin='a|{"n":1}\na|\n')
    assert subscribed("--max-rows=2", f"--idle={WAIT_SECONDS}s") == [("a", False), ("a", True)]
    assert node.runnel("sql", "(scan all from parsed)") == []
    assert records("raw_out") == ['a|{"n":1}', "a|NULL"]
    assert records("parsed_out")[1] == '{"id":"a"}|NULL'
    assert records("keyless_out")[1].endswith('"n":1,"_deleted":true}')


@pytest.mark.parametrize("connect", [Kcat, Confluent, KafkaPython])
def test_the_usual_compressions_are_read(node, connect):
    node.runnel("sql", "packed := (topic partitions = 1)")
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    values = {codec: [f"{codec} {n} " * 50 for n in range(200)] for codec in codecs}
    for codec in codecs:
        connect(node.kafka).produce("packed", values[codec], codec)
    assert [record.value for record in Kcat(node.kafka).consume("packed", "g", 800)] == [
        value for codec in codecs for value in values[codec]
    ]


def test_keys_headers_times_and_null_against_empty_survive(node):
    node.runnel("sql", "db.raw := (topic partitions = 1)")
    records = [
        {"key": None, "value": None, "headers": None, "timestamp": 1},
        {"key": b"", "value": b"", "headers": [("a", b"1"), ("a", b""), ("b", None)], "timestamp": 1_700_000_000_123},
        {"key": b"\xff\x00", "value": b"\x00", "headers": [("é", b"\xfe")], "timestamp": 1_600_000_000_000},
    ]
    client = Confluent(node.kafka)
    assert [report.offset() for report in client.send("db.raw", records)] == [0, 1, 2]
    with client.consumer("g") as consumer:
        consumer.assign([TopicPartition("db.raw", 0)])
        read = take(consumer, 3)
    assert [
        {"key": record.key(), "value": record.value(), "headers": record.headers(), "timestamp": record.timestamp()[1]}
        for record in read
    ] == records
    assert [
        row["h"] for row in node.runnel("sql", '(scan all from db.raw) -> (project kafka_header("a", hdrs) as h)')
    ] == [None, "", None]


def test_offsets_are_found_by_time_and_retention_moves_the_first(node):
    node.runnel("sql", "timed := (topic partitions = 1); brief := (topic partitions = 1 retention = 1s)")
    client = Confluent(node.kafka)
    for times in [[10, 30], [20, 50, 40], [45]]:
        client.send("timed", [{"value": "x", "timestamp": time_ms} for time_ms in times])
    client.produce("brief", ["old", "old"])
    with client.consumer("g") as consumer:
        found = [
            consumer.offsets_for_times([TopicPartition("timed", 0, time_ms)])[0].offset
            for time_ms in [0, 11, 31, 50, 51]
        ]
        assert found == [0, 1, 3, 3, -1]
        assert consumer.get_watermark_offsets(TopicPartition("timed", 0)) == (0, 6)
        await_value(lambda: consumer.get_watermark_offsets(TopicPartition("brief", 0)), (2, 2))
    with client.consumer("g", auto_offset_reset="error") as consumer:
        consumer.assign([TopicPartition("brief", 0, 0)])
        assert "Offset out of range" in consumer.poll(WAIT_SECONDS).error().str()


def test_typed_rows_go_out_as_json_keyed_by_their_tags(node):
    node.runnel("write", "typed", "--tags=site", stdin="time,site,temp\n2024-03-01,a,0.5\n")
    node.runnel("sql", "out := typed -> (backfill) -> (kafka out)")
    value = '{"event_time":"2024-03-01T00:00:00Z","site":"a","temp":0.5}'
    assert Kcat(node.kafka).consume("out", "g", 1) == [Read(0, 0, '{"site":"a"}', value)]


def test_one_name_has_both_halves_with_other_partitions_and_the_rest_is_refused(node):
    node.runnel("write", "plain", stdin="n\n1\n")
    node.runnel(
        "sql",
        "both := (kafka in partitions 1) -> (partition by key partitions 3) -> (kafka out); out := plain -> (kafka out)",
    )
    client = Confluent(node.kafka)
    reports = client.send("both", [{"key": str(n), "value": str(n)} for n in range(60)], enable_idempotence=True)
    assert [report.error() for report in reports] == [None] * 60
    assert sorted(int(record.value) for record in client.consume("both", "g", 60)) == list(range(60))

    assert sorted(AdminClient(client.configured()).list_topics(timeout=WAIT_SECONDS).topics) == ["both", "out", "plain"]
    assert client.send("out", [{"value": "x"}])[0].error().code() == KafkaError.TOPIC_EXCEPTION
    with pytest.raises(Failed, match="Unknown topic"):
        Kcat(node.kafka)("-C", "-t", "missing", "-e")
    with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED|UNSUPPORTED_FEATURE"):
        Producer(client.configured(transactional_id="t")).init_transactions(WAIT_SECONDS)


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_two_consumers_rebalance_and_show_in_sql_metrics_and_the_admin_client(node, strategy):
    node.runnel("sql", "work := (topic partitions = 4)")
    client, admin = Confluent(node.kafka), AdminClient({"bootstrap.servers": node.kafka})

    def shares(*consumers):
        for consumer in consumers:
            assert consumer.poll(0.05) is None
        return [len(member.assignment()) for member in consumers]

    with client.consumer("crew", partition_assignment_strategy=strategy, client_id="one") as one:
        one.subscribe(["work"])
        await_value(lambda: shares(one), [4])
        with client.consumer("crew", partition_assignment_strategy=strategy, client_id="two") as two:
            two.subscribe(["work"])
            await_value(lambda: shares(one, two), [2, 2])
            client.send("work", [{"value": str(n), "partition": n % 4} for n in range(40)])
            assert sorted(int(record.value()) for record in take(one, 20) + take(two, 20)) == list(range(40))
            two.commit(asynchronous=False)

            [shown] = node.runnel("sql", "SHOW SUBSCRIPTIONS DETAILS")
            assert (shown["TopicName"], shown["State"], shown["LagRows"]) == ("work", "Active", 20)
            assert sorted(name[:3] for name in shown["SubscribedConsumers"][1:-1].split(", ")) == ["one", "two"]
            metrics = run("curl", "-sS", f"{node.http}/metrics")
            assert 'runnel_subscription_lag_rows{topic="work",group="crew",protocol="kafka"} 20' in metrics
            described = admin.describe_consumer_groups(["crew"])["crew"].result()
            assert [len(member.assignment.topic_partitions) for member in described.members] == [2, 2]
            with pytest.raises(KafkaException, match="NON_EMPTY_GROUP"):
                admin.delete_consumer_groups(["crew"])["crew"].result()
            one.commit(asynchronous=False)
        await_value(lambda: shares(one), [4])

    assert [listed.group_id for listed in admin.list_consumer_groups().result().valid] == ["crew"]
    admin.delete_consumer_groups(["crew"])["crew"].result()
    assert node.runnel("sql", "SHOW SUBSCRIPTIONS DETAILS") == []


def test_what_clients_can_make_a_node_hold_is_bounded(node):
    node.runnel("sql", " ".join(f"wide{n:02} := (topic partitions = 1024)" for n in range(98)))
    topics = AdminClient({"bootstrap.servers": node.kafka}).list_topics(timeout=WAIT_SECONDS).topics
    errors = {name: topic.error.code() for name, topic in topics.items() if topic.error}
    assert errors == {"wide97": KafkaError.POLICY_VIOLATION}

    def commit(group, partitions, note=""):
        with Confluent(node.kafka).consumer(group) as consumer:
            consumer.commit(
                offsets=[TopicPartition(*partition, 0, note) for partition in partitions], asynchronous=False
            )

    # These all lie in one of the eight regions.
    partitions = [("wide00", index) for index in range(0, 1024, 8)]
    for group in "abcdefgh":
        commit(group, partitions, "x" * 4_095)
    with pytest.raises(KafkaException, match="INVALID_COMMIT_OFFSET_SIZE"):
        commit("i", partitions, "x" * 4_095)
    commit("a", partitions, "y" * 4_095)

    commit("j", [(f"wide{n:02}", 0) for n in range(88)])
    with pytest.raises(KafkaException, match="INVALID_COMMIT_OFFSET_SIZE"):
        commit("j", [("wide88", 0)])
    with Confluent(node.kafka).consumer("k") as consumer:
        consumer.subscribe(["wide00"])
        assert consumer.poll(WAIT_SECONDS).error().code() == KafkaError.GROUP_MAX_SIZE_REACHED


def test_a_waiting_fetch_gets_a_record_as_soon_as_it_is_stored(node):
    node.runnel("sql", "live := (topic partitions = 1)")
    client = Confluent(node.kafka)
    with client.consumer("g", fetch_wait_max_ms=30_000) as consumer:
        consumer.assign([TopicPartition("live", 0, 0)])
        began = time.monotonic()
        for n in range(7):
            client.produce("live", [str(n)])
            assert take(consumer, 1)[0].value() == str(n).encode()
        assert time.monotonic() - began < WAIT_SECONDS, "each fetch waited its time out"


def test_a_malformed_frame_costs_only_its_connection(node):
    node.runnel("sql", "sound := (topic partitions = 1)")
    host, port = node.kafka.split(":")
    chance = random.Random(1)
    bodies = [b"", b"\0", struct.pack(">hhihi", 3, 1, 1, -1, 2**31 - 1), struct.pack(">hhih", 99, 0, 1, -1)]
    bodies += [
        struct.pack(">hhih", key, 3, 1, -1) + b"\x7f" + chance.randbytes(40)
        for key in [0, 2, 3, 8, 9, 11]
        for _ in range(20)
    ]
    for frame in [struct.pack(">i", len(body)) + body for body in bodies] + [b"GET / HTTP/1.1\r\n\r\n"]:
        with socket.create_connection((host, int(port)), WAIT_SECONDS) as connection:
            connection.sendall(frame)
            connection.shutdown(socket.SHUT_WR)
            assert connection.recv(1) == b""
    Kcat(node.kafka).produce("sound", ["still here"])
    assert Kcat(node.kafka).consume("sound", "g", 1)[0].value == "still here"
