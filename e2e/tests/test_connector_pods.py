"""A Source and a Sink as pods, with a broker and a database on the cluster's own machine."""

import pytest

from harness.commands import Failed, await_value
from harness.connectors import secret
from harness.faults import NODE_ADDRESS, require_own_cluster
from harness.mqtt import publish
from harness.outside import LOGIN, mosquitto, postgresql


def test_rows_go_from_a_broker_to_a_database_and_the_status_tells_how(plant):
    require_own_cluster()
    with postgresql(NODE_ADDRESS) as database, mosquitto(host=NODE_ADDRESS) as (_, broker):
        target = {"url": database.url, "table": "readings", "secretName": "login"}
        sink = {"topic": "readings", "credentials": "app-credentials", "postgres": target}
        feed = {"url": f"mqtt://{broker}", "topics": ["fleet/#"]}
        plant.apply("Sink", "warehouse", **sink)
        plant.apply("Source", "fleet", stream="plant.readings", credentials="app-credentials", mqtt=feed)
        plant.await_problem("sink/warehouse", "Reconciling", "WaitingForSecret")
        plant.apply("User", "app", grants=[{"privileges": ["SELECT", "INSERT"], "database": "plant"}])
        plant.apply("Topic", "readings", database="plant", table="readings", mode="live")
        plant.create(secret(LOGIN | {"password": "an old password"}))
        plant.await_ready("source/fleet")
        publish(broker, "fleet/a", '{"n": 1}')

        assert "password authentication failed" in plant.await_problem("sink/warehouse", "Reconciling", "HeldBack")
        await_value(lambda: plant.status("sink/warehouse")["lagRows"], 1)
        plant.edit_secret("login", LOGIN)
        plant.await_ready("sink/warehouse")
        await_value(lambda: database.rows("SELECT n FROM readings"), [(1,)])
        await_value(lambda: [plant.columns("sink/warehouse")[heading] for heading in ["LAG", "ROWS"]], ["0", "1"])
        assert {"lastError", "lastDeliveryTime"} <= plant.status("sink/warehouse").keys()
        await_value(lambda: plant.status("source/fleet")["rows"], 1)

        plant.apply("Sink", "warehouse", **sink, paused=True)
        await_value(lambda: plant.status("sink/warehouse")["replicas"], 0)
        publish(broker, "fleet/a", '{"n": 2}')
        await_value(lambda: plant.status("sink/warehouse")["lagRows"], 1)
        plant.apply("Sink", "warehouse", **sink, reset={"id": "again", "to": "earliest"})
        plant.kubectl("scale", "sink/warehouse", "--replicas=2")
        await_value(lambda: plant.status("sink/warehouse")["replicas"], 2)
        await_value(lambda: database.rows("SELECT n FROM readings ORDER BY n"), [(1,), (1,), (2,)])

        plant.apply("Topic", "once", mode="snapshot")
        plant.apply("Sink", "warehouse", **sink | {"topic": "once"})
        assert "would end" in plant.await_problem("sink/warehouse", "Stalled", "InvalidSpec")
        plant.kubectl("delete", "sink/warehouse", "source/fleet")
        await_value(lambda: plant.get("deployments")["items"], [])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "exactly one of"),
        ({"http": {"url": "http://a"}, "objectStore": {"url": "s3://b"}}, "exactly one of"),
        ({"objectStore": {"url": "file:///archive"}}, "needs a volumeClaim"),
    ],
)
def test_a_sink_that_cannot_work_is_refused_as_it_is_applied(unused_namespace, spec, message):
    with pytest.raises(Failed, match=message):
        unused_namespace.apply("Sink", "s", topic="t", credentials="c", **spec)
