"""MQTT clients: two that others wrote, and packets by hand for what those will not send."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from .commands import WAIT_SECONDS, await_value, run

PUBLISH_AT_QOS_2, DUPLICATE, RELEASE = 0x34, 0x08, 0x62


def publish(address: str, topic: str, payload: str, *flags: str) -> None:
    host, port = address.split(":")
    run("mosquitto_pub", "-h", host, "-p", port, "-t", topic, "-m", payload, "-q", "1", *flags)


@contextmanager
def paho(address: str, **options: Any) -> Iterator[Client]:
    host, port = address.split(":")
    client = Client(CallbackAPIVersion.VERSION2, **options)
    client.reconnect_delay_set(1, 1)
    client.connect(host, int(port))
    client.loop_start()
    try:
        await_value(client.is_connected, True)
        yield client
    finally:
        client.disconnect()
        client.loop_stop()


def text(string: str) -> bytes:
    return struct.pack(">H", len(string)) + string.encode()


def packet(kind: int, body: bytes) -> bytes:
    """For a body of under 128 bytes."""
    return bytes([kind, len(body)]) + body


def connected(address: str, client: str, flags: int = 2, rest: bytes = b"", keep_alive: int = 0) -> socket.socket:
    """A connection of version 3.1.1 that has been accepted."""
    host, port = address.split(":")
    link = socket.create_connection((host, int(port)), WAIT_SECONDS)
    link.sendall(packet(0x10, text("MQTT") + struct.pack(">BBH", 4, flags, keep_alive) + text(client) + rest))
    assert link.recv(4)[3] == 0
    return link
