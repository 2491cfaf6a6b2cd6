"""What users do to a cluster through kubectl, under load."""

import subprocess

from harness.commands import WAIT_SECONDS, await_value
from harness.kubernetes import TIMEOUT
from harness.load import check_stored, csv, declare, under_load


def scale(namespace, replicas):
    namespace.kubectl("scale", "storagecluster/plant", f"--replicas={replicas}")


def await_spread(namespace, regions, leaders):
    def spread():
        nodes = namespace.status("storagecluster/plant")["nodes"]
        return sorted(node["regions"] for node in nodes), sorted(node["leaders"] for node in nodes)

    namespace.await_nodes(len(regions))
    await_value(spread, (regions, leaders))


def test_scaling_up_and_down_moves_regions_and_refuses_to_lose_copies(plant):
    with under_load(plant) as load:
        first_pod = plant.pod_ids()
        scale(plant, 3)
        await_spread(plant, [8, 8, 8], [2, 3, 3])
        scale(plant, 5)
        await_spread(plant, [4, 5, 5, 5, 5], [1, 1, 2, 2, 2])
        load.await_flow()
        scale(plant, 3)
        await_spread(plant, [8, 8, 8], [2, 3, 3])
        assert len(plant.pod_ids()) == 3 and first_pod <= plant.pod_ids()

        scale(plant, 1)
        message = plant.await_problem("storagecluster/plant", "Stalled", "IncompatibleChange")
        assert "set replicationFactor to 1" in message
        assert plant.get("statefulset/plant")["spec"]["replicas"] == 3
        plant.kubectl("patch", "storagecluster/plant", "--type=merge", '--patch={"spec": {"replicationFactor": 1}}')
        await_spread(plant, [8], [8])

        # These come back with the volumes that they had before.
        scale(plant, 2)
        await_spread(plant, [4, 4], [4, 4])
        load.await_flow()


def test_a_lost_volume_is_rebuilt_and_a_rolling_restart_waits_for_each_node(three_nodes):
    cluster_id = three_nodes.status("storagecluster/plant")["clusterId"]
    with under_load(three_nodes) as load:
        volume = three_nodes.get("pvc/data-plant-0")["spec"]["volumeName"]
        three_nodes.kubectl("delete", "pvc/data-plant-0", "pod/plant-0", TIMEOUT)
        three_nodes.kubectl("wait", "--for=create", "pod/plant-0", TIMEOUT)
        three_nodes.await_ready("pod/plant-0")
        assert three_nodes.get("pvc/data-plant-0")["spec"]["volumeName"] != volume
        assert three_nodes.await_nodes(3)["clusterId"] == cluster_id
        load.await_flow()

        before = three_nodes.pod_ids()
        three_nodes.restart_nodes()
        assert not before & three_nodes.pod_ids()
        load.await_flow()


def test_a_backup_is_restored_in_another_namespace_with_progress_and_pipeline_state(
    three_nodes, new_namespace, tmp_path
):
    def run_with_file(runnel, command, **streams):
        subprocess.run([*runnel.prefix, command, "-"], **streams, timeout=WAIT_SECONDS, check=True)

    consume = ["consume", "--topic", "rows", "--group", "readers"]
    declare(three_nodes)
    old, backup = three_nodes.inside("plant-1"), tmp_path / "plant.backup"
    old("write", "rows", stdin="device,n\n" + csv(range(1_000)))
    consumed = old(*consume, "--max-rows", "300")
    with backup.open("wb") as file:
        run_with_file(old, "backup", stdout=file)

    copy = new_namespace()
    copy.apply("StorageCluster", "plant", replicas=3, awaitRestore=True)
    copy.await_problem("storagecluster/plant", "Reconciling", "WaitingForRestore")
    with backup.open("rb") as file:
        run_with_file(copy.inside("plant-0"), "restore", stdin=file)
    assert copy.await_nodes(3)["clusterId"] != three_nodes.status("storagecluster/plant")["clusterId"]
    declare(copy)

    new = copy.inside("plant-2")
    new("write", "rows", stdin="device,n\n" + csv(range(1_000, 1_500)))
    consumed += new(*consume, "--max-rows", "1200")
    assert sorted(row["n"] for row in consumed) == list(range(1_500))
    check_stored(new, 1_500)
    copy.kubectl("delete", "storagecluster/plant")
