"""What real Kubernetes clusters ask for: clients outside, zones, any user, and the true end of an upgrade."""

import json
import os

import pytest
import yaml

from harness.commands import Runnel, await_value, run
from harness.faults import NODE_ADDRESS, pid_of, require_own_cluster
from harness.kafka import Confluent
from harness.kubernetes import CHART, OPERATOR_CHART, TIMEOUT
from harness.mqtt import publish

ENABLED = {"enabled": True}


def test_clients_outside_reach_every_broker_and_copies_spread_over_zones(namespace):
    require_own_cluster()
    external = {"type": "NodePort", "hosts": [NODE_ADDRESS]}
    namespace.apply(
        "StorageCluster", "plant", replicas=3, replicationFactor=2, kafka=ENABLED, mqtt=ENABLED, external=external
    )
    addresses = namespace.await_nodes(3)["external"]
    assert addresses.keys() == {"grpc", "http", "kafka", "mqtt"}

    password = namespace.secret("plant-root")["password"]
    with namespace.saved("plant-root") as folder:
        runnel = Runnel.at(f"https://{addresses['grpc']}", "--credentials", folder)
        runnel("sql", "events := (topic partitions = 8)")
        publish(addresses["mqtt"], "default/rows", "21.5", "--cafile", f"{folder}/ca.crt", "-u", "root", "-P", password)
        assert runnel("sql", "SELECT value FROM rows") == [{"value": 21.5}]

        login = {"sasl.mechanism": "PLAIN", "sasl.username": "root", "sasl.password": password}
        kafka = Confluent(
            addresses["kafka"], {"security.protocol": "SASL_SSL", "ssl.ca.location": f"{folder}/ca.crt", **login}
        )
        with kafka.consumer("lister") as consumer:
            ports = [namespace.get(f"service/plant-kafka-{n}")["spec"]["ports"][0]["nodePort"] for n in range(3)]
            expected = {n: (NODE_ADDRESS, port) for n, port in enumerate(ports)}
            await_value(
                lambda: {n: (each.host, each.port) for n, each in consumer.list_topics().brokers.items()}, expected
            )
        reports = kafka.send("events", [{"value": "x", "partition": n} for n in range(8)])
        assert [report.error() for report in reports] == [None] * 8
        assert len(kafka.consume("events", "outside", 8)) == 8

    def move_to(zones):
        """The test cluster has one machine, so the pods get the label that Kubernetes 1.35 would give them."""
        for ordinal, zone in enumerate(zones):
            namespace.kubectl("label", "--overwrite", f"pod/plant-{ordinal}", f"topology.kubernetes.io/zone={zone}")
        # A real pod changes its zone only as it is replaced, which the operator notices.
        namespace.kubectl("annotate", "--overwrite", "storagecluster/plant", f"zones={zones}")

    def spread():
        status = namespace.status("storagecluster/plant")
        return status["regionsSharingAZone"], status["nodes"][2]["regions"]

    move_to("aaa")
    await_value(lambda: spread()[0], 8)
    move_to("aab")
    await_value(spread, (0, 8))


def test_a_pod_takes_its_settings_and_a_pipeline_can_wait_for_a_new_image(namespace):
    require_own_cluster()
    namespace.kubectl("create", "serviceaccount", "storage")
    # As OpenShift gives them: a user from the namespace's range, and no group but 0.
    user = {"runAsUser": 1_000_680_000, "runAsGroup": 0, "fsGroup": 1_000_680_000}
    pod = {
        "labels": {"team": "iot"},
        "annotations": {"owner": "iot"},
        "serviceAccountName": "storage",
        "securityContext": user,
    }
    namespace.apply("StorageCluster", "plant", pod=pod)
    namespace.await_nodes(1)
    running = namespace.get("pod/plant-0")
    assert (running["metadata"]["labels"]["team"], running["spec"]["serviceAccountName"]) == ("iot", "storage")
    assert os.stat(f"/proc/{pid_of(namespace, 'plant-0')}").st_uid == user["runAsUser"]
    namespace.inside("plant-0")("write", "rows", stdin="n\n1\n")

    image = "local.test/runnel:next"
    run("ctr", "--namespace=k8s.io", "images", "tag", "--force", os.environ["RUNNEL_IMAGE"], image)
    namespace.apply("StorageCluster", "plant", pod=pod, image=image)
    namespace.kubectl("wait", f"--for=jsonpath={{.status.image}}={image}", "storagecluster/plant", TIMEOUT)
    upgraded = namespace.get("pod/plant-0")
    assert (upgraded["spec"]["containers"][0]["image"], upgraded["status"]["containerStatuses"][0]["ready"]) == (
        image,
        True,
    )


def test_an_exposed_service_is_closed_again_and_a_group_waits_for_its_user(plant):
    plant.kubectl("patch", "service/plant", '--patch={"spec": {"type": "NodePort"}}')
    await_value(lambda: plant.get("service/plant")["spec"]["type"], "ClusterIP")

    plant.apply("Topic", "t", mode="live")
    plant.apply("ConsumerGroup", "g", topics=["t"], user="reader")
    plant.await_problem("consumergroup/g", "Reconciling", "WaitingForUser")
    plant.apply("User", "reader")
    plant.await_ready("consumergroup/g")


@pytest.mark.parametrize("chart", [OPERATOR_CHART, CHART])
def test_no_chart_names_a_user_that_openshift_would_refuse(chart):
    rendered = yaml.safe_load_all(run("helm", "template", "--kube-version=1.34.0", str(chart)))
    workloads = json.dumps([each for each in rendered if each and each["kind"] in ("Deployment", "Pod")])
    assert "runAsNonRoot" in workloads
    assert [field for field in ["runAsUser", "runAsGroup", "fsGroup"] if field in workloads] == []
