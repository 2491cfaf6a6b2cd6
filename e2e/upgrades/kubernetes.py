"""The upgrade through Helm, with two clusters under load: one follows the operator's image, and one is pinned."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.audit import Writes
from harness.commands import ROOT, await_value, run
from harness.kubernetes import OPERATOR_PODS, Namespace, install_operator
from harness.load import Load, under_load

from .progress import step
from .releases import Release

CLUSTER = str(ROOT / "e2e/cluster")
REPLICAS = 3
FULL_RESTART = "RestartingAllNodes"


def rerun_in_test_cluster(old: Release, new: Release) -> None:
    """Starts the test cluster with an image of each version, and runs this command again inside it."""
    step("Starting Kubernetes")
    try:
        run(CLUSTER, "down")
        run(CLUSTER, "up")
        for release in (old, new):
            load_image(release)
        rerun = subprocess.run([CLUSTER, "exec", sys.executable, "-m", "upgrades", "--kubernetes"], check=False)
    finally:
        run(CLUSTER, "down")
    sys.exit(rerun.returncode)


def load_image(release: Release) -> None:
    assert release.operator is not None
    with TemporaryDirectory() as folder:
        # The binaries need these names in the image, whatever they are called here.
        links = {Path(folder, "runnel"): release.runnel, Path(folder, "runnel-operator"): release.operator}
        for link, binary in links.items():
            link.symlink_to(Path(binary).resolve())
        run(CLUSTER, "image", release.image, *map(str, links))


def upgrade(old: Release, new: Release) -> None:
    operator, following, pinned = Namespace("operator"), Namespace("following"), Namespace("pinned")
    try:
        step(f"Installing the operator {old.version}, and two clusters")
        install(operator, old)
        following.apply("StorageCluster", "plant", replicas=REPLICAS)
        pinned.apply("StorageCluster", "plant", replicas=REPLICAS, image=old.image)
        for namespace in (following, pinned):
            await_version(namespace, old)

        # The clients run the old image throughout. Leaving `under_load` checks their rows, table and group.
        with under_load(following) as following_load, under_load(pinned) as pinned_load:
            pinned_pods = pinned.pod_ids()
            check_full_restart(operator, following, new)
            following_load.await_flow()
            assert pinned.pod_ids() == pinned_pods, "the new operator has restarted the pinned cluster"
            check_rolling_update(operator, pinned, pinned_load, old)
            check_missing_image(pinned, pinned_load, old)
            check_rolling_update(operator, following, following_load, new)
            step("Checking the rows, tables and groups of both clusters")
    except BaseException:
        print(run("kubectl", "get", "runnel,pods", "--all-namespaces", "--output=wide"), operator.logs(OPERATOR_PODS))
        raise
    step("Nothing was lost")


def install(operator: Namespace, release: Release) -> None:
    os.environ["RUNNEL_IMAGE"] = release.image
    install_operator(operator, release.source / "charts/runnel-operator")


def await_version(namespace: Namespace, release: Release) -> None:
    def versions() -> list[str | None]:
        return [node.get("version") for node in namespace.status("storagecluster/plant").get("nodes", [])]

    await_value(versions, [release.version] * REPLICAS)
    namespace.await_nodes(REPLICAS)


def edit(namespace: Namespace, **spec: object) -> None:
    namespace.kubectl("patch", "storagecluster/plant", "--type=merge", "--patch", json.dumps({"spec": spec}))


def pods_deleted_by(operator: Namespace, writes: Writes) -> set[str]:
    made = writes.concerning(operator.name)
    return {name for verb, resource, name in made if (verb, resource) == ("delete", "pods") and "plant" in name}


def check_full_restart(operator: Namespace, namespace: Namespace, new: Release) -> None:
    step(f"Upgrading the operator's chart to {new.version}")
    cluster_id = namespace.status("storagecluster/plant")["clusterId"]
    writes = Writes()
    install(operator, new)
    await_version(namespace, new)
    deleted = pods_deleted_by(operator, writes)
    step(f"The cluster runs {new.version}. The operator itself deleted {sorted(deleted)}")
    # In a rolling update the StatefulSet deletes the pods, and gets to this one last.
    assert "plant-0" in deleted, "the operator has not restarted the nodes"
    assert FULL_RESTART in namespace.reasons_of_events("plant")
    assert namespace.status("storagecluster/plant")["clusterId"] == cluster_id


def check_rolling_update(operator: Namespace, namespace: Namespace, load: Load, release: Release) -> None:
    step(f"Changing a setting of the {namespace.name} cluster, which must roll and stay on {release.version}")
    before = namespace.pod_ids()
    writes = Writes()
    edit(namespace, kafka={"enabled": True})
    await_value(lambda: before & namespace.pod_ids(), set())
    await_version(namespace, release)
    load.await_flow()
    assert not pods_deleted_by(operator, writes), "the operator has not left the update to the StatefulSet"


def check_missing_image(namespace: Namespace, load: Load, old: Release) -> None:
    step(f"Giving the {namespace.name} cluster an image that cannot be pulled, which must stop only one node")
    before = namespace.pod_ids()
    edit(namespace, image="local.test/runnel:missing")
    await_value(lambda: "ImagePull" in namespace.kubectl("get", "pods"), True)
    namespace.await_problem("storagecluster/plant", "Reconciling", "WaitingForNodes")
    load.await_flow()
    edit(namespace, image=old.image)
    await_version(namespace, old)
    assert len(before & namespace.pod_ids()) == REPLICAS - 1
    assert FULL_RESTART not in namespace.reasons_of_events("plant")
