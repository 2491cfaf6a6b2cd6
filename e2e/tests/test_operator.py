import json

import pytest

from harness.commands import Failed, await_value
from harness.faults import kill, require_own_cluster
from harness.kubernetes import TIMEOUT, pod_spec, with_sidecar


@pytest.mark.parametrize(
    ("kind", "name", "spec", "message"),
    [
        ("Topic", "t", {"mode": "lively"}, "spec.mode: Unsupported value"),
        ("Topic", "t", {"mode": "incremental", "startTime": 1732924800000}, "takes no startTime"),
        ("Topic", "t", {"mode": "incremental", "format": "TsFileHandler"}, "takes no TsFile format"),
        ("Topic", "t", {"retention": {"ms": 5}}, "a snapshot topic takes no retention"),
        ("Stream", "s", {"table": "s", "retention": {"bytes": 0}}, "bytes must be positive"),
        ("Topic", "t", {"tabel": "weather"}, 'unknown field "spec.tabel"'),
        ("StorageCluster", "c", {"tls": {"secretName": "../../kube-system/secrets/x"}}, "spec.tls.secretName"),
        ("User", "u", {"grants": [{"privileges": ["SELECT"], "database": "nyc.*"}]}, r"spec.grants\[0\].database"),
        ("User", "u", {"passwordSecret": {"name": "other/secret"}}, "spec.passwordSecret.name"),
        ("User", "u", {"grants": [{"privileges": ["DELETE"], "database": "*"}]}, "Unsupported value"),
        ("Stream", "s", {"table": "s", "partitions": 0}, "spec.partitions"),
        ("Stream", "s", {"table": "s", "watermark": {"lateness": "soon"}}, "spec.watermark.lateness"),
        ("Stream", "s", {"table": "s", "input": {"decimal": ";"}}, "spec.input.decimal"),
        ("ConsumerGroup", "g", {"topics": []}, "spec.topics"),
        ("StorageCluster", "c", {"replicas": 0}, "spec.replicas"),
        ("StorageCluster", "c", {"replicas": 2, "replicationFactor": 3}, "cannot exceed replicas"),
        ("StorageCluster", "has.dots", {}, "also names a Service"),
    ],
)
def test_the_schema_refuses_what_it_can_at_apply(unused_namespace, kind, name, spec, message):
    with pytest.raises(Failed, match=message):
        unused_namespace.apply(kind, name, **spec)


def test_an_invalid_resource_stalls_alone_and_recovers_when_it_is_fixed(plant):
    plant.apply("Stream", "rows", table="rows", columns=[{"name": "temp", "type": "double"}])
    plant.apply("Topic", "bad", table="(")
    plant.apply("Pipeline", "bad", definition="# hot rows\nhot := rows -> (filter by tmep > 30)")
    plant.apply("Topic", "good", startTime=1732924800000)

    assert "table is not a valid regex" in plant.await_problem("topic/bad", "Stalled", "InvalidSpec")
    message = plant.await_problem("pipeline/bad", "Stalled", "InvalidSpec")
    assert message.startswith('line 2, column 27: there is no column "tmep"; did you mean "temp"?')
    plant.await_ready("topic/good")
    assert plant.status("topic/good")["createStatement"] == "CREATE TOPIC \"good\" WITH ('start-time'='1732924800000')"

    plant.apply("Topic", "bad", table="rows")
    plant.await_ready("topic/bad")
    await_value(lambda: plant.reasons_of_events("bad"), ["InvalidSpec", "Recovered"])
    plant.apply("Stream", "rows", table="rows", partitions=2)
    plant.await_ready("stream/rows")
    with pytest.raises(Failed, match="not lowered"):
        plant.apply("Stream", "rows", table="rows", partitions=1)
    plant.apply("Stream", "rows", table="rows", partitions=2, columns=[{"name": "temp", "type": "string"}])
    plant.await_problem("stream/rows", "Stalled", "IncompatibleChange")


