"""Kafka clients that make their own topics, or use ordinary streams as topics."""

import json

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, OffsetSpec

from harness.commands import WAIT_SECONDS, Failed, await_value
from harness.doors import by_command
from harness.kafka import Confluent, KafkaPython, Kcat, take
from harness.nodes import declare_stream


@pytest.fixture
def admin(node):
    return AdminClient({"bootstrap.servers": node.kafka})


def only(futures):
    [future] = futures.values()
    return future.result(WAIT_SECONDS)


def configs(admin, topic):
    entries = only(admin.describe_configs([ConfigResource("topic", topic)])).values()
    return {entry.name: entry.value for entry in entries if not entry.is_read_only}


def alter(admin, topic, name, value):
    change = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    only(admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[change])]))


@pytest.mark.parametrize("connect", [Kcat, Confluent, KafkaPython])
def test_json_is_produced_to_a_typed_stream_and_consumed_from_it(node, connect):
    declare_stream(node.runnel, "typed", "partitions: 3, columns: [{name: site, type: string, category: tag}]")
    readings = [{"ts": 1_790_000_000 + n, "site": f"s{n % 7}", "n": n} for n in range(300)]
    connect(node.kafka).produce("typed", [json.dumps(reading) for reading in readings])
    assert by_command(node, "SELECT count(*), min(time) FROM typed") == [[300, "2026-09-21T14:13:20Z"]]
    read = connect(node.kafka).consume("typed", "g", 300)
    assert sorted(json.loads(record.value)["n"] for record in read) == list(range(300))
    assert len({(record.key, record.partition) for record in read}) == 7


def test_a_bad_value_is_refused_or_set_aside_as_its_stream_says(node):
    declare_stream(node.runnel, "strict", "columns: [{name: n, type: int32}]")
    declare_stream(node.runnel, "lenient", "columns: [{name: n, type: int32}], input: {badRows: set-aside}")
    client = Confluent(node.kafka)
    assert client.send("strict", [{"value": '{"n": "x"}'}])[0].error().code() == KafkaError.INVALID_RECORD
    client.produce("lenient", ['{"n": 1}', '{"n": "x"}'])
    assert by_command(node, "SELECT n FROM strict UNION ALL SELECT n FROM lenient") == [[1]]
    assert by_command(node, "SELECT source FROM _rejected") == [["default.lenient"]]


def test_only_what_can_be_consumed_is_listed_and_a_table_is_refused(node, admin):
    node.runnel(
        "sql",
        "inbound := (kafka in partitions 1); latest := inbound -> (store table by key); kept := inbound -> (store stream)",
    )
    assert list(admin.list_topics(timeout=WAIT_SECONDS).topics) == ["kept"]
    Confluent(node.kafka).produce("inbound", ["x"])
    assert admin.list_topics("latest", WAIT_SECONDS).topics["latest"].error.code() == KafkaError.TOPIC_EXCEPTION
    with pytest.raises(KafkaException, match="is a table"):
        configs(admin, "latest")
    with pytest.raises(Failed, match="Invalid topic"):
        Kcat(node.kafka)("-C", "-t", "latest", "-e")


def test_a_topic_is_created_configured_and_deleted(node, admin):
    name = "dbserver1.inventory.Customers"
    only(admin.create_topics([NewTopic(name, 2)], validate_only=True))
    only(admin.create_topics([NewTopic(name, 2, 3, config={"retention.bytes": "1000000"})]))
    with pytest.raises(KafkaException, match="TOPIC_ALREADY_EXISTS"):
        only(admin.create_topics([NewTopic(name)]))
    with pytest.raises(KafkaException, match="would have no effect"):
        only(admin.create_topics([NewTopic("other", config={"segment.ms": "1"})]))
    assert [(topic.topic, len(topic.partitions)) for topic in admin.list_topics().topics.values()] == [(name, 2)]
    client = Confluent(node.kafka)
    client.produce(name, ["a", "b"])
    assert [record.value for record in client.consume(name, "g", 2)] == ["a", "b"]

    alter(admin, name, "retention.ms", "1")
    assert configs(admin, name) == {"cleanup.policy": "delete", "retention.ms": "1", "retention.bytes": "1000000"}
    await_value(lambda: only(admin.list_offsets({TopicPartition(name, 0): OffsetSpec.earliest()})).offset, 2)
    only(admin.delete_topics([name]))
    assert admin.list_topics().topics == {}


