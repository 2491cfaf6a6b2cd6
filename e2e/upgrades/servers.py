"""Nodes and forwarders on loopback, which can be killed and then started as another version."""

import random
import select
import subprocess
from pathlib import Path
from typing import Self

from harness.commands import WAIT_SECONDS, first_line, free_addresses, run

from .releases import Release

FIRST_KILL_SECONDS = 0.01


class Server:
    """A `runnel serve` process that keeps its folder and its ports from one start to the next."""

    def __init__(self, data: Path, *flags: str) -> None:
        self.address, http = free_addresses(2)
        self.data = data
        self.arguments = ["serve", f"--data={data}", f"--listen={self.address}", f"--http={http}", *flags]
        self.process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def spawn(self, release: Release) -> subprocess.Popen[str]:
        assert self.process is None
        with self.data.with_suffix(".log").open("a") as log:
            command = [release.runnel, *self.arguments]
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        return self.process

    def start(self, release: Release, timeout_seconds: float = WAIT_SECONDS) -> bool:
        """Returns whether the server was listening in time. Fails if it exits."""
        process = self.spawn(release)
        assert process.stdout is not None
        has_output = bool(select.select([process.stdout], [], [], timeout_seconds)[0])
        return has_output and bool(first_line(process))

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def interrupt_migration(self, release: Release, seed: int) -> int:
        """Starts and kills the server until one start is complete, and returns the number of kills.

        Each start gets a random amount more time than the last, so that the kills are spread over
        the migration however long that takes.
        """
        generator = random.Random(f"{seed} {self.data.name}")
        seconds = FIRST_KILL_SECONDS
        kills = 0
        while True:
            seconds *= generator.uniform(1.05, 1.5)
            assert seconds < WAIT_SECONDS, f"{self.data.name} does not finish starting"
            was_listening = self.start(release, seconds)
            self.kill()
            kills += 1
            if was_listening:
                return kills


class Security:
    """A certificate authority, one certificate that all the nodes share, and the users' credentials."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.issue("ca")
        self.issue(
            "node",
            *("-CA", f"{folder}/ca.crt", "-CAkey", f"{folder}/ca.key"),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", "subjectAltName=DNS:runnel-peer,IP:127.0.0.1"),
        )
        (folder / "root-password").write_text(self.password("root"))

    def issue(self, name: str, *flags: str) -> None:
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{self.folder}/{name}.key"
        certificate = "-days", "1", "-subj", f"/CN={name}", "-out", f"{self.folder}/{name}.crt"
        run("/usr/bin/openssl", "req", "-x509", *key, *certificate, *flags)

    @staticmethod
    def password(user: str) -> str:
        """The same as in resources.yaml."""
        return f"not-a-secret-of-{user}"

    def node_flags(self) -> list[str]:
        files = {
            "tls-cert": "node.crt",
            "tls-key": "node.key",
            "peer-cert": "node.crt",
            "peer-key": "node.key",
            "peer-ca": "ca.crt",
            "root-password-file": "root-password",
        }
        return [f"--{flag}={self.folder / name}" for flag, name in files.items()]

    def login_flags(self, user: str) -> list[str]:
        password = self.folder / f"{user}-password"
        if not password.exists():
            password.write_text(self.password(user))
        return [f"--user={user}", f"--password-file={password}", f"--ca={self.folder}/ca.crt"]


def secured_nodes(folder: Path, name: str, count: int, security: Security) -> list[Server]:
    """The nodes of one cluster, not yet started."""
    peers = free_addresses(count)
    flags = [f"--join={','.join(peers)}", *security.node_flags()]
    return [
        Server(folder / f"{name}-{ordinal}", f"--ordinal={ordinal}", f"--peer-listen={peer}", *flags)
        for ordinal, peer in enumerate(peers)
    ]


def urls(nodes: list[Server]) -> str:
    return ",".join(f"https://{node.address}" for node in nodes)
