"""The systems that connectors and backups talk to, as real servers that can be killed and started again."""

import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import psycopg
import pymysql
from pyarrow import fs

from .commands import Json, await_value, free_addresses, run

PASSWORD = "the other system's password"
LOGIN = {"username": "exporter", "password": PASSWORD}
S3_LOGIN = {"AWS_ACCESS_KEY_ID": "archiver", "AWS_SECRET_ACCESS_KEY": "a-secret-key", "AWS_REGION": "us-east-1"}
# PostgreSQL refuses to run as root.
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.getuid() == 0 else []

Rows = list[tuple[Any, ...]]


def is_listening(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


@dataclass
class Program:
    """A process that is running inside `with`."""

    command: Sequence[str]
    log: Path
    is_ready: Callable[[], object] = lambda: True
    crash: signal.Signals = signal.SIGKILL
    process: subprocess.Popen[bytes] = field(init=False)

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd="/")

        def answers() -> bool:
            assert self.process.poll() is None, self.log.read_text()
            with suppress(OSError, psycopg.Error, pymysql.Error):
                return bool(self.is_ready())
            return False

        await_value(answers, True)

    def kill(self) -> None:
        self.process.send_signal(self.crash)
        self.process.wait()

    def restart(self) -> None:
        self.kill()
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        print(self.log.read_text()[-2_000:])


@dataclass
class Database:
    server: Program
    # The key of a Sink's spec.
    kind: str
    url: str
    connect: Callable[[], Any]

    def query(self, statement: str) -> Rows:
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def rows(self, statement: str) -> Rows:
        """There are none before the table has been made."""
        with suppress(psycopg.ProgrammingError, pymysql.ProgrammingError, pymysql.OperationalError):
            return self.query(statement)
        return []


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    with TemporaryDirectory(dir=parent) as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@contextmanager
def postgresql(host: str = "127.0.0.1") -> Iterator[Database]:
    port = free_addresses(1)[0].split(":")[1]
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent

    def connect() -> Any:
        return psycopg.connect(
            host=host, port=port, user="exporter", password=PASSWORD, dbname="postgres", autocommit=True
        )

    with scratch() as folder:
        (folder / "password").write_text(PASSWORD)
        login = ["--username=exporter", f"--pwfile={folder}/password", "--auth=scram-sha-256"]
        run(*AS_NOBODY, f"{programs}/initdb", f"{folder}/data", *login, "--encoding=UTF8", "--no-sync")
        with (folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all all scram-sha-256\n")
        command = [*AS_NOBODY, f"{programs}/postgres", "-D", f"{folder}/data", "-h", host, "-p", port, "-k", ""]
        # This signal ends all its processes at once, and the next start recovers as from a crash.
        with Program(command, folder / "log", lambda: connect().close() is None, signal.SIGQUIT) as server:
            yield Database(server, "postgres", f"postgresql://{host}:{port}/postgres", connect)


@contextmanager
def mariadb() -> Iterator[Database]:
    host, port = free_addresses(1)[0].split(":")

    def connect() -> Any:
        return pymysql.connect(
            host=host, port=int(port), user="exporter", password=PASSWORD, database="metrics", autocommit=True
        )

    with scratch() as folder:
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        run(*AS_NOBODY, "mariadb-install-db", *common, "--skip-test-db", "--force")
        grant = f'GRANT ALL ON metrics.* TO exporter IDENTIFIED BY "{PASSWORD}";'
        (folder / "start.sql").write_text(f"CREATE DATABASE IF NOT EXISTS metrics;\n{grant}\n")
        listening = [f"--bind-address={host}", f"--port={port}", f"--socket={folder}/socket", "--skip-name-resolve"]
        command = [*AS_NOBODY, "/usr/sbin/mariadbd", *common, *listening, f"--init-file={folder}/start.sql"]
        with Program(command, folder / "log", lambda: connect().close() is None) as server:
            yield Database(server, "mysql", f"mysql://{host}:{port}/metrics", connect)


@dataclass
class Bucket:
    """The bucket `archive`."""

    server: Program
    endpoint: str
    files: fs.FileSystem

    def paths(self, folder: str = "") -> list[str]:
        found = self.files.get_file_info(fs.FileSelector(f"archive/{folder}", allow_not_found=True, recursive=True))
        return sorted(info.path for info in found if info.is_file)

    def download(self, folder: str, to: Path) -> Path:
        shutil.rmtree(to, ignore_errors=True)
        to.mkdir()
        for path in self.paths(folder):
            copy = to / Path(path).relative_to(f"archive/{folder}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError), self.files.open_input_stream(path) as stream:
                copy.write_bytes(stream.read())
        return to


@contextmanager
def seaweedfs(host: str = "127.0.0.1") -> Iterator[Bucket]:
    names = [f"{part}.port{end}" for part in ["s3", "master", "volume", "filer"] for end in ["", ".grpc"]]
    ports = {name: address.split(":")[1] for name, address in zip(names, free_addresses(len(names)), strict=True)}
    endpoint = f"http://{host}:{ports['s3.port']}"
    keys = {"accessKey": S3_LOGIN["AWS_ACCESS_KEY_ID"], "secretKey": S3_LOGIN["AWS_SECRET_ACCESS_KEY"]}
    files = fs.S3FileSystem(
        access_key=keys["accessKey"],
        secret_key=keys["secretKey"],
        region=S3_LOGIN["AWS_REGION"],
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )

    def takes_files() -> bool:
        if is_listening(f"{host}:{ports['s3.port']}"):
            files.create_dir("archive")
            with files.open_output_stream("archive/probe") as probe:
                probe.write(b"up")
            return True
        return False

    with scratch() as folder:
        identity: Json = {"name": "archiver", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = ["weed", "server", f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}", "-master.telemetry=false"]
        command += "-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.peers=none"
        command += "-master.volumeSizeLimitMB=256", "-volume.max=64"
        command += [f"-{name}={port}" for name, port in ports.items()]
        with Program(command, folder / "log", takes_files) as server:
            yield Bucket(server, endpoint, files)


@contextmanager
def mosquitto(*settings: str, host: str = "127.0.0.1") -> Iterator[tuple[Program, str]]:
    """A broker that keeps every message for a subscriber that is away, and its address."""
    port = free_addresses(1)[0].split(":")[1]
    with scratch() as folder:
        lines = [f"listener {port} {host}", "allow_anonymous true", "log_dest none", "set_tcp_nodelay true"]
        lines += "persistence true", f"persistence_location {folder}/", "max_queued_messages 0", *settings
        (folder / "conf").write_text("\n".join(lines))
        command = [*AS_NOBODY, "/usr/sbin/mosquitto", "-c", f"{folder}/conf"]
        with Program(command, folder / "log", lambda: is_listening(f"{host}:{port}")) as server:
            yield server, f"{host}:{port}"
