#!/usr/bin/env python3
"""Measures three nodes on a throwaway Kubernetes: their idle cost, and the pause in writes under each fault.

Build with `cargo build --release` first, and leave the machine otherwise idle. Needs what `e2e/run` does.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import faults
from harness.commands import PATIENCE_SECONDS, ROOT, Runnel, await_value, run, running
from harness.kubernetes import Namespace, installed_operator

PODS = ["plant-0", "plant-1", "plant-2"]
IDLE_SECONDS = 60
# A pause ends within this long, or the figure says so by being about as long.
WATCH_SECONDS = 6


def cpu_seconds(namespace: Namespace) -> list[float]:
    """What all the threads of each node have used."""
    tasks = [line.split() for line in run("ctr", "--namespace=k8s.io", "tasks", "list").splitlines()]
    pids = {container: pid for container, pid, _ in tasks}
    # Those ids are from the cluster's own namespace, whose /proc is the one mounted here.
    stats = (Path(f"/proc/{pids[faults.container_of(namespace, pod)]}/stat").read_text().split() for pod in PODS)
    return [(int(stat[13]) + int(stat[14])) / os.sysconf("SC_CLK_TCK") for stat in stats]


def show_idle_cost(namespace: Namespace) -> None:
    before, started = cpu_seconds(namespace), time.monotonic()
    time.sleep(IDLE_SECONDS)
    after, elapsed = cpu_seconds(namespace), time.monotonic() - started
    shares = (f"{(new - old) / elapsed:.2%}" for old, new in zip(before, after, strict=True))
    print("idle, of a core:", *shares, flush=True)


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
        figures = json.loads(writer.communicate(timeout=PATIENCE_SECONDS)[0])
    return int(figures["longest_wait_milliseconds"])


def measure(namespace: Namespace, turns: int) -> None:
    namespace.apply("StorageCluster", "plant", replicas=3)
    device = {"name": "device", "type": "string", "category": "tag"}
    namespace.apply("Stream", "rows", database="bench", table="rows", partitions=8, columns=[device])
    namespace.await_ready("stream/rows")
    namespace.await_nodes(3)
    show_idle_cost(namespace)

    def cut_off(turn: int) -> None:
        pod = PODS[turn % 3]
        with faults.cut_off(namespace, pod, [other for other in PODS if other != pod]):
            time.sleep(WATCH_SECONDS * 2)

    cases: dict[str, Callable[[int], object]] = {
        "nothing": lambda _: None,
        "a node killed": lambda turn: faults.kill(namespace, PODS[turn % 3]),
        "a node cut off": cut_off,
        "a rolling restart": lambda _: namespace.restart_nodes(),
    }
    for name, fault in cases.items():
        waits = [longest_wait(namespace, partial(fault, turn)) for turn in range(turns)]
        print(f"longest wait in ms, with {name}: median {statistics.median(waits):.0f} of", *waits, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=6, help="of each fault (default: %(default)s)")
    turns = parser.parse_args().turns
    if "RUNNEL_TEST_CLUSTER" in os.environ:
        with installed_operator(Namespace("operator")):
            return measure(Namespace("benchmark"), turns)

    cluster, binaries = str(ROOT / "e2e/cluster"), ROOT / "target/release"
    os.environ.update(RUNNEL=str(binaries / "runnel"), RUNNEL_IMAGE="local.test/runnel:benchmark")
    try:
        run(cluster, "down")
        run(cluster, "up")
        run(cluster, "image", os.environ["RUNNEL_IMAGE"], str(binaries / "runnel"), str(binaries / "runnel-operator"))
        subprocess.run([cluster, "exec", sys.executable, *sys.argv], check=True)
    finally:
        run(cluster, "down")


if __name__ == "__main__":
    main()
