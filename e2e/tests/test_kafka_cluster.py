"""Kafka clients against three nodes."""

import threading

import pytest
from confluent_kafka import KafkaError, Producer

from harness import faults
from harness.commands import WAIT_SECONDS, Failed, Runnel, await_value, failure
from harness.kafka import Confluent, KafkaPython, Kcat, take
from harness.nodes import started


def test_an_idempotent_producer_and_a_groups_commits_outlast_each_node(tmp_path):
    with started([tmp_path / str(n) for n in range(3)]) as nodes:

        def await_whole():
            await_value(lambda: failure(Runnel.at(nodes.address), "cluster", "status"), "")

        Runnel.at(nodes.address)("cluster", "scale", "3")
        await_whole()
        Runnel.at(nodes.address)("sql", "events := (topic partitions = 6)")
        client, reports, done = Confluent(",".join(nodes.brokers)), [], threading.Event()
        producer = Producer(client.configured(enable_idempotence=True, linger_ms=1))

        def produce():
            for n in range(1_000_000):
                producer.produce("events", str(n), partition=n % 6, on_delivery=lambda error, _: reports.append(error))
                producer.poll(0)
                if done.wait(0.001):
                    break

        read, producing = [], threading.Thread(target=produce)
        producing.start()
        try:
            for ordinal in range(3):
                read += client.consume("events", "crew", 300)
                nodes.kill(ordinal)
                acknowledged = len(reports)
                await_value(lambda before=acknowledged: len(reports) > before + 300, True)
                nodes.start(ordinal)
                await_whole()
        finally:
            done.set()
            producing.join()
        assert producer.flush(WAIT_SECONDS) == 0 and set(reports) == {None}

        read += client.consume("events", "crew", len(reports) - len(read))
        assert [(record.partition, record.offset, int(record.value)) for record in sorted(read)] == sorted(
            (n % 6, n // 6, n) for n in range(len(reports))
        )
        assert Runnel.at(nodes.address)("sql", "SHOW STREAMS")[0]["Rows"] == len(reports)


def test_sasl_over_tls_on_kubernetes_keeps_to_grants_and_a_member_outlasts_its_coordinator(namespace):
    plant = namespace
    plant.apply("StorageCluster", "plant", replicas=3, kafka={"enabled": True})
    plant.apply("Pipeline", "topics", definition="open := (topic partitions = 3)\nclosed := (topic partitions = 1)")
    plant.apply("User", "ada", grants=[{"privileges": ["SELECT", "INSERT"], "database": "default", "table": "open"}])
    plant.await_nodes(3)
    plant.await_ready("pipeline/topics", "user/ada")
    brokers = f"plant.{plant.name}.svc:9092"

    with plant.saved("ada-credentials") as folder:
        ca = f"{folder}/ca.crt"

        def login(user, password):
            sasl = {"sasl.mechanism": "PLAIN", "sasl.username": user, "sasl.password": password}
            return {"security.protocol": "SASL_SSL", "ssl.ca.location": ca, **sasl}

        password = plant.secret("ada-credentials")["password"]
        ada = Confluent(brokers, login("ada", password))
        root = Confluent(brokers, login("root", plant.secret("plant-root")["password"]))
        in_python = {"security_protocol": "SASL_SSL", "ssl_cafile": ca, "sasl_mechanism": "PLAIN"}
        in_python |= {"sasl_plain_username": "ada", "sasl_plain_password": password}
        clients = [Kcat(brokers, ada.settings), ada, KafkaPython(brokers, in_python)]
        clients.append(KafkaPython(brokers, in_python | {"api_version": (0, 11)}))
        for n, client in enumerate(clients):
            client.produce("open", [str(n)])
            assert [record.value for record in client.consume("open", "mine", 1)] == [str(n)]

        listed = clients[0]("-L")
        assert "3 brokers" in listed and '"open"' in listed and '"closed"' not in listed
        with pytest.raises(Failed, match="the user or the password is wrong"):
            Kcat(brokers, login("ada", "wrong"))("-L", "-m2")
        with pytest.raises(Failed, match="Failed to acquire metadata"):
            Kcat(brokers, {"security.protocol": "SSL", "ssl.ca.location": ca})("-L", "-m1")
        for topic in ["closed", "missing"]:
            with pytest.raises(Failed, match="Topic authorization failed"):
                clients[0]("-C", "-t", topic, "-e")
        with root.consumer("mine") as intruder:
            intruder.subscribe(["open"])
            assert intruder.poll(WAIT_SECONDS).error().code() == KafkaError.GROUP_AUTHORIZATION_FAILED

        with ada.consumer("mine") as member:
            member.subscribe(["open"])
            ada.produce("open", ["before"])
            assert take(member, 1)[0].value() == b"before"
            member.commit(asynchronous=False)
            faults.kill(plant, *[node["name"] for node in plant.await_nodes(3)["nodes"] if node["coordinator"]])
            ada.produce("open", ["after"])
            assert take(member, 1)[0].value() == b"after"
