"""Nodes that die or are cut off, under load."""

import pytest

from harness import faults
from harness.commands import WAIT_SECONDS, Failed, await_value, running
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
        lonely = three_nodes.inside(leader)
        with running(*lonely.prefix, "write", "lonely") as writer:
            writer.stdin.write("n\n" + "1\n" * 5_000)
            writer.stdin.flush()
            await_value(lambda: [row["Rows"] for row in lonely("sql", "SHOW STREAMS")][:1], [5_000])

            with faults.cut_off(three_nodes, leader, [pod for pod in PODS if pod != leader]):
                writer.stdin.write("2\n")
                writer.stdin.close()
                with pytest.raises(Failed, match="unavailable"):
                    lonely("sql", "CREATE TOPIC lonely")
                load.await_flow()
                await_value(state, (0, 8, [leader]))
                await_value(lambda: three_nodes.status("poddisruptionbudget/plant")["disruptionsAllowed"], 0)
                assert writer.poll() is None
            assert writer.wait(WAIT_SECONDS) == 0
        three_nodes.await_nodes(3)
        assert [row["n"] for row in lonely("sql", "(scan all from lonely)")] == [1] * 5_000 + [2]
        assert [row["TopicName"] for row in lonely("sql", "SHOW TOPICS")] == ["rows"]

        with faults.cut_off(three_nodes, PODS[0], PODS[1:]), faults.cut_off(three_nodes, PODS[1], PODS[2:]):
            assert "no majority" in three_nodes.await_problem("storagecluster/plant", "Reconciling", "QuorumLost")
            await_value(lambda: state()[0], 8)
        load.await_flow()


def test_a_rolling_restart_begins_with_a_node_that_is_down_and_stops_no_other_meanwhile(three_nodes):
    def times(pod):
        status = three_nodes.status(f"pod/{pod}")
        [ready] = [
            condition["lastTransitionTime"] for condition in status["conditions"] if condition["type"] == "Ready"
        ]
        return status["startTime"], ready

    before = three_nodes.pod_ids()
    with faults.cut_off(three_nodes, PODS[0], PODS[1:]):
        await_value(lambda: three_nodes.get("statefulset/plant")["spec"]["updateStrategy"]["type"], "OnDelete")
        three_nodes.kubectl("rollout", "restart", "statefulset/plant")
        await_value(lambda: before & three_nodes.pod_ids(), set())
    await_value(lambda: three_nodes.status("statefulset/plant").get("updatedReplicas"), 3)
    three_nodes.await_ready(*(f"pod/{pod}" for pod in PODS))
    assert times("plant-0")[1] <= times("plant-2")[0]
