"""What GitOps tools rely on: any order, no drift, no idle writes, and no data that goes with a resource."""

import json
import random
import shutil
import time

import pytest

from harness.audit import Writes
from harness.commands import ROOT, Failed, await_value, run
from harness.kubernetes import CHART, OPERATOR_CHART, TIMEOUT, install_operator

VALUES = {
    "streams": {"rows": {"table": "rows", "partitions": 2, "columns": [{"name": "n", "type": "int64"}]}},
    "pipelines": {"sums": {"definition": "sums := rows -> (aggregate sum(n) as total by n % 2 as parity)"}},
    "topics": {"rows": {"table": "rows", "mode": "live", "endTime": 4102444800000, "strict": True}},
    "consumerGroups": {"readers": {"topics": ["rows"], "user": "app", "ordered": False}},
    "users": {"app": {"grants": [{"privileges": ["SELECT", "INSERT"], "database": "default"}]}},
}


def install(namespace, values=VALUES, timeout=TIMEOUT):
    namespace.helm("upgrade", "--install", "plant", CHART, "--wait", timeout, values=values)


def readiness(namespace):
    def ready(resource):
        return [
            condition["status"]
            for condition in resource["status"].get("conditions", [])
            if condition["type"] == "Ready"
        ]

    return [ready(resource) for resource in namespace.get("runnel")["items"]]


def test_any_order_of_applying_and_of_deleting_converges(new_namespace):
    documents = (ROOT / "e2e/weather/weather.yaml").read_text().split("---\n")
    documents.append("{apiVersion: runnel.dev/v1alpha1, kind: User, metadata: {name: u}, spec: {cluster: plant}}")
    namespaces, shuffler = [new_namespace() for _ in range(4)], random.Random(7)

    def each_in_its_own_order(namespaces, *command):
        orders = [shuffler.sample(documents, len(documents)) for _ in namespaces]
        for step in range(len(documents)):
            for namespace, order in zip(namespaces, orders, strict=True):
                namespace.kubectl(*command, "--filename=-", stdin=order[step])

    each_in_its_own_order(namespaces, "apply")
    for namespace in namespaces:
        await_value(lambda applied=namespace: readiness(applied), [["True"]] * len(documents))
    each_in_its_own_order(namespaces[1:], "delete", "--wait=false")
    for namespace in namespaces[1:]:
        await_value(lambda applied=namespace: readiness(applied), [])
    run("kubectl", "delete", "namespace", *(each.name for each in namespaces), TIMEOUT)


def test_a_pipeline_whose_cluster_never_existed_has_nothing_to_wait_for(unused_namespace):
    unused_namespace.apply("Pipeline", "p", definition="copy := rows -> (store stream)", deletionPolicy="Delete")
    unused_namespace.await_problem("pipeline/p", "Reconciling", "WaitingForCluster")
    unused_namespace.kubectl("delete", "pipeline/p", "--wait=false")
    assert readiness(unused_namespace) == []


