import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .commands import ROOT, WAIT_SECONDS, Json, Runnel, await_value, first_line, run, running

TIMEOUT = f"--timeout={WAIT_SECONDS - 10}s"
OPERATOR_CHART = ROOT / "charts/runnel-operator"
CHART = str(ROOT / "charts/runnel")
OPERATOR_PODS = "app.kubernetes.io/name=runnel-operator"


class Namespace:
    """A namespace that enforces the restricted Pod Security Standard."""

    def __init__(self, name: str, exists: bool = False) -> None:
        self.name = name
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        if not exists:
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def create(self, resource: Json) -> None:
        self.kubectl("create", "--filename=-", stdin=json.dumps(resource))

    def helm(self, *arguments: str, values: Json | None = None) -> str:
        given = [] if values is None else ["--values=-"]
        return run("helm", "--namespace", self.name, *arguments, *given, stdin=json.dumps(values))

    def logs(self, selector: str) -> str:
        return self.kubectl("logs", f"--selector={selector}", "--tail=-1")

    def reasons_of_events(self, name: str) -> list[str]:
        events = json.loads(
            self.kubectl("get", "events", f"--field-selector=involvedObject.name={name}", "--output=json")
        )
        return sorted({event["reason"] for event in events["items"]})

    def get(self, resource: str) -> Json:
        found: Json = json.loads(self.kubectl("get", resource, "--output=json"))
        return found

    def status(self, resource: str) -> Json:
        status: Json = self.get(resource)["status"]
        return status

    def columns(self, resource: str) -> dict[str, str]:
        """What `kubectl get` prints for one resource, by heading."""
        headings, cells = (line.split() for line in self.kubectl("get", resource).splitlines())
        return dict(zip(headings, cells, strict=True))

    def apply(self, kind: str, name: str, /, **spec: object) -> None:
        if kind != "StorageCluster":
            spec = {"cluster": "plant"} | spec
        resource = {"apiVersion": "runnel.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(resource))

    def await_ready(self, *resources: str) -> None:
        self.kubectl("wait", "--for=condition=Ready", TIMEOUT, *resources)

    def await_problem(self, resource: str, state: str, reason: str) -> str:
        """Waits until `state` is the one condition that holds, and returns its message."""

        def holding() -> list[Json]:
            return [
                condition for condition in self.status(resource).get("conditions", []) if condition["status"] == "True"
            ]

        await_value(lambda: [(condition["type"], condition["reason"]) for condition in holding()], [(state, reason)])
        return str(holding()[0]["message"])

    def await_nodes(self, count: int) -> Json:
        """Waits until the cluster is ready with so many nodes, and returns its status."""

        def state() -> object:
            cluster = self.get("storagecluster/plant")
            status = cluster["status"]
            holding = [condition["type"] for condition in status.get("conditions", []) if condition["status"] == "True"]
            is_current = status["observedGeneration"] == cluster["metadata"]["generation"]
            return is_current, holding, [node["state"] for node in status.get("nodes", [])]

        await_value(state, (True, ["Ready"], ["Ready"] * count))
        return self.status("storagecluster/plant")

    def pod_ids(self) -> set[str]:
        return {pod["metadata"]["uid"] for pod in self.get("pods")["items"] if pod["metadata"]["name"] != "client"}

    def restart_nodes(self) -> None:
        self.kubectl("rollout", "restart", "statefulset/plant")
        self.kubectl("rollout", "status", "statefulset/plant", TIMEOUT)

    def secret(self, name: str) -> dict[str, str]:
        return {key: base64.b64decode(value).decode() for key, value in self.get(f"secret/{name}")["data"].items()}

    def edit_secret(self, name: str, values: dict[str, str]) -> None:
        self.kubectl("patch", "secret", name, "--patch", json.dumps({"stringData": values}))

    @contextmanager
    def saved(self, secret: str) -> Iterator[str]:
        """A folder with what a pod would find where it mounts the Secret."""
        with TemporaryDirectory() as folder:
            for key, value in self.secret(secret).items():
                Path(folder, key).write_text(value)
            yield folder

    @contextmanager
    def forwarded_port(self, port: int, of: str = "service/plant") -> Iterator[str]:
        with running("kubectl", "--namespace", self.name, "port-forward", of, f":{port}") as forward:
            yield first_line(forward).split()[2]

    @contextmanager
    def forwarded(self, secret: str = "plant-root") -> Iterator[Runnel]:
        """The local command, through `kubectl port-forward`."""
        with self.saved(secret) as credentials, self.forwarded_port(7420) as address:
            yield Runnel.at(f"https://{address}", "--credentials", credentials)

    def inside(self, pod: str, *flags: str) -> Runnel:
        return Runnel(["kubectl", "--namespace", self.name, "exec", "--stdin", pod, "--", "runnel", *flags])

    def client_pod(self, secret: str = "plant-root") -> Runnel:
        """The command in a pod of its own, with nothing but a mounted Secret, as an application has."""
        # The image has no `sleep`. An unused node keeps the pod alive instead.
        self.start_node("client", [secret])
        return self.inside("client", "--credentials", f"/{secret}")

    def start_node(self, name: str, secrets: list[str], *flags: str) -> None:
        """A pod with `runnel serve`, and each Secret in a folder of its name."""
        volumes: list[Json] = [{"name": secret, "secret": {"secretName": secret}} for secret in secrets]
        volumes.append({"name": "scratch", "emptyDir": {}})
        mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
        spec = pod_spec(["serve", "--data", "/scratch", *flags], volumes, mounts)
        self.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        self.await_ready(f"pod/{name}")

    def start_app(self, secret: str, **annotations: str) -> Runnel:
        """The command in the pod `app`, with nothing but what the webhook gives it."""
        # A command that waits for its input keeps the pod alive.
        spec = pod_spec(["write", "unused"], [], [])
        spec["containers"][0]["stdin"] = True
        metadata = {"name": "app"} | with_sidecar(secret, **annotations)
        self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.await_ready("pod/app")
        return self.inside("app")


def pod_spec(arguments: list[str], volumes: list[Json], mounts: list[Json]) -> Json:
    """Runs `runnel` within the restricted standard."""
    container = {
        "name": "main",
        "image": os.environ["RUNNEL_IMAGE"],
        "command": ["runnel", *arguments],
        "volumeMounts": mounts,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "containers": [container],
        "volumes": volumes,
        "securityContext": security,
        "terminationGracePeriodSeconds": 5,
    }


def with_sidecar(secret: str, **more: str) -> Json:
    """A pod's metadata."""
    annotations = {
        f"runnel.dev/{key.replace('_', '-')}": value for key, value in {"credentials": secret, **more}.items()
    }
    return {"labels": {"runnel.dev/inject": "plant"}, "annotations": annotations}


def install_operator(namespace: Namespace, chart: Path = OPERATOR_CHART, **values: object) -> None:
    repository, _, tag = os.environ["RUNNEL_IMAGE"].rpartition(":")
    values = {"image": {"repository": repository, "tag": tag}, "logFormat": "json"} | values
    # The definitions outlive a release, so an earlier run may have left them.
    flags = ["--install", "--wait", TIMEOUT, "--take-ownership"]
    namespace.helm("upgrade", "runnel-operator", str(chart), *flags, values=values)


@contextmanager
def installed_operator(namespace: Namespace) -> Iterator[None]:
    install_operator(namespace)
    try:
        yield
    finally:
        namespace.helm("uninstall", "runnel-operator")
