"""Three nodes on loopback: how long writes pause under each fault, and whether load alone causes elections."""

import json
import os
import signal
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

from confluent_kafka import Producer

from harness.commands import WAIT_SECONDS, Runnel, await_value, running
from harness.nodes import Nodes, declare_stream, scaled

from .load import Figures, Settings

WATCH_SECONDS = 8
KAFKA_TIMEOUT_MS = 2_000
SATURATED_SECONDS = 600


@contextmanager
def balanced(settings: Settings) -> Iterator[Nodes]:
    """A cluster in which each node leads some regions, and node 0 the catalog too."""
    with settings.scratch() as folder, scaled([folder / name for name in "abc"]) as nodes:
        runnel = Runnel.at(nodes.address)
        await_value(lambda: min(node["Leaders"] for node in runnel("cluster", "status")), 2)
        yield nodes


def kill(nodes: Nodes, ordinal: int) -> None:
    nodes.kill(ordinal)


def freeze(nodes: Nodes, ordinal: int) -> None:
    os.kill(nodes.pids[ordinal], signal.SIGSTOP)


def longest_wait(settings: Settings, fault: Callable[[Nodes, int], None], ordinal: int) -> float:
    """In milliseconds, for a writer that is connected to node 0, and touches every region with each batch."""
    with balanced(settings) as nodes:
        runnel = Runnel.at(",".join(address for address, _ in nodes.running.values()))
        with running(*runnel.prefix, "bench", "--batch-rows=100", "--interval=10ms") as writer:
            time.sleep(WATCH_SECONDS)
            fault(nodes, ordinal)
            time.sleep(WATCH_SECONDS)
            writer.send_signal(signal.SIGINT)
            return float(json.loads(writer.communicate(timeout=WAIT_SECONDS)[0])["LongestWaitMilliseconds"])


def longest_kafka_wait(settings: Settings, fault: Callable[[Nodes, int], None]) -> float:
    """The longest time without an acknowledgement in any one partition, in milliseconds."""
    with balanced(settings) as nodes:
        Runnel.at(nodes.address)("sql", "events := (topic partitions = 8)")
        producer = Producer(
            {
                "bootstrap.servers": ",".join(nodes.brokers),
                "enable.idempotence": True,
                "request.timeout.ms": KAFKA_TIMEOUT_MS,
                "socket.timeout.ms": KAFKA_TIMEOUT_MS,
                "log_level": 0,
            }
        )
        acknowledged: list[list[float]] = [[] for _ in range(8)]

        def produce(seconds: float) -> None:
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                for partition, times in enumerate(acknowledged):
                    producer.produce(
                        "events",
                        b"x",
                        partition=partition,
                        on_delivery=lambda *_, times=times: times.append(time.monotonic()),
                    )
                producer.poll(0)
                time.sleep(0.01)

        produce(2)
        fault(nodes, 0)
        produce(2 * WATCH_SECONDS)
        end = time.monotonic()
        producer.purge()
        return 1_000 * max(later - earlier for times in acknowledged for earlier, later in pairwise([*times, end]))


def measure(settings: Settings) -> Figures:
    figures = {}
    for name, fault in [("killed", kill), ("frozen", freeze)]:
        figures[f"the longest wait with the writer's node {name}, ms"] = longest_wait(settings, fault, 0)
        figures[f"the longest wait with another node {name}, ms"] = longest_wait(settings, fault, 1)
        figures[f"the same for Kafka with a timeout of {KAFKA_TIMEOUT_MS} ms, {name}"] = longest_kafka_wait(
            settings, fault
        )
    return figures


def terms(nodes: Nodes) -> float:
    """The sum of the Raft terms, which each election raises."""
    with urllib.request.urlopen(f"http://{nodes.https[0]}/metrics") as page:
        return sum(float(line.split()[-1]) for line in page if line.startswith(b"runnel_raft_term"))


def elections(settings: Settings) -> Figures:
    """With two busy loops for each core, and a writer at full speed."""
    with balanced(settings) as nodes, ExitStack() as stack:
        runnel = Runnel.at(nodes.address)
        declare_stream(runnel, "rows", "partitions: 8, retention: {bytes: 200000000}")
        before = terms(nodes)
        for _ in range(2 * len(os.sched_getaffinity(0))):
            stack.enter_context(running("sh", "-c", "while :; do :; done"))
        writer = stack.enter_context(running(*runnel.prefix, "bench", "--stream=rows", f"--rows={10**12}"))
        time.sleep(SATURATED_SECONDS)
        assert writer.poll() is None
        return {f"elections in {SATURATED_SECONDS} s with every core busy": terms(nodes) - before}
