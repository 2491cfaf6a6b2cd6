"""Many Topics and groups: on a node alone, and through the operator."""

import secrets
import time

import yaml

from harness import faults
from harness.commands import first_line, running
from harness.kubernetes import OPERATOR_PODS, Namespace
from harness.usage import peak_megabytes

from .load import Figures, Settings, fresh
from .node import bare_rate

OTHER_STREAMS = 100


def resource(kind: str, name: str, **spec: object) -> object:
    head = {"apiVersion": "runnel.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}
    return head | {"spec": {"cluster": "plant", **spec}}


def manifests(topics: int, groups: int) -> str:
    """One topic in ten has a regex for its table, and the others a plain name."""

    def table(n: int) -> str:
        return f"other{n // 10 % OTHER_STREAMS}" + ("" if n % 10 else f"(_{n}.*)?")

    of_topics = [resource("Topic", f"t{n}", mode="live", table=table(n)) for n in range(topics)]
    of_groups = [resource("ConsumerGroup", f"g{n}", topics=[f"t{n * 7}"]) for n in range(groups)]
    return str(yaml.safe_dump_all(of_topics + of_groups))


def catalog(settings: Settings) -> Figures:
    figures, rows = {}, settings.rows // 2
    for topics in [1_000, 10_000]:
        with fresh(settings) as server:
            for n in range(OTHER_STREAMS):
                server.runnel("write", f"other{n}", stdin="n\n1\n")
            text, started = manifests(topics, topics // 10), time.perf_counter()
            server.runnel("apply", "--filename=-", stdin=text)
            label = f"{topics:,} topics and {topics // 10:,} groups"
            figures[f"runnel apply of {label}, s"] = time.perf_counter() - started
            figures[f"peak MB with {label}"] = peak_megabytes(server.pid)
            if topics == 10_000:
                rate = server.rate("batches", rows)
    return figures | {"ingest beside those, over bare ingest": rate / bare_rate(settings, rows)}


def operator(_: Settings, topics: int = 1_000, groups: int = 0) -> Figures:
    namespace, home = Namespace(f"many-{secrets.token_hex(3)}"), Namespace("operator", exists=True)
    home.kubectl("rollout", "restart", "deployment/runnel-operator")
    home.kubectl("rollout", "status", "deployment/runnel-operator")
    namespace.apply("StorageCluster", "plant")
    namespace.await_ready("storagecluster/plant")
    applied, ready = apply_and_await(namespace, manifests(topics, groups), topics, groups)
    pods = home.kubectl("get", "pods", f"--selector={OPERATOR_PODS}", "--output=jsonpath={.items[*].metadata.name}")
    figures = {
        f"kubectl apply of {topics:,} Topics and {groups:,} groups, s": applied,
        "all Ready, s": ready,
        "Ready over apply": ready / applied,
        "the operator's peak MB": max(peak_megabytes(faults.pid_of(home, pod)) for pod in pods.split()),
        "the node's peak MB": peak_megabytes(faults.pid_of(namespace, "plant-0")),
    }
    started = time.perf_counter()
    namespace.kubectl("delete", "namespace", namespace.name, "--wait=false")
    while namespace.kubectl("get", "namespace", namespace.name, "--ignore-not-found"):
        time.sleep(1)
    return figures | {"deleting their namespace, s": time.perf_counter() - started}


def apply_and_await(namespace: Namespace, text: str, topics: int, groups: int) -> tuple[float, float]:
    kubectl = ["kubectl", "--namespace", namespace.name]
    states = """--output=jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\\n"}"""
    started = time.perf_counter()
    with running(*kubectl, "apply", "--filename=-") as apply:
        apply.communicate(text)
        assert apply.returncode == 0
    applied = time.perf_counter() - started
    for kind, count in [("topics", topics), ("consumergroups", groups)]:
        # In chunks, kubectl would apply the path to each list and not to its items.
        with running(*kubectl, "get", kind, "--watch", "--chunk-size=0", states) as watch:
            ready: set[str] = set()
            while len(ready) < count:
                name, _, state = first_line(watch).partition(" ")
                ready |= {name} if state == "True" else set()
    return applied, time.perf_counter() - started
