"""Backups to S3 and to a volume, by hand and on a schedule."""

import os
import re
import subprocess

import pytest

from harness.commands import WAIT_SECONDS, Runnel, await_value, failure, free_addresses, serving
from harness.connectors import secret
from harness.faults import NODE_ADDRESS, require_own_cluster
from harness.kubernetes import TIMEOUT
from harness.load import check_stored, csv, declare
from harness.outside import S3_LOGIN, seaweedfs

KEYS = S3_LOGIN | {"passphrase": "open sesame"}


def count(runnel):
    return runnel("sql", "SELECT count(*) AS n FROM noise")[0]["n"]


@pytest.fixture(params=["s3", "file"])
def place(request, tmp_path):
    """A folder's URL, with the flags that it needs."""
    (tmp_path / "secret").mkdir()
    for key, value in KEYS.items():
        (tmp_path / "secret" / key).write_text(value + "\n")
    if request.param == "file":
        yield [f"file://{tmp_path}/backups", f"--secret={tmp_path}/secret"]
    else:
        with seaweedfs() as bucket:
            yield ["s3://archive/plant", f"--secret={tmp_path}/secret", f"--endpoint={bucket.endpoint}"]


def test_each_backup_adds_only_what_is_new_and_those_that_are_kept_restore(node, place, tmp_path):
    def back_up(rows):
        node.runnel("write", "noise", stdin="text\n" + "".join(f"x{os.urandom(500).hex()}\n" for _ in range(rows)))
        command = [*node.runnel.prefix, "backup", *place, "--keep=2"]
        note = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_SECONDS, check=True).stderr
        size, name, new = re.search(r"backed up (\d+) bytes as (\S+), of which (\d+) were new", note).groups()
        return name, int(new) / int(size)

    (pruned, share_of_first), (older, share_of_second), _ = map(back_up, [20_000, 100, 100])
    assert share_of_first > 0.99 and share_of_second < 0.2

    for flags, rows in [([f"--backup={older}"], 20_100), ([], 20_200)]:
        [peers] = free_addresses(1)
        with serving(tmp_path / str(rows), "--join", peers, "--peer-listen", peers) as (address, _):
            empty = Runnel.at(address)
            assert "has no backup" in failure(empty, "restore", *place, f"--backup={pruned}")
            empty("restore", *place, *flags)
            assert count(empty) == rows

    with serving(tmp_path / "came-back-empty") as (address, _):
        Runnel.at(address)("backup", *place, "--keep=1")
        assert "several clusters" in failure(Runnel.at(address), "restore", *place)

    (tmp_path / "secret/passphrase").write_text("guessed")
    assert "have another passphrase" in failure(node.runnel, "backup", *place)


def test_backups_run_themselves_and_found_another_cluster(plant, new_namespace):
    require_own_cluster()
    declare(plant)
    plant.inside("plant-0")("write", "rows", stdin="device,n\n" + csv(range(1_000)))
    with seaweedfs(NODE_ADDRESS) as bucket:
        folder = {"url": "s3://archive/plant", "endpoint": bucket.endpoint, "secretName": "login"}
        plant.create(secret(KEYS))
        plant.apply("StorageCluster", "plant", backup={"schedule": "* * * * *", "keep": 1, **folder})
        await_value(lambda: plant.status("storagecluster/plant").get("lastBackup", {}).get("bytes", 0) > 0, True)
        plant.apply("StorageCluster", "plant")
        await_value(lambda: plant.get("cronjobs")["items"], [])

        copy = new_namespace()
        copy.create(secret(KEYS | {"passphrase": "guessed"}))
        copy.apply("StorageCluster", "plant", restoreFrom=folder)
        await_value(lambda: "another passphrase" in str(copy.status("storagecluster/plant")), True)
        copy.edit_secret("login", KEYS)
        copy.await_nodes(1)
    check_stored(copy.inside("plant-0"), 1_000)
    copy.kubectl("delete", "storagecluster/plant")


def test_a_backup_goes_to_a_volume(plant):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    plant.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "backups"}, "spec": spec})
    plant.apply(
        "StorageCluster", "plant", backup={"schedule": "@yearly", "url": "file:///backups", "volumeClaim": "backups"}
    )
    plant.kubectl("wait", "--for=create", "cronjob/plant", TIMEOUT)
    plant.kubectl("create", "job", "now", "--from=cronjob/plant")
    plant.kubectl("wait", "--for=jsonpath={.status.lastBackup.time}", "storagecluster/plant", TIMEOUT)