def test_resources_applied_backwards_wait_and_then_converge(namespace):
    namespace.apply("ConsumerGroup", "g", topics=["t"])
    namespace.apply("Pipeline", "p", definition="copy := rows -> (store stream)")
    namespace.await_problem("consumergroup/g", "Reconciling", "WaitingForCluster")

    namespace.apply("StorageCluster", "plant")
    namespace.await_problem("consumergroup/g", "Reconciling", "WaitingForTopic")
    namespace.await_problem("pipeline/p", "Reconciling", "WaitingForStream")

    namespace.apply("Topic", "t", mode="incremental", table="copy")
    namespace.inside("plant-0")("write", "rows", stdin="n\n1\n2\n")
    namespace.await_ready("consumergroup/g", "pipeline/p")
    await_value(lambda: namespace.status("pipeline/p")["outputs"][0]["rowsOut"], 2)


def test_two_resources_name_one_topic_and_deleting_either_loses_nothing(plant):
    def declare(resource):
        plant.apply("Topic", resource, name="t", mode="incremental", deletionPolicy="Delete")

    def await_lag(rows):
        await_value(
            lambda: [subscription["lagRows"] for subscription in plant.status("consumergroup/g")["subscriptions"]],
            [rows],
        )

    declare("first")
    plant.apply("ConsumerGroup", "g", topics=["t"])
    plant.await_ready("consumergroup/g")
    runnel = plant.inside("plant-0")
    for n in range(3):
        runnel("write", "rows", stdin=f"n\n{n}\n")
    consume = ["consume", "--topic=t", "--group=g"]
    assert [row["n"] for row in runnel(*consume, "--max-rows=1")] == [0]

    for loser in ["second", "third"]:
        declare(loser)
        assert f"Topic {plant.name}/first" in plant.await_problem(f"topic/{loser}", "Stalled", "NameConflict")
    plant.kubectl("delete", "topic/second", TIMEOUT)
    await_lag(2)
    plant.kubectl("delete", "topic/first", TIMEOUT)
    plant.await_ready("topic/third")
    assert [row["n"] for row in runnel(*consume, "--idle=0s")] == [1, 2]

    plant.kubectl("delete", "topic/third", "--wait=false")
    assert "subscribed by g" in plant.await_problem("topic/third", "Reconciling", "InUse")
    plant.kubectl("delete", "consumergroup/g", "topic/third", "--ignore-not-found", TIMEOUT)


def test_children_are_repaired_and_a_volume_grows_if_its_class_allows(plant):
    def ports():
        return plant.kubectl("get", "service/plant", "--ignore-not-found", "--output=jsonpath={.spec.ports[*].port}")

    plant.kubectl("delete", "service/plant")
    plant.kubectl("patch", "pdb/plant", '--patch={"spec": {"maxUnavailable": 3}}')
    await_value(lambda: (ports(), plant.get("pdb/plant")["spec"]["maxUnavailable"]), ("7420 7421 7422", 1))

    def allow_expansion(is_allowed):
        name = plant.get("pvc/data-plant-0")["spec"]["storageClassName"]
        plant.kubectl("patch", "storageclass", name, "--patch", json.dumps({"allowVolumeExpansion": is_allowed}))

    require_own_cluster()
    allow_expansion(False)
    pods = plant.pod_ids()
    plant.apply("StorageCluster", "plant", storage={"size": "30Gi"})
    assert "back to 10Gi" in plant.await_problem("storagecluster/plant", "Stalled", "InvalidSpec")
    plant.apply("StorageCluster", "plant", storage={"size": "10Gi"})
    allow_expansion(True)
    plant.apply("StorageCluster", "plant", storage={"size": "20Gi"})
    await_value(lambda: plant.status("storagecluster/plant")["storageSize"], "20Gi")
    assert plant.get("pvc/data-plant-0")["spec"]["resources"]["requests"]["storage"] == "20Gi"
    with pytest.raises(Failed, match="storage.size cannot be less"):
        plant.apply("StorageCluster", "plant", storage={"size": "20G"})
    with pytest.raises(Failed, match="className cannot change"):
        plant.apply("StorageCluster", "plant", storage={"size": "20Gi", "className": "other"})
    assert plant.pod_ids() == pods


