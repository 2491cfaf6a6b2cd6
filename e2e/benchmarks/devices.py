"""MQTT beside Mosquitto, and line protocol beside Runnel's own CSV."""

import random
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection

from harness import mqtt, outside
from harness.commands import Runnel, free_addresses, serving
from harness.nodes import declare_stream
from harness.usage import resident_megabytes

from .load import Figures, Server, Settings

MESSAGES = 400_000
# What simple firmware has, and paho's default.
IN_FLIGHT = [1, 20]
IDLE_CONNECTIONS = 10_000
REQUESTS, LINES, WRITERS = 400, 5_000, 4


@contextmanager
def node(settings: Settings, port: str) -> Iterator[tuple[Runnel, str, int]]:
    """The node's command, the address of its `port`, and its process."""
    [address] = free_addresses(1)
    with settings.scratch() as folder, serving(folder, port, address) as (grpc, process):
        yield Runnel.at(grpc), address, process.pid


@contextmanager
def mosquitto() -> Iterator[str]:
    """It keeps every message for a subscriber that is away. Without one, it would keep none."""
    with outside.mosquitto() as (_, address):
        with mqtt.connected(address, "subscriber", flags=0) as link:
            link.sendall(mqtt.packet(0x82, b"\0\1" + mqtt.text("plant/#") + b"\1"))
            link.recv(5)
        yield address


def publishing(settings: Settings) -> Figures:
    figures: Figures = {}
    for depth in IN_FLIGHT:
        with node(settings, "--mqtt") as (runnel, address, _):
            declare_stream(runnel, "readings", "input: {mqttTopic: 'plant/{site}/{device}/telemetry'}")
            own = Server("mqtt", address).rate("rows", MESSAGES, f"--depth={depth}")
            assert runnel("sql", "SELECT count(*) AS n FROM readings") == [{"n": MESSAGES}]
        with mosquitto() as address:
            other = Server("mqtt", address).rate("rows", MESSAGES, f"--depth={depth}")
        work = f"200 devices, {depth} in flight, messages/s"
        figures |= {f"{work}: Runnel": own, f"{work}: Mosquitto": other, f"{work}: over Mosquitto": own / other}
    return figures


def idle(settings: Settings) -> Figures:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with node(settings, "--mqtt") as (runnel, address, pid), ExitStack() as links:
        declare_stream(runnel, "readings")
        before = resident_megabytes(pid)
        for number in range(IDLE_CONNECTIONS):
            link = links.enter_context(mqtt.connected(address, f"sensor-{number}"))
            link.sendall(mqtt.packet(0x32, mqtt.text("default/readings") + b"\0\1" + b"21.5"))
            link.recv(4)
        return {"10,000 connections that have each published once, MB more": resident_megabytes(pid) - before}


def lines(settings: Settings) -> Figures:
    draw = random.Random(1)
    readings = [
        (f"sensor-{n % 1_000:05}", f"site-{n % 10}", f"{draw.gauss(20, 5):.2f}", n % 100, n) for n in range(LINES)
    ]
    csv = "device,site,temperature,humidity,state,time\n" + "".join(
        "{},{},{},{},running,@{:04}\n".format(*row) for row in readings
    )
    line = 'readings,device={},site={} temperature={},humidity={},state="running" @{:04}\n'

    def rate(path: str, body: str) -> float:
        bodies = [body.replace("@", str(179_000_000 + number)).encode() for number in range(REQUESTS)]
        with node(settings, "--http") as (runnel, address, _), ThreadPoolExecutor(WRITERS) as pool:

            def send(share: list[bytes]) -> None:
                connection = HTTPConnection(address)
                for request in share:
                    connection.request("POST", path, request, {"Content-Type": "text/csv"})
                    connection.getresponse().read()

            declare_stream(runnel, "readings")
            began = time.perf_counter()
            list(pool.map(send, [bodies[first::WRITERS] for first in range(WRITERS)]))
            seconds = time.perf_counter() - began
            assert runnel("sql", "SELECT count(*) AS n FROM readings") == [{"n": REQUESTS * LINES}]
        return REQUESTS * LINES / seconds

    as_csv = rate("/v1/write/default/readings?tags=device,site", csv)
    as_lines = rate("/write?db=default&precision=ms", "".join(line.format(*row) for row in readings))
    return {"CSV, rows/s": as_csv, "line protocol, rows/s": as_lines, "line protocol over CSV": as_lines / as_csv}


def measure(settings: Settings) -> Figures:
    return publishing(settings) | idle(settings) | lines(settings)