def test_helm_waits_for_ready_and_then_nothing_is_written_or_drifts(namespace, operator):
    install(namespace)
    assert readiness(namespace) == [["True"]] * 6
    namespace.inside("plant-0")("write", "rows", stdin="n\n1\n2\n")
    namespace.helm("test", "plant", TIMEOUT)
    operator.helm("test", "runnel-operator", TIMEOUT)

    def versions():
        kinds = "runnel,statefulsets,services,pdb,secrets,pods"
        found = [
            resource["metadata"]
            for resource in namespace.get(kinds)["items"]
            if resource.get("type") != "helm.sh/release.v1"
        ]
        return {metadata["uid"]: metadata.get("generation") or metadata["resourceVersion"] for metadata in found}

    await_value(lambda: namespace.status("consumergroup/readers")["lagRows"], 2)
    before, manifest = versions(), namespace.helm("template", "plant", CHART, "--skip-tests", values=VALUES)
    assert manifest == namespace.helm("template", "plant", CHART, "--skip-tests", values=VALUES)
    install(namespace)
    for side in ["--server-side=true", "--server-side=false"]:
        namespace.kubectl("apply", side, "--filename=-", stdin=manifest)
        assert namespace.kubectl("diff", side, "--filename=-", stdin=manifest) == ""
    assert versions() == before
    # This is where a certificate that the chart made, or an empty caBundle, would show.
    assert (
        run(
            "kubectl",
            "diff",
            "--server-side",
            "--filename=-",
            stdin=operator.helm("get", "manifest", "runnel-operator"),
        )
        == ""
    )

    def writes_in(seconds):
        writes = Writes()
        time.sleep(seconds)
        return writes.concerning(namespace.name, operator.name)

    only_the_lease = {("patch", "leases", "runnel-operator")}
    await_value(lambda: "Terminating" in run("kubectl", "get", "namespaces"), False)
    await_value(lambda: writes_in(6), only_the_lease)
    assert writes_in(60) == only_the_lease

    with pytest.raises(Failed, match="Pipeline.*bad"):
        bad = {"existingCluster": "plant", "pipelines": {"bad": {"definition": "bad := rows -> (filter by m > 0)"}}}
        namespace.helm("install", "bad", CHART, "--wait", "--timeout=5s", values=bad)
    assert 'no column "m"' in namespace.await_problem("pipeline/bad", "Stalled", "InvalidSpec")


def test_rows_and_progress_outlive_both_charts_and_an_upgrade_changes_a_definition(
    namespace, new_namespace, operator, tmp_path
):
    consume = ["consume", "--topic=rows", "--group=readers"]
    install(namespace)
    with namespace.forwarded("app-credentials") as app:
        for n in range(4):
            app("write", "rows", stdin=f"n\n{n}\n")
        consumed = app(*consume, "--max-rows=1")

    def knows_metrics():
        [version] = operator.get("crd/users.runnel.dev")["spec"]["versions"]
        return "metrics" in version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]

    older = shutil.copytree(OPERATOR_CHART, tmp_path / "older")
    definitions = older / "templates/crds.yaml"
    definitions.write_text(definitions.read_text().replace(" metrics:\n", " renamedSince:\n"))
    namespace.helm("uninstall", "plant", "--wait", TIMEOUT)
    await_value(lambda: "Terminating" in run("kubectl", "get", "namespaces"), False)
    operator.helm("uninstall", "runnel-operator", "--wait", TIMEOUT)
    try:
        await_value(lambda: namespace.get("runnel,pods")["items"] + operator.get("pods")["items"], [])
        guest = new_namespace()
        install_operator(operator, older, watchNamespaces=[namespace.name, guest.name])
        account = f"--as=system:serviceaccount:{operator.name}:runnel-operator"
        with pytest.raises(Failed, match="forbidden"):
            run("kubectl", "get", "secrets", "--namespace=default", account)
        install(namespace, VALUES | {"cluster": {"allowedNamespaces": [guest.name]}})
        # Its Role goes before the finalizer has.
        guest.apply("Topic", "guest", cluster=f"{namespace.name}/plant")
        guest.await_ready("topic/guest")
        run("kubectl", "delete", "namespace", guest.name, TIMEOUT)
        assert not knows_metrics()
    finally:
        install_operator(operator)
    assert knows_metrics()

    with namespace.forwarded("app-credentials") as app:
        app("write", "rows", stdin="n\n4\n")
        consumed += app(*consume, "--idle=1s")
        assert sorted(row["n"] for row in consumed) == [0, 1, 2, 3, 4]
        await_value(lambda: sorted(row["total"] for row in app("sql", "(scan all from sums)")), [4, 6])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"topics": {"t": {"tabel": "rows"}}}, "tabel"),
        ({"cluster": {"replicas": 0}}, "/cluster/replicas"),
        ({"streams": {"s": {}}}, "table"),
        ({"existingCluster": "other", "cluster": {"replicas": 3}}, "with existingCluster"),
    ],
)
def test_the_chart_refuses_values_that_would_be_ignored(values, message):
    with pytest.raises(Failed, match=message):
        run("helm", "template", CHART, "--values=-", stdin=json.dumps(values))