def test_what_a_resource_owns_cannot_be_changed(node, admin):
    declare_stream(node.runnel, "owned")
    with pytest.raises(KafkaException, match="belongs to Stream"):
        alter(admin, "owned", "retention.ms", "1")
    with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
        only(admin.delete_topics(["owned"]))
    assert configs(admin, "owned")["retention.ms"] == "-1"


def test_a_compacted_topic_keeps_each_keys_last_record(node, admin):
    only(admin.create_topics([NewTopic("offsets", config={"cleanup.policy": "compact", "retention.ms": "1"})]))
    client = Confluent(node.kafka)
    assert client.send("offsets", [{"value": "keyless"}])[0].error().code() == KafkaError.INVALID_RECORD
    for key, value in [("a", "1"), ("a", "2"), ("b", "1"), ("a", "3")]:
        client.send("offsets", [{"key": key, "value": value}])
    with client.consumer("g", auto_offset_reset="error") as consumer:
        await_value(lambda: consumer.get_watermark_offsets(TopicPartition("offsets", 0))[0] > 0, True)
        consumer.assign([TopicPartition("offsets", 0, 0)])
        read = take(consumer, 1)
        read += take(consumer, 3 - read[0].offset())
    assert {record.key(): record.value() for record in read} == {b"a": b"3", b"b": b"1"}


def test_the_record_with_the_greatest_time_is_found(node, admin):
    node.runnel("sql", "timed := (topic partitions = 1)")
    Confluent(node.kafka).send("timed", [{"value": "x", "timestamp": millis} for millis in [10, 50, 20]])
    found = only(admin.list_offsets({TopicPartition("timed", 0): OffsetSpec.max_timestamp()}))
    assert (found.offset, found.timestamp) == (1, 50)


def test_a_producer_goes_on_after_its_topic_is_made_again(node, admin):
    producer, errors = Producer(Confluent(node.kafka).configured(enable_idempotence=True)), []
    for _ in range(2):
        only(admin.create_topics([NewTopic("again")]))
        producer.produce("again", "x", on_delivery=lambda error, _: errors.append(error))
        producer.flush(WAIT_SECONDS)
        only(admin.delete_topics(["again"]))
    assert errors == [None, None]


def test_a_static_member_restarts_without_a_rebalance(node):
    node.runnel("sql", "work := (topic partitions = 4)")
    client, assignments = Confluent(node.kafka), []

    def shares(*consumers):
        for consumer in consumers:
            consumer.poll(0.05)
        return [len(consumer.assignment()) for consumer in consumers]

    with client.consumer("crew", group_instance_id="one") as one:
        one.subscribe(["work"], on_assign=lambda _, partitions: assignments.append(len(partitions)))
        await_value(lambda: shares(one), [4])
        for _ in range(2):
            with client.consumer("crew", group_instance_id="two") as two:
                two.subscribe(["work"])
                await_value(lambda two=two: shares(one, two), [2, 2])
    assert assignments == [4, 2]


def test_fetches_are_compressed(node):
    node.runnel("sql", "packed := (topic partitions = 1)")
    received = [0]
    client = Confluent(node.kafka, {"stats_cb": lambda text: received.append(json.loads(text)["rx_bytes"])})
    client.produce("packed", ["a reading " * 100] * 1_000)
    with client.consumer("g", statistics_interval_ms=50) as consumer:
        consumer.assign([TopicPartition("packed", 0, 0)])
        take(consumer, 1_000)
        seen = len(received)
        await_value(lambda: consumer.poll(0.05) or len(received) > seen + 2, True)
    assert 0 < received[-1] < 100_000
