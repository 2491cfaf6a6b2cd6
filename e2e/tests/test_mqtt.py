"""Devices that publish with MQTT."""

import json
import queue
import random
import socket
import subprocess

import pytest
from paho.mqtt.client import MQTTv5, MQTTv311

from harness.commands import WAIT_SECONDS, Failed, Runnel, await_value, failure, free_addresses, serving
from harness.doors import by_command, postgres
from harness.mqtt import DUPLICATE, PUBLISH_AT_QOS_2, RELEASE, connected, packet, paho, publish, text
from harness.nodes import declare_stream, listening, scaled, started
from harness.tls import secured

FLEET = "partitions: 4, input: {mqttTopic: 'plant/{site}/{device}/telemetry'}"
START_MS = 1_790_000_000_000


def count(node, table):
    query = f"SELECT count(*) FROM {table}"
    return 0 if failure(node.runnel, "sql", query) else by_command(node, query)[0][0]


@pytest.mark.parametrize("version", ["mqttv311", "mqttv5"])
def test_a_reading_goes_in_at_every_qos_and_comes_out_through_postgres(node, version):
    for qos in range(3):
        publish(
            node.mqtt, "plant/readings", json.dumps({"qos": qos, "temp": 20 + qos / 2}), "-V", version, "-q", str(qos)
        )
    await_value(lambda: count(node, "plant.readings"), 3)
    with postgres(node) as connection:
        assert connection.execute("SELECT temp FROM plant.readings ORDER BY qos").fetchall() == [(20,), (20.5,), (21,)]


def test_a_fleets_own_topics_become_tags_and_payloads_follow_the_input_settings(node):
    settings = (
        "mqttTopic: 'plant/{site}/+/{device}', timeColumn: at, timeFormat: '%d.%m.%Y %H:%M', timeZone: Europe/Berlin"
    )
    declare_stream(node.runnel, "fleet", f"input: {{{settings}}}")
    declare_stream(node.runnel, "switches", "input: {mqttTopic: 'plant/{site}/switch/{device}'}")
    publish(node.mqtt, "plant/north/x/pump", '{"at": "02.03.2026 09:00", "motor": {"rpm": 900}}')
    publish(node.mqtt, "plant/north/switch/door", "OPEN")
    assert by_command(node, "SELECT * FROM fleet") == [["2026-03-02T08:00:00Z", "north", "pump", 900]]
    assert by_command(node, "SELECT site, device, value FROM switches") == [["north", "door", "OPEN"]]
    with pytest.raises(Failed, match="already goes to default.fleet"):
        declare_stream(node.runnel, "twin", "input: {mqttTopic: 'plant/{a}/{b}/{c}'}")


def test_what_cannot_be_used_is_acknowledged_and_kept_with_its_topic(node):
    declare_stream(node.runnel, "fixed", "columns: [{name: temp, type: double}], allowNewColumns: false")
    node.runnel("sql", "copied := fixed -> (store stream)")
    strays = ["default/no/such/route", "default/copied"]
    bad = ['{"temp": "warm"}', '{"temp": 1', "offline", '{"tmep": 1}', ""]
    with paho(node.mqtt) as client:
        sent = [client.publish("default/fixed", payload, 1) for payload in ['{"temp": 1}', *bad, '{"temp": 2}']]
        sent += [client.publish(topic, "1", 1) for topic in strays]
        await_value(lambda: all(message.is_published() for message in sent), True)
    assert by_command(node, "SELECT temp FROM fixed") == [[1], [2]]
    rejected = [json.loads(row) for [row] in by_command(node, "SELECT row FROM _rejected")]
    expected = [("default/fixed", payload) for payload in bad] + [(topic, "1") for topic in strays]
    assert sorted((row["topic"], row["text"]) for row in rejected) == sorted(expected)


@pytest.mark.parametrize("protocol", [MQTTv311, MQTTv5])
def test_subscribing_is_refused(node, protocol):
    answers = queue.Queue()
    with paho(node.mqtt, protocol=protocol) as client:
        client.on_subscribe = lambda _client, _data, _id, codes, _properties: answers.put(codes)
        client.subscribe("plant/#")
        assert [code.is_failure for code in answers.get(timeout=WAIT_SECONDS)] == [True]


def test_a_message_of_qos_2_is_stored_once_and_its_id_can_then_be_used_again(node):
    def send(link, kind, body):
        link.sendall(packet(kind, body))
        assert link.recv(4)[2:] == b"\0\7"

    message = text("default/doors") + b"\0\7" + b"1"
    with connected(node.mqtt, "door", flags=0) as link:
        send(link, PUBLISH_AT_QOS_2, message)
    with connected(node.mqtt, "door", flags=0) as link:
        send(link, PUBLISH_AT_QOS_2 | DUPLICATE, message)
        assert count(node, "doors") == 1
        send(link, RELEASE, b"\0\7")
        send(link, PUBLISH_AT_QOS_2 | DUPLICATE, message)
        assert count(node, "doors") == 2


