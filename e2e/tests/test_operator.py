import pytest

from harness.commands import Failed, await_value
from harness.kubernetes import TIMEOUT


@pytest.mark.parametrize(
    ("kind", "name", "spec", "message"),
    [
        ("Topic", "t", {"mode": "lively"}, "spec.mode: Unsupported value"),
        ("Topic", "t", {"mode": "incremental", "startTime": 1732924800000}, "takes no startTime"),
        ("Topic", "t", {"mode": "incremental", "format": "TsFileHandler"}, "takes no TsFile format"),
        ("Topic", "t", {"retention": {"ms": 5}}, "a snapshot topic takes no retention"),
        ("Stream", "s", {"table": "s", "retention": {"bytes": 0}}, "bytes must be positive"),
        ("Topic", "t", {"tabel": "weather"}, 'unknown field "spec.tabel"'),
        ("StorageCluster", "c", {"kafka": {"enabled": True}}, "spec.kafka: .*does not support this field"),
        ("StorageCluster", "c", {"tls": {"secretName": "../../kube-system/secrets/x"}}, "spec.tls.secretName"),
        ("User", "u", {"grants": [{"privileges": ["SELECT"], "database": "nyc.*"}]}, r"spec.grants\[0\].database"),
        ("User", "u", {"passwordSecret": {"name": "other/secret"}}, "spec.passwordSecret.name"),
        ("User", "u", {"grants": [{"privileges": ["DELETE"], "database": "*"}]}, "Unsupported value"),
        ("Stream", "s", {"table": "s", "partitions": 0}, "spec.partitions"),
        ("Stream", "s", {"table": "s", "watermark": {"lateness": "soon"}}, "spec.watermark.lateness"),
        ("ConsumerGroup", "g", {"topics": []}, "spec.topics"),
        ("StorageCluster", "c", {"replicas": 0}, "spec.replicas"),
        ("StorageCluster", "c", {"replicas": 2, "replicationFactor": 3}, "cannot exceed replicas"),
        ("StorageCluster", "has.dots", {}, "also names a Service"),
    ],
)
def test_the_schema_refuses_what_it_can_at_apply(namespace, kind, name, spec, message):
    with pytest.raises(Failed, match=message):
        namespace.apply(kind, name, **spec)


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
    with pytest.raises(Failed, match="partitions cannot change"):
        plant.apply("Stream", "rows", table="rows", partitions=2)
    plant.apply("Stream", "rows", table="rows", columns=[{"name": "temp", "type": "string"}])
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


def test_deleting_waits_for_subscribers_and_loses_no_data(plant):
    def declare():
        plant.apply("Topic", "t", mode="incremental")
        plant.apply("ConsumerGroup", "g", topics=["t"])
        plant.await_ready("consumergroup/g")

    declare()
    plant.inside("plant-0")("write", "rows", stdin="n\n1\n2\n")
    plant.apply("Topic", "rival", name="t")
    assert f"Topic {plant.name}/t" in plant.await_problem("topic/rival", "Stalled", "NameConflict")
    plant.kubectl("delete", "topic/rival", TIMEOUT)

    plant.kubectl("delete", "topic/t", "--wait=false")
    assert "subscribed by g" in plant.await_problem("topic/t", "Reconciling", "InUse")
    plant.kubectl("delete", "consumergroup/g", "topic/t", "--ignore-not-found", TIMEOUT)
    plant.kubectl("delete", "storagecluster/plant", "--cascade=foreground", TIMEOUT)

    plant.apply("StorageCluster", "plant")
    declare()
    await_value(lambda: plant.status("consumergroup/g")["lagRows"], 2)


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
