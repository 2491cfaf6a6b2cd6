"""Nodes that die or are cut off, under load."""

import subprocess

from harness import faults
from harness.commands import PATIENCE_SECONDS, await_value
from harness.load import under_load

PODS = ["plant-0", "plant-1", "plant-2"]


def test_each_pod_is_killed_in_turn_and_then_all_at_once(three_nodes):
    cluster_id = three_nodes.status("storagecluster/plant")["clusterId"]
    with under_load(three_nodes) as load:
        for pods in [[pod] for pod in PODS] + [PODS]:
            faults.kill(three_nodes, *pods)
            load.await_flow()
            await_value(lambda: three_nodes.status("statefulset/plant").get("readyReplicas"), 3)
            assert three_nodes.await_nodes(3)["clusterId"] == cluster_id


def test_a_leader_that_is_cut_off_acknowledges_nothing_and_the_others_go_on(three_nodes):
    def state():
        status = three_nodes.status("storagecluster/plant")
        unreachable = [node["name"] for node in status["nodes"] if node["state"] == "Unreachable"]
        return status["regionsUnavailable"], status.get("regionsUnderReplicated"), unreachable

    with under_load(three_nodes) as load:
        nodes = three_nodes.await_nodes(3)["nodes"]
        [leader] = [node["name"] for node in nodes if node["coordinator"]]
        with faults.cut_off(three_nodes, leader, [pod for pod in PODS if pod != leader]):
            command = [*three_nodes.inside(leader).prefix, "sql", "CREATE TOPIC lonely"]
            alone = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
            assert alone.returncode != 0 and "unavailable" in alone.stderr
            load.await_flow()
            await_value(state, (0, 8, [leader]))
            await_value(lambda: three_nodes.status("poddisruptionbudget/plant")["disruptionsAllowed"], 0)
        three_nodes.await_nodes(3)
        assert [row["TopicName"] for row in three_nodes.inside(leader)("sql", "SHOW TOPICS")] == ["rows"]

        with faults.cut_off(three_nodes, PODS[0], PODS[1:]), faults.cut_off(three_nodes, PODS[1], PODS[2:]):
            assert "no majority" in three_nodes.await_problem("storagecluster/plant", "Reconciling", "QuorumLost")
            await_value(lambda: state()[0], 8)
        load.await_flow()
