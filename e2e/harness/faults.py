"""Faults that kubectl cannot cause. They reach into the machine, so they need the cluster of `e2e/cluster`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .commands import run
from .kubernetes import Namespace

# The address of the test cluster's one machine, which its pods can reach.
NODE_ADDRESS = "10.244.0.1"


def require_own_cluster() -> None:
    assert "RUNNEL_TEST_CLUSTER" in os.environ, "this runs only under `e2e/cluster exec`"


def container_of(namespace: Namespace, pod: str, among: str = "containerStatuses") -> str:
    return str(namespace.status(f"pod/{pod}")[among][0]["containerID"]).removeprefix("containerd://")


def kill_sidecar(namespace: Namespace, pod: str) -> None:
    require_own_cluster()
    sidecar = container_of(namespace, pod, "initContainerStatuses")
    run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", sidecar)


def pid_of(namespace: Namespace, pod: str, among: str = "containerStatuses") -> int:
    """In the cluster's own namespace, whose /proc is the one mounted here."""
    tasks = [line.split() for line in run("ctr", "--namespace=k8s.io", "tasks", "list").splitlines()]
    return int({container: pid for container, pid, _ in tasks}[container_of(namespace, pod, among)])


def kill(namespace: Namespace, *pods: str) -> None:
    """Sends SIGKILL, and then deletes the pods, so that they come back at other addresses."""
    require_own_cluster()
    for container in [container_of(namespace, pod) for pod in pods]:
        run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", container)
    namespace.kubectl("delete", "pod", *pods)


@contextmanager
def cut_off(namespace: Namespace, pod: str, others: list[str]) -> Iterator[None]:
    """Drops all packets between the pod and the others."""
    require_own_cluster()
    address = namespace.status(f"pod/{pod}")["podIP"]
    with ExitStack() as rules:
        for other in (namespace.status(f"pod/{name}")["podIP"] for name in others):
            for source, destination in [(address, other), (other, address)]:
                rule = ["FORWARD", "--source", source, "--destination", destination, "--jump", "DROP"]
                run("iptables", "--wait", "--insert", *rule)
                rules.callback(run, "iptables", "--wait", "--delete", *rule)
        yield
