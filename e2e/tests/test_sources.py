"""Sources without Kubernetes, each against the real system."""

import json
import re
import signal

import pytest

from harness.commands import WAIT_SECONDS, Runnel, await_value, failure
from harness.connectors import apply, await_log, connector, declare_readings, readings, resource, restart_each, sending
from harness.curl import curl
from harness.kafka import Confluent
from harness.mqtt import paho, publish
from harness.nodes import started
from harness.outside import mosquitto


@pytest.fixture
def nodes(tmp_path):
    with started([tmp_path / "data"]) as nodes:
        yield nodes


def stored(nodes, query="SELECT n FROM plant.readings ORDER BY n"):
    runnel = Runnel.at(nodes.address)
    return [] if failure(runnel, "sql", query) else [tuple(row.values()) for row in runnel("sql", query)]


def source(**spec):
    return resource("Source", "in", stream="plant.readings", **spec)


def test_every_mqtt_message_is_stored_through_kills(nodes, tmp_path):
    declare_readings(Runnel.at(nodes.address))

    def send(numbers):
        sent = [device.publish("fleet/a", json.dumps(row), qos=1) for row in readings(numbers)]
        await_value(lambda: all(message.mid in acknowledged for message in sent), True)

    acknowledged = set()
    with (
        mosquitto() as (broker, address),
        connector(tmp_path, nodes.address, source(mqtt={"url": f"mqtt://{address}", "topics": ["fleet/#"]})) as program,
        paho(address) as device,
    ):
        device.on_publish = lambda _client, _data, mid, *_: acknowledged.add(mid)
        # Killed outright, Mosquitto itself loses what it has acknowledged since it last saved.
        broker.crash = signal.SIGTERM
        await_log(program, "running")
        with sending(send, rows=50) as sent:
            restarts = [program.restart, lambda: nodes.restart(0), broker.restart, program.restart]
            restart_each(restarts, lambda: len(stored(nodes)))
        await_value(lambda: sorted({n for (n,) in stored(nodes)}), sent)


def test_mqtt_payloads_are_read_by_the_streams_input_settings(nodes, tmp_path):
    settings = {"mqttTopic": "fleet/{device}", "nullWords": ["-999"]}
    apply(Runnel.at(nodes.address), resource("Stream", "readings", database="plant", table="readings", input=settings))
    with (
        mosquitto() as (_, address),
        connector(tmp_path, nodes.address, source(mqtt={"url": f"mqtt://{address}", "topics": ["fleet/#"]})) as program,
    ):
        await_log(program, "running")
        for topic, payload in [("a", '{"n": 1}'), ("b", '{"n": '), ("c/d", '{"n": 2}'), ("e", '{"n": -999}')]:
            publish(address, f"fleet/{topic}", payload)
        await_value(lambda: stored(nodes, "SELECT device, n FROM plant.readings ORDER BY 1"), [("a", 1), ("e", None)])
        await_value(lambda: stored(nodes, "SELECT count(*) FROM plant._rejected"), [(2,)])


def test_each_kafka_record_is_stored_once_through_kills(nodes, tmp_path):
    declare_readings(Runnel.at(nodes.address))
    with started([tmp_path / "kafka"]) as other:
        Runnel.at(other.address)("sql", "events := (topic partitions = 3)")

        def send(numbers):
            records = [{"value": json.dumps(row), "partition": row["n"] % 3} for row in readings(numbers)]
            settings = {"enable_idempotence": True, "message_timeout_ms": WAIT_SECONDS * 1_000}
            assert not any(report.error() for report in Confluent(other.brokers[0]).send("events", records, **settings))

        reading = source(kafka={"brokers": other.brokers, "topics": ["events"]})
        with connector(tmp_path, nodes.address, reading) as program:
            with sending(send) as sent:
                restarts = [program.restart, lambda: nodes.restart(0), program.restart, lambda: other.restart(0)]
                restart_each(restarts, lambda: len(stored(nodes)))
                # As when a pod is replaced while its machine is only cut off.
                with connector(tmp_path, nodes.address, reading, replica="second"):
                    restart_each([program.restart], lambda: len(stored(nodes)))
            await_value(lambda: len(set(stored(nodes))), len(sent))
            await_value(
                lambda: re.findall(
                    r"runnel_connector_lag_rows{.*} (.*)", curl(f"http://{nodes.https[0]}/metrics").text
                ),
                ["0"],
            )
    assert [n for (n,) in stored(nodes)] == sent
