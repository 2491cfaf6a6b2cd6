"""The upgrade without Kubernetes: kill all three nodes under load, and start them as the new version."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness.commands import Runnel, await_value, failure

from . import workload
from .progress import step
from .releases import Release
from .servers import Security, Server, secured_nodes, urls

NODES = 3
# These are written before the backup is taken and the load starts.
FIRST_ROWS = 1_000
# The load writes this many before the kill, and again after the upgrade.
ROWS_UNDER_LOAD = 3_000
ROWS_PER_FORWARDED_WRITE = 100


def upgrade(old: Release, new: Release, seed: int) -> None:
    folder = Path(tempfile.mkdtemp(prefix="runnel-upgrade-"))
    step(f"Upgrading {old.version} to {new.version} with RUNNEL_SEED={seed}. A failure leaves the logs in {folder}")
    with ExitStack() as servers:
        Upgrade(old, new, folder, servers).run(seed)
    shutil.rmtree(folder)
    step("Nothing was lost")


class Upgrade:
    def __init__(self, old: Release, new: Release, folder: Path, servers: ExitStack) -> None:
        self.old = old
        self.new = new
        self.backup = str(folder / "backup")
        self.security = Security(folder / "security")
        self.nodes = secured_nodes(folder, "node", NODES, self.security)
        [self.restored_node] = secured_nodes(folder, "restored", 1, self.security)
        forwarding = f"--forward-to={urls(self.nodes)}", *self.security.login_flags("app")
        # The first keeps running the old version. The second is upgraded with a backlog in its buffer.
        self.old_forwarder = Server(folder / "old-forwarder", *forwarding)
        self.upgraded_forwarder = Server(folder / "upgraded-forwarder", *forwarding)
        self.forwarded_rows = 0
        for server in [*self.nodes, self.restored_node, self.old_forwarder, self.upgraded_forwarder]:
            servers.enter_context(server)

    def client(self, release: Release, user: str = "root", nodes: list[Server] | None = None) -> Runnel:
        return release.client(f"--address={urls(nodes or self.nodes)}", *self.security.login_flags(user))

    def run(self, seed: int) -> None:
        groups = self.fill_old_cluster()
        with workload.under_load(self.client(self.old, "app"), FIRST_ROWS) as load:
            load.await_consumed(FIRST_ROWS + ROWS_UNDER_LOAD)
            step(f"Killing the nodes after about {load.written} rows")
            self.kill_and_upgrade(seed)
            step("Waiting for the old writer and consumer to carry on")
            load.await_consumed(load.written + ROWS_UNDER_LOAD)

        step(f"Checking {load.written} rows, the tables and the users, with the commands of both versions")
        for release in (self.new, self.old):
            workload.check_rows_and_tables(self.client(release), load.written)
            workload.check_grants(self.client(release, "auditor"))
        step("Checking the progress of the stopped groups")
        groups.check_resumed(self.client(self.new), load.written)
        step("Checking the forwarders")
        self.forward_through_both()
        self.await_forwarded()
        step("Applying the same resources again")
        self.client(self.old)("apply", "--filename", workload.RESOURCES)
        self.await_healthy(self.new)
        self.check_backup(groups)

    def fill_old_cluster(self) -> workload.StoppedGroups:
        step("Starting and filling the old cluster")
        for node in self.nodes:
            assert node.start(self.old)
        self.client(self.old, nodes=self.nodes[:1])("cluster", "found")
        root = self.client(self.old)
        root("cluster", "scale", str(NODES))
        self.await_healthy(self.old)
        root("apply", "--filename", workload.RESOURCES)
        workload.write(root, "rows", range(FIRST_ROWS))
        groups = workload.StoppedGroups(root)
        workload.check_rows_and_tables(root, FIRST_ROWS)
        root("backup", self.backup)

        assert self.old_forwarder.start(self.old) and self.upgraded_forwarder.start(self.old)
        self.forward_through_both()
        self.await_forwarded()
        return groups

    def kill_and_upgrade(self, seed: int) -> None:
        for node in self.nodes:
            node.kill()
        # With the nodes down, these rows stay in the forwarders' buffers.
        for _ in range(3):
            self.forward_through_both()
        self.upgraded_forwarder.kill()

        upgraded = [*self.nodes, self.upgraded_forwarder]
        with ThreadPoolExecutor(len(upgraded)) as threads:
            kills = list(threads.map(lambda server: server.interrupt_migration(self.new, seed), upgraded))
            step(f"Killed the new version during its first start: {kills} times, for the nodes and a forwarder")
            assert all(threads.map(lambda server: server.start(self.new), upgraded))
        self.await_healthy(self.new)

    def await_healthy(self, release: Release) -> None:
        root = self.client(release)
        await_value(lambda: failure(root, "cluster", "status"), "")
        await_value(lambda: [node["Version"] for node in root("cluster", "status")], [release.version] * NODES)

    def forward_through_both(self) -> None:
        for forwarder in (self.old_forwarder, self.upgraded_forwarder):
            numbers = range(self.forwarded_rows, self.forwarded_rows + ROWS_PER_FORWARDED_WRITE)
            workload.write(self.old.client(f"--address=http://{forwarder.address}"), "forwarded", numbers)
            self.forwarded_rows = numbers.stop

    def await_forwarded(self) -> None:
        """Waits until both buffers are empty, and checks that each forwarded row was stored once."""

        def is_empty(forwarder: Server) -> bool:
            [status] = self.old.client(f"--address=http://{forwarder.address}")("buffer", "status")
            return bool(status["WaitingRows"] == 0)

        await_value(lambda: is_empty(self.old_forwarder) and is_empty(self.upgraded_forwarder), True)
        stored = workload.scan(self.client(self.old), "forwarded")
        workload.assert_each_once(stored, range(self.forwarded_rows), "the stream forwarded")

    def check_backup(self, groups: workload.StoppedGroups) -> None:
        step("Restoring the old version's backup, and writing more to it")
        assert self.restored_node.start(self.new)
        root = self.client(self.new, nodes=[self.restored_node])
        root("restore", self.backup)
        workload.check_rows_and_tables(root, FIRST_ROWS)
        workload.write(root, "rows", range(FIRST_ROWS, 2 * FIRST_ROWS))
        workload.check_rows_and_tables(root, 2 * FIRST_ROWS)
        groups.check_resumed(root, 2 * FIRST_ROWS)
