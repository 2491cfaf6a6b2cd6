"""Teams that share a cluster: quotas, and namespaces that are confined to their databases."""

import time
from contextlib import ExitStack
from functools import partial

from harness.commands import Runnel, await_value, running
from harness.connectors import apply, resource, secret

MEGABYTE = "text\n" + ("x" * 999 + "\n") * 1_000


def test_a_quota_slows_its_user_and_nobody_else(node):
    grants = [{"privileges": ["SELECT", "INSERT"], "database": "default"}]
    quota = {"writeBytesPerSecond": "1k", "readBytesPerSecond": "1k"}
    user = partial(resource, "User", "team", grants=grants, passwordSecret={"name": "login"})
    login = secret({"password": "not-a-secret"})
    apply(node.runnel, login, user(quota=quota), resource("Topic", "rows", table="rows", mode="live"))
    team = Runnel(["env", "RUNNEL_USER=team", "RUNNEL_PASSWORD=not-a-secret", *node.runnel.prefix])
    consume = ["consume", "--topic=rows", "--group=team", "--max-rows=1000"]

    # A request is never split, so each of these runs up a debt of a quarter of an hour.
    team("write", "rows", stdin=MEGABYTE)
    assert len(team(*consume)) > 0
    with ExitStack() as stack:
        writer = stack.enter_context(running(*team.prefix, "write", "rows"))
        # More than would fit in the memory for queries.
        queries = [stack.enter_context(running(*team.prefix, "sql", "SELECT 1")) for _ in range(20)]
        writer.stdin.write("text\nslowed\n")
        writer.stdin.close()
        node.runnel("write", "rows", stdin=MEGABYTE)
        time.sleep(2)
        assert node.runnel("sql", "SELECT count(*) AS n FROM rows") == [{"n": 2_000}]
        assert {each.poll() for each in [writer, *queries]} == {None}

        apply(node.runnel, login, user())
        await_value(lambda: {each.poll() for each in [writer, *queries]}, {0})


def test_a_confined_namespace_touches_only_its_databases(plant, new_namespace):
    team = new_namespace()
    declare = partial(team.apply, cluster=f"{plant.name}/plant")
    plant.apply("StorageCluster", "plant", confinedNamespaces={team.name: ["own"]})
    plant.inside("plant-0")("write", "other.secrets", stdin="n\n1\n")
    plant.apply("Topic", "everything", mode="live")

    declare("Stream", "rows", database="own", table="rows", retention={"ms": "7d", "bytes": "10Gi"})
    declare("Pipeline", "copy", database="own", definition="copy := rows -> (store stream)")
    declare("Topic", "rows", database="own", mode="live")
    declare("ConsumerGroup", "readers", topics=["rows"])
    team.await_ready("stream/rows", "pipeline/copy", "topic/rows", "consumergroup/readers")

    refused = [
        ("Stream", {"database": "other", "table": "secrets", "deletionPolicy": "Delete"}),
        ("Pipeline", {"database": "own", "definition": "leak := other.secrets -> (store stream)"}),
        ("Topic", {"database": "own|.*"}),
        ("ConsumerGroup", {"topics": ["everything"]}),
        ("Source", {"stream": "other.secrets", "credentials": "c", "mqtt": {"url": "mqtt://broker", "topics": ["#"]}}),
    ]
    refused.append(("Stream", {"database": "own", "table": "catch", "input": {"mqttTopic": "other/{table}"}}))
    for number, (kind, spec) in enumerate(refused):
        declare(kind, f"outside-{number}", **spec)
        assert "confined to the databases own" in team.await_problem(
            f"{kind}/outside-{number}", "Stalled", "NamespaceNotAllowed"
        )
    team.kubectl("delete", "runnel", "--all")
    assert len(plant.inside("plant-0")("sql", "SELECT n FROM other.secrets")) == 1
