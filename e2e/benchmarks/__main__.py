"""Runs benchmarks in turns, and prints each figure's median and range. Leave the machine otherwise idle.

A ratio is taken within each turn, since a disk's speed drifts.
"""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.commands import ROOT, run
from harness.kubernetes import Namespace, installed_operator

from . import (
    chart,
    connectors,
    corrections,
    dashboard,
    devices,
    failover,
    files,
    from_python,
    growth,
    node,
    overload,
    pauses,
    peers,
    python_client,
    resources,
    retention,
    sidecar,
    table,
)
from .load import Figures, Settings

Benchmarks = dict[str, Callable[[Settings], Figures]]

USUAL: Benchmarks = {
    "batches": peers.batches,
    "rows": peers.rows,
    "latency": peers.latency,
    "python": from_python.measure,
    "pipelines": node.pipelines,
    "replicas": node.replicas,
    "selection": node.selection,
    "memory": node.memory_and_restart,
    "sidecar": sidecar.on_loopback,
    "catalog": resources.catalog,
}
LONG: Benchmarks = {
    "files": files.measure,
    "corrections": corrections.rates,
    "windows": corrections.memory,
    "dashboard": dashboard.measure,
    "devices": devices.measure,
    "connectors": connectors.measure,
    "python-client": python_client.measure,
    "table": table.measure,
    "retention": retention.measure,
    "pauses": pauses.measure,
    "elections": pauses.elections,
    "overload": overload.measure,
    "last-second": growth.last_second,
    "small-writes": growth.small_writes,
    "at-rest": growth.at_rest,
    "many-groups": growth.many_groups,
    "many-pipelines": growth.many_pipelines,
    "heavy-neighbour": growth.heavy_neighbour,
}
ON_KUBERNETES: Benchmarks = {
    "operator": resources.operator,
    "operator-10000": partial(resources.operator, topics=10_000),
    "injected": sidecar.injected,
    "failover": failover.measure,
}
ALL = USUAL | LONG | ON_KUBERNETES


def spelt(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def measure(name: str, settings: Settings, turns: int) -> Figures:
    print(f"\n{name}", flush=True)
    taken, medians = [ALL[name](settings) for _ in range(turns)], {}
    for label in taken[0]:
        values = [figures[label] for figures in taken]
        medians[label] = statistics.median(values)
        print(f"  {label:<64} {spelt(medians[label]):>11}  ({spelt(min(values))} to {spelt(max(values))})", flush=True)
    return medians


def on_kubernetes(names: list[str], settings: Settings, turns: int) -> None:
    if "RUNNEL_TEST_CLUSTER" in os.environ:
        with installed_operator(Namespace("operator")):
            for name in names:
                measure(name, settings, turns)
        return
    cluster, runnel = str(ROOT / "e2e/cluster"), os.environ["RUNNEL"]
    image = os.environ["RUNNEL_IMAGE"] = "local.test/runnel:benchmark"
    try:
        run(cluster, "down")
        run(cluster, "up")
        run(cluster, "image", image, runnel, f"{runnel}-operator")
        subprocess.run([cluster, "exec", sys.executable, "-m", "benchmarks", f"--turns={turns}", *names], check=True)
    finally:
        run(cluster, "down")


def main() -> None:
    parser = argparse.ArgumentParser("e2e/benchmark", description=__doc__)
    others = ", ".join(LONG | ON_KUBERNETES)
    parser.add_argument("names", nargs="*", default=USUAL, help=f"by default {', '.join(USUAL)}; or {others}")
    parser.add_argument("--turns", type=int, default=3, help="(default: %(default)s)")
    parser.add_argument("--gigabytes", type=float, default=5, help="of an ingest run (default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=ROOT / "target", help="on the disk to measure")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw batches, rows and latency in")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(ALL):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    if arguments.chart and not {"batches", "rows", "latency"} <= set(arguments.names):
        parser.error("a chart needs batches, rows and latency")
    settings = Settings(arguments.folder.resolve(), round(arguments.gigabytes * 1_000) * 10_000)

    if {"batches", "rows", "latency"} & set(arguments.names):
        print("Runnel and Valkey sync each write before they answer. NATS does so only where it says 'synced'.")
    medians: Figures = {}
    for name in (benchmark for benchmark in arguments.names if benchmark not in ON_KUBERNETES):
        medians |= measure(name, settings, arguments.turns)
    if arguments.chart:
        chart.draw(medians, arguments.chart)
    if names := [benchmark for benchmark in arguments.names if benchmark in ON_KUBERNETES]:
        on_kubernetes(names, settings, arguments.turns)


main()
