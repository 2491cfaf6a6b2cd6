"""A forwarder's memory: on loopback, and as the webhook injects it."""

import secrets
import time

from harness import faults
from harness.commands import Runnel, await_value, serving
from harness.kubernetes import Namespace
from harness.usage import peak_megabytes, resident_megabytes

from .load import Figures, Server, Settings, fresh

IDLE_SECONDS = 10


def on_loopback(settings: Settings) -> Figures:
    with (
        fresh(settings) as server,
        settings.scratch() as folder,
        serving(folder, "--forward-to", server.address) as (address, process),
    ):
        Runnel.at(address)("write", "first", stdin="n\n1\n")
        time.sleep(IDLE_SECONDS)
        figures = {"an idle sidecar, MB": resident_megabytes(process.pid)}
        figures["rows/s into it"] = Server("Runnel", address).rate("batches", 5_000_000)
        await_value(lambda: sum(stream["Rows"] for stream in server.runnel("sql", "SHOW STREAMS")), 5_000_001)
        figures["its peak MB meanwhile"] = peak_megabytes(process.pid)
        time.sleep(IDLE_SECONDS)
        return figures | {"idle again, MB": resident_megabytes(process.pid)}


def injected(_: Settings) -> Figures:
    namespace = Namespace(f"sidecar-{secrets.token_hex(3)}")
    namespace.apply("StorageCluster", "plant")
    namespace.apply("User", "app", grants=[{"privileges": ["SELECT", "INSERT"], "database": "default"}])
    namespace.await_ready("user/app")
    app = namespace.start_app("app-credentials", acknowledge="local")
    app("write", "first", stdin="n\n1\n")
    await_value(lambda: app("buffer", "status")[0]["ForwardedRows"], 1)
    time.sleep(IDLE_SECONDS)
    pid = faults.pid_of(namespace, "app", "initContainerStatuses")
    figures = {
        "an idle injected sidecar, MB": resident_megabytes(pid),
        "of which not its program's pages": resident_megabytes(pid, "RssAnon"),
    }
    namespace.kubectl("delete", "namespace", namespace.name, "--wait=false")
    return figures
