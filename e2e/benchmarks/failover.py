"""Three nodes on Kubernetes: their idle cost, and the pause in writes under each fault."""

import json
import random
import secrets
import signal
import time
from collections.abc import Callable

from harness import faults
from harness.commands import WAIT_SECONDS, Runnel, await_value, running
from harness.kubernetes import Namespace
from harness.usage import cpu_seconds

from .load import Figures, Settings

PODS = ["plant-0", "plant-1", "plant-2"]
IDLE_SECONDS = 60
# A pause ends within this long, or the figure says so by being about as long.
WATCH_SECONDS = 6


def cpu_seconds_of_nodes(namespace: Namespace) -> list[float]:
    return [cpu_seconds(faults.pid_of(namespace, pod)) for pod in PODS]


def idle_percent(namespace: Namespace) -> float:
    before, started = cpu_seconds_of_nodes(namespace), time.monotonic()
    time.sleep(IDLE_SECONDS)
    after, elapsed = cpu_seconds_of_nodes(namespace), time.monotonic() - started
    return max(100 * (new - old) / elapsed for old, new in zip(before, after, strict=True))


def longest_wait(namespace: Namespace, fault: Callable[[], object]) -> int:
    """In milliseconds, for a writer that goes through the Service and touches every region with each batch."""
    namespace.await_nodes(3)
    await_value(lambda: min(node["leaders"] for node in namespace.status("storagecluster/plant")["nodes"]), 2)
    address, bench = f"https://plant.{namespace.name}.svc:7420", ["bench", "--batch-rows", "100", "--interval", "10ms"]
    with (
        namespace.saved("plant-root") as credentials,
        running(*Runnel.at(address, "--credentials", credentials).prefix, *bench) as writer,
    ):
        time.sleep(2)
        fault()
        time.sleep(WATCH_SECONDS)
        writer.send_signal(signal.SIGINT)
        figures = json.loads(writer.communicate(timeout=WAIT_SECONDS)[0])
    return int(figures["LongestWaitMilliseconds"])


def measure(_: Settings) -> Figures:
    namespace = Namespace(f"failover-{secrets.token_hex(3)}")
    namespace.apply("StorageCluster", "plant", replicas=3)
    device = {"name": "device", "type": "string", "category": "tag"}
    namespace.apply("Stream", "rows", database="bench", table="rows", partitions=8, columns=[device])
    namespace.await_ready("stream/rows")
    namespace.await_nodes(3)
    figures, pod = {"the busiest idle node, % of a core": idle_percent(namespace)}, random.choice(PODS)

    def cut_off() -> None:
        with faults.cut_off(namespace, pod, [other for other in PODS if other != pod]):
            time.sleep(WATCH_SECONDS * 2)

    cases: dict[str, Callable[[], object]] = {
        "nothing": lambda: None,
        "a node killed": lambda: faults.kill(namespace, pod),
        "a node cut off": cut_off,
        "a rolling restart": namespace.restart_nodes,
    }
    figures |= {f"the longest wait with {name}, ms": longest_wait(namespace, fault) for name, fault in cases.items()}
    namespace.kubectl("delete", "namespace", namespace.name)
    return figures