def test_a_cluster_that_comes_back_empty_says_so_and_gets_its_definitions_again(plant):
    plant.apply("Topic", "t")
    plant.await_ready("topic/t")
    lost = plant.status("storagecluster/plant")["clusterId"]
    plant.kubectl("delete", "pvc/data-plant-0", "pod/plant-0", TIMEOUT)
    await_value(lambda: plant.status("storagecluster/plant")["clusterId"] != lost, True)
    assert lost in plant.kubectl("get", "events", "--field-selector=reason=CameBackEmpty")
    await_value(lambda: [row["TopicName"] for row in plant.inside("plant-0")("sql", "SHOW TOPICS")], ["t"])


def test_another_namespace_may_attach_only_when_it_is_listed_and_never_a_user(plant, new_namespace):
    guest, cluster = new_namespace(), f"{plant.name}/plant"
    guest.apply("Stream", "rows", cluster=cluster, table="rows", deletionPolicy="Delete")
    guest.await_problem("stream/rows", "Stalled", "NamespaceNotAllowed")
    plant.apply("StorageCluster", "plant", allowedNamespaces=[guest.name])
    guest.await_ready("stream/rows")
    guest.apply("User", "guest", cluster=cluster, system=True)
    guest.await_problem("user/guest", "Stalled", "NamespaceNotAllowed")
    assert guest.get("secrets")["items"] == []

    plant.apply("StorageCluster", "plant")
    guest.await_problem("stream/rows", "Stalled", "NamespaceNotAllowed")
    guest.kubectl("delete", "stream/rows", TIMEOUT)
    assert [row["Stream"] for row in plant.inside("plant-0")("sql", "SHOW STREAMS; SHOW USERS")] == ["default.rows"]


def test_a_service_of_the_same_name_is_not_taken_over(namespace):
    namespace.kubectl("create", "service", "clusterip", "plant", "--tcp=80")
    namespace.apply("StorageCluster", "plant")
    assert "Service plant" in namespace.await_problem("storagecluster/plant", "Stalled", "NameConflict")
    assert [port["port"] for port in namespace.get("service/plant")["spec"]["ports"]] == [80]


def test_a_paused_resource_is_left_alone_until_it_is_deleted(plant):
    plant.apply("Topic", "t", table="a")
    plant.await_ready("topic/t")
    plant.kubectl("annotate", "topic/t", "runnel.dev/paused=true")
    plant.apply("Topic", "t", table="b")
    plant.apply("Topic", "later")
    plant.await_ready("topic/later")
    assert plant.status("topic/t")["observedGeneration"] == 1
    plant.kubectl("annotate", "topic/t", "runnel.dev/paused-")
    await_value(lambda: plant.status("topic/t")["observedGeneration"], 2)

    plant.kubectl("annotate", "topic/t", "runnel.dev/paused=true")
    plant.kubectl("delete", "topic/t", TIMEOUT)


def test_data_flows_without_the_operator_and_another_replica_follows_a_killed_leader(plant, operator):
    def leader():
        return operator.get("lease/runnel-operator")["spec"].get("holderIdentity")

    def scale(replicas):
        operator.kubectl("scale", "deployment/runnel-operator", f"--replicas={replicas}")

    def admit(metadata):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"} | metadata, "spec": pod_spec([], [], [])}
        plant.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))

    killed = leader()
    kill(operator, killed)
    plant.apply("Topic", "t", mode="incremental")
    plant.apply("ConsumerGroup", "g", topics=["t"])
    plant.await_ready("consumergroup/g")
    assert leader() not in (killed, None)

    scale(0)
    try:
        await_value(lambda: operator.get("pods")["items"], [])
        runnel = plant.inside("plant-0")
        runnel("write", "rows", stdin="n\n1\n2\n")
        assert [row["n"] for row in runnel("consume", "--topic=t", "--group=g", "--idle=0s")] == [1, 2]
        admit({})
        with pytest.raises(Failed, match="inject.runnel.dev"):
            admit(with_sidecar("plant-root"))
    finally:
        scale(2)
        operator.kubectl("rollout", "status", "deployment/runnel-operator", TIMEOUT)
    await_value(lambda: plant.status("consumergroup/g")["subscriptions"][0]["committedRows"], 2)
