"""Servers in scratch folders, and `runnel-load` to put rows through them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, check_output
from tempfile import TemporaryDirectory

from harness.commands import Runnel, await_value, free_addresses, running, serving
from harness.outside import is_listening

Figures = dict[str, float]

ROW_BYTES = 100
SYNCED_NATS = "NATS, synced"
LIVE_TOPIC = "CREATE TOPIC {0} WITH ('mode' = 'live', 'table' = '{0}')"


@dataclass(frozen=True)
class Settings:
    folder: Path
    rows: int

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)
        # Or the next run would pay for this one's writes.
        os.sync()


@dataclass
class Server:
    system: str
    address: str
    pid: int = 0
    folder: Path = Path()

    @property
    def runnel(self) -> Runnel:
        return Runnel.at(self.address)

    def load(self, work: str, rows: int, *flags: str) -> Figures:
        protocol = self.system.partition(",")[0].lower()
        command = [f"{os.environ['RUNNEL']}-load", protocol, self.address, work, str(rows), *flags]
        figures: Figures = json.loads(check_output(command))
        return figures

    def rate(self, work: str, rows: int, *flags: str) -> float:
        return rows / self.load(work, rows, *flags)["seconds"]


@contextmanager
def runnel_in(folder: Path) -> Iterator[Server]:
    with serving(folder) as (address, process):
        server = Server("Runnel", address, process.pid, folder)
        server.runnel("sql", LIVE_TOPIC.format("readings"))
        yield server


@contextmanager
def peer_in(folder: Path, system: str) -> Iterator[Server]:
    [address] = free_addresses(1)
    host, port = address.split(":")
    # Rewriting its log would only slow Valkey down.
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0", "--save", ""]
    nats = ["nats-server", "--addr", host, "--port", port, "-js", "-sd", str(folder), "--log", f"{folder}/log"]
    (folder / "synced.conf").write_text("jetstream { sync_interval: always }\n")
    command = {
        "Valkey": ["valkey-server", "--bind", host, "--port", port, "--dir", str(folder), *durable],
        "NATS": nats,
        SYNCED_NATS: [*nats, "--config", f"{folder}/synced.conf"],
    }

    with running(*command[system], stdout=DEVNULL) as process:
        await_value(lambda: is_listening(address), True)
        yield Server(system, address, process.pid, folder)


@contextmanager
def fresh(settings: Settings, system: str = "Runnel") -> Iterator[Server]:
    with settings.scratch() as folder, runnel_in(folder) if system == "Runnel" else peer_in(folder, system) as server:
        yield server
