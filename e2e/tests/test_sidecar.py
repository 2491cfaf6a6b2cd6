import pytest

from harness.commands import Failed, await_value, failure
from harness.faults import kill_sidecar
from harness.kubernetes import TIMEOUT, pod_spec, with_sidecar


def csv(numbers):
    return "n\n" + "".join(f"{n}\n" for n in numbers)


def test_an_application_and_a_job_write_through_an_outage_and_every_row_arrives_once(plant):
    plant.apply("Stream", "rows", table="rows", columns=[{"name": "n", "type": "int64"}])
    plant.apply("User", "app", grants=[{"privileges": ["SELECT", "INSERT"], "database": "default"}])
    plant.await_ready("stream/rows", "user/app")
    app = plant.start_app("app-credentials", buffer_size="64Mi", acknowledge="local")
    app("write", "rows", stdin=csv(range(100)))
    await_value(lambda: len(app("sql", "(scan all from rows)")), 100)

    plant.kubectl("annotate", "storagecluster/plant", "runnel.dev/paused=true")
    plant.kubectl("scale", "statefulset/plant", "--replicas=0")
    plant.kubectl("wait", "--for=delete", "pod/plant-0", TIMEOUT)

    app("write", "rows", stdin=csv(range(100, 5_000)))
    kill_sidecar(plant, "app")
    await_value(lambda: plant.status("pod/app")["initContainerStatuses"][0]["restartCount"], 1)
    await_value(lambda: failure(app, "buffer", "status"), "")
    app("write", "rows", stdin=csv(range(5_000, 10_000)))
    assert 'line 2, column "n"' in failure(app, "write", "rows", stdin="n\nmany\n")
    [status] = app("buffer", "status")
    assert (status["WaitingRows"], status["LimitBytes"]) == (9_900, 64 << 20)

    plant.kubectl("create", "configmap", "input", f"--from-literal=rows.csv={csv(range(1_000))}")
    volumes, mounts = [{"name": "input", "configMap": {"name": "input"}}], [{"name": "input", "mountPath": "/input"}]
    spec = pod_spec(["write", "loaded", "/input/rows.csv"], volumes, mounts)
    spec |= {"restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 1}
    template = {"metadata": with_sidecar("app-credentials"), "spec": spec}
    plant.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "load"}, "spec": {"template": template}}
    )
    # By default the Job's write waits for the cluster, since its sidecar's volume goes with the pod.
    phase = "--output=jsonpath={.items[*].status.phase}"
    await_value(lambda: plant.kubectl("get", "pods", "--selector=job-name=load", phase), "Running")
    assert "completionTime" not in plant.status("job/load")

    # The operator undoes the edit to its StatefulSet.
    plant.kubectl("annotate", "storagecluster/plant", "runnel.dev/paused-")
    plant.kubectl("wait", "--for=condition=Complete", "job/load", TIMEOUT)
    await_value(lambda: app("buffer", "status")[0]["WaitingRows"], 0)
    assert [row["n"] for row in app("sql", "(scan all from rows)")] == list(range(10_000))
    assert [row["n"] for row in app("sql", "(scan all from loaded)")] == list(range(1_000))


@pytest.mark.parametrize(
    ("spec", "annotations", "message"),
    [({"hostNetwork": True}, {}, "with hostNetwork"), ({}, {"buffer_size": "big"}, "must be a size")],
)
def test_the_webhook_refuses_a_pod_that_cannot_have_a_sidecar(unused_namespace, spec, annotations, message):
    metadata = {"name": "app"} | with_sidecar("app-credentials", **annotations)
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec([], [], []) | spec}
    with pytest.raises(Failed, match=message):
        unused_namespace.create(pod)