def test_the_will_of_a_silent_device_is_stored_and_that_of_one_that_leaves_is_not(node):
    with connected(node.mqtt, "polite", 6, text("default/status") + text("left")) as link:
        link.sendall(packet(0xE0, b""))
        assert link.recv(1) == b""
    with connected(node.mqtt, "silent", 6, text("default/status") + text("lost"), keep_alive=1) as link:
        assert link.recv(1) == b""
    await_value(lambda: count(node, "status"), 1)
    assert by_command(node, "SELECT value FROM status") == [["lost"]]


def test_a_malformed_or_huge_packet_costs_only_its_connection(node):
    chance = random.Random(1)
    frames = [packet(kind << 4 | 2, chance.randbytes(kind % 3)) for kind in [0, 1, 2, 3, 4, 9, 15]]
    for frame in [*frames, b"\x30\xff\xff\xff\x7f", b"\x30\xff\xff\xff\xff\xff"]:
        with connected(node.mqtt, "noise") as link:
            link.sendall(frame)
            link.shutdown(socket.SHUT_WR)
            assert link.recv(1) == b""
    publish(node.mqtt, "default/sound", "1")
    assert count(node, "sound") == 1


@pytest.mark.parametrize("qos", [1, 2])
def test_nothing_is_lost_and_each_device_stays_in_order_through_a_nodes_kill(tmp_path, qos):
    with scaled([tmp_path / str(ordinal) for ordinal in range(3)]) as nodes:
        node = nodes.node(1)
        declare_stream(node.runnel, "fleet", FLEET)
        with paho(nodes.mqtts[0], client_id="gateway", clean_session=False) as client:
            readings = [
                (f"plant/north/d{n % 5}/telemetry", json.dumps({"ts": START_MS + n, "n": n})) for n in range(600)
            ]
            sent = [client.publish(topic, payload, qos) for topic, payload in readings]
            sent[100].wait_for_publish(WAIT_SECONDS)
            nodes.restart(0)
            await_value(lambda: all(message.is_published() for message in sent), True)
        rows = by_command(node, 'SELECT device, n FROM fleet ORDER BY device, "offset"')
    expected = sorted((f"d{n % 5}", n) for n in range(600))
    assert list(dict.fromkeys(map(tuple, rows))) == expected
    assert qos == 1 or len(rows) == len(expected)


def test_what_mosquitto_pub_is_told_is_stored_survives_a_kill(tmp_path):
    with started([tmp_path]) as nodes:
        publish(nodes.mqtts[0], "default/last", "1")
        nodes.restart(0)
        await_value(lambda: count(nodes.node(0), "last"), 1)


def test_a_forwarder_buffers_a_fleets_topics_through_an_outage_and_its_own_restart(tmp_path):
    [address] = free_addresses(1)
    with started([tmp_path / "node"]) as nodes:
        declare_stream(nodes.node(0).runnel, "fleet", FLEET)
        flags = "--forward-to", nodes.address, "--mqtt", address
        with serving(tmp_path / "site", *flags):
            publish(address, "plant/north/pump/telemetry", '{"n": 1}')
            nodes.kill(0)
        with serving(tmp_path / "site", *flags):
            publish(address, "plant/south/fan/telemetry", '{"n": 2, "new": true}')
            nodes.start(0)
            await_value(lambda: count(nodes.node(0), "fleet"), 2)
        rows = by_command(nodes.node(0), "SELECT site, device, n, new FROM fleet ORDER BY n")
        assert rows == [["north", "pump", 1, None], ["south", "fan", 2, True]]


def test_devices_need_tls_a_password_and_a_grant(tmp_path):
    user = """
apiVersion: v1
kind: Secret
metadata: {name: given}
stringData: {password: a long enough password}
---
apiVersion: runnel.dev/v1alpha1
kind: User
metadata: {name: pump}
spec: {passwordSecret: {name: given, key: password}, grants: [{privileges: [INSERT], database: plant, table: readings}]}
"""
    with listening(tmp_path / "data", *secured(tmp_path)) as node:
        (tmp_path / "address").write_text(f"https://{node.grpc.removeprefix('https://')}")
        root = Runnel([node.runnel.prefix[0], f"--credentials={tmp_path}"])
        root("apply", "--filename=-", stdin=user)
        tls, login = ["--cafile", f"{tmp_path}/ca.crt"], ["-u", "pump", "-P", "a long enough password"]

        def refusal(topic, *flags):
            host, port = node.mqtt.split(":")
            command = ["mosquitto_pub", "-h", host, "-p", port, "-t", topic, "-m", "1", "-q", "1", "-V", "5", *flags]
            return subprocess.run(command, capture_output=True, text=True, timeout=WAIT_SECONDS, check=False).stderr

        assert "Not authorized" in refusal("plant/readings", *login)
        assert "Bad User Name or Password" in refusal("plant/readings", *tls)
        assert "Bad User Name or Password" in refusal("plant/readings", *tls, "-u", "pump", "-P", "a guess")
        assert "Not authorized" in refusal("plant/other", *tls, *login)
        assert refusal("plant/readings", *tls, *login) == ""
        publish(node.mqtt, "fleet/pump/status", "online", *tls, *login)
        assert root("sql", "SELECT source FROM plant._rejected") == [{"source": "plant.readings"}]
        assert root("sql", "SELECT value FROM plant.readings") == [{"value": 1}]
