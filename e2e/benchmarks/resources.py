"""Many Topics and groups: on a node alone, and through the operator."""

import base64
import json
import secrets
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPSConnection

import yaml

from harness import faults
from harness.commands import await_value, first_line, running
from harness.connectors import resource
from harness.kubernetes import OPERATOR_PODS, Namespace
from harness.usage import peak_megabytes

from .load import Figures, Settings, fresh
from .node import bare_rate

OTHER_STREAMS = 100
CONNECTIONS = 8


def topic(n: int) -> object:
    """One in ten has a regex for its table, and the others a plain name."""
    table = f"other{n // 10 % OTHER_STREAMS}" + ("" if n % 10 else f"(_{n}.*)?")
    return resource("Topic", f"t{n}", cluster="plant", mode="live", table=table)


def manifests(topics: int, groups: int) -> str:
    of_groups = [resource("ConsumerGroup", f"g{n}", topics=[f"t{n * 7}"]) for n in range(groups)]
    return str(yaml.safe_dump_all([*map(topic, range(topics)), *of_groups]))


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


def operator(_: Settings, topics: int = 1_000) -> Figures:
    home = Namespace("operator", exists=True)

    def scale(replicas: int) -> list[str]:
        home.kubectl("scale", "deployment/runnel-operator", f"--replicas={replicas}")
        pods = partial(
            home.kubectl, "get", "pods", f"--selector={OPERATOR_PODS}", "--output=jsonpath={.items[*].metadata.name}"
        )
        await_value(lambda: len(pods().split()), replicas)
        home.kubectl("rollout", "status", "deployment/runnel-operator")
        return pods().split()

    scale(0)
    unwatched = Namespace(f"alone-{secrets.token_hex(3)}")
    alone = create_in_parallel(unwatched, topics)
    unwatched.kubectl("delete", "--raw", topics_path(unwatched))

    pods = scale(2)
    namespace = Namespace(f"many-{secrets.token_hex(3)}")
    namespace.apply("StorageCluster", "plant")
    namespace.await_ready("storagecluster/plant")
    started = time.perf_counter()
    taken = create_in_parallel(namespace, topics)
    await_ready(namespace, {f"t{n}" for n in range(topics)})
    ready = time.perf_counter() - started
    figures = {
        f"the API server takes {topics:,} Topics with no operator, s": alone,
        "it takes them beside the operator, s": taken,
        "all Ready, s": ready,
        "Ready over the first": ready / alone,
        "Ready over the second": ready / taken,
        "the operator's peak MB": max(peak_megabytes(faults.pid_of(home, pod)) for pod in pods),
        "the node's peak MB": peak_megabytes(faults.pid_of(namespace, "plant-0")),
    }
    namespace.kubectl("delete", "storagecluster/plant")
    return figures


def topics_path(namespace: Namespace) -> str:
    return f"/apis/runnel.dev/v1alpha1/namespaces/{namespace.name}/topics"


def create_in_parallel(namespace: Namespace, topics: int) -> float:
    """Straight to the API server, since kubectl sends one at a time, and takes longer over each than the server."""
    config = json.loads(namespace.kubectl("config", "view", "--raw", "--flatten", "--output=json"))
    [server], [user] = ([each[key] for each in config[f"{key}s"]] for key in ["cluster", "user"])
    context = ssl.create_default_context(cadata=base64.b64decode(server["certificate-authority-data"]).decode())
    headers = {"Authorization": f"Bearer {user['token']}", "Content-Type": "application/json"}

    def create(numbers: range) -> None:
        connection = HTTPSConnection(server["server"].removeprefix("https://"), context=context)
        for n in numbers:
            connection.request("POST", topics_path(namespace), json.dumps(topic(n)), headers)
            with connection.getresponse() as answer:
                assert answer.status == 201, answer.read()
                answer.read()

    started = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(create, [range(first, topics, CONNECTIONS) for first in range(CONNECTIONS)]))
    return time.perf_counter() - started


def await_ready(namespace: Namespace, topics: set[str]) -> None:
    states = """--output=jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\\n"}"""
    # In chunks, kubectl would apply the path to each list and not to its items.
    with running(
        "kubectl", "--namespace", namespace.name, "get", "topics", "--watch", "--chunk-size=0", states
    ) as watch:
        while topics:
            name, _, state = first_line(watch).partition(" ")
            if state == "True":
                topics.discard(name)
