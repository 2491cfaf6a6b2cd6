import base64
import json
import socket
import ssl
import subprocess

import pytest
from pyarrow import flight

from harness.commands import WAIT_SECONDS, await_value, failure, first_line
from harness.kubernetes import OPERATOR_PODS, TIMEOUT
from harness.load import under_load
from harness.tls import self_signed

READER = [{"privileges": ["SELECT"], "database": "default", "table": "rows"}]


def handshake(address, ca, name="localhost"):
    """By OpenSSL's strict rules. Gives the connection."""
    context = ssl.create_default_context(cadata=ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    host, port = address.split(":")
    return context.wrap_socket(socket.create_connection((host, int(port)), WAIT_SECONDS), server_hostname=name)


def shown_certificate(namespace, ca, name="localhost"):
    """What a client that trusts `ca` is shown, or None if it does not accept that."""
    with namespace.forwarded_port(7420) as address:
        try:
            with handshake(address, ca, name) as connection:
                return connection.getpeercert()
        except ssl.SSLCertVerificationError:
            return None


def await_loaded(namespace, file, action):
    """Does `action`, and waits until all three nodes have loaded `file` again."""

    def loads():
        return [namespace.kubectl("logs", f"plant-{n}").count(file) for n in range(3)]

    before = loads()
    action()
    await_value(lambda: all(now > then for now, then in zip(loads(), before, strict=True)), True)


def secrets_of(namespace):
    """Each password, and a line of each key."""
    found = set()
    for secret in namespace.get("secrets")["items"]:
        for key, value in secret["data"].items():
            if key == "password" or key.endswith(".key"):
                text = base64.b64decode(value).decode()
                found |= {value, text if key == "password" else text.splitlines()[2]}
    return found


def check_nothing_shows(secrets, namespace, operator):
    shown = namespace.kubectl("get", "runnel,events,pods,statefulsets", "--output=json")
    shown += operator.logs(OPERATOR_PODS)
    shown += namespace.logs("runnel.dev/cluster")
    assert "serving" in shown and len(secrets) >= 8
    assert [secret for secret in secrets if secret in shown] == []


def test_a_revoked_grant_stops_an_open_consumer_and_a_deleted_user_is_cut_off(plant):
    plant.apply("Topic", "rows", mode="live", ifNoPrivileges="report")
    plant.apply("ConsumerGroup", "readers", topics=["rows"], user="ada")
    plant.apply("User", "ada", grants=READER)
    plant.await_ready("user/ada", "consumergroup/readers")
    assert plant.status("user/ada")["secretName"] == "ada-credentials"
    assert sorted(plant.secret("ada-credentials")) == sorted(plant.secret("plant-root"))
    password = plant.secret("ada-credentials")["password"]

    def consumer_meets(change, row):
        plant.inside("plant-0")("write", "rows", stdin=f"n\n{row}\n")
        with plant.forwarded("ada-credentials") as ada:
            # Given as it is, so that the client does not wait for a rotation.
            consume = ["env", f"RUNNEL_PASSWORD={password}", *ada.prefix, "consume", "--topic=rows", "--group=readers"]
            with subprocess.Popen(consume, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as consumer:
                assert json.loads(first_line(consumer))["n"] == row
                await_value(lambda: plant.status("consumergroup/readers")["subscriptions"][0]["committedRows"], row)
                change()
                rows, error = consumer.communicate(timeout=WAIT_SECONDS)
        assert (rows, consumer.returncode) == ("", 1)
        return error

    assert "lacks SELECT on default.rows" in consumer_meets(lambda: plant.apply("User", "ada"), row=1)
    plant.apply("User", "ada", grants=READER)
    await_value(lambda: plant.status("user/ada")["observedGeneration"], 3)
    assert "has been deleted" in consumer_meets(lambda: plant.kubectl("delete", "user/ada", TIMEOUT), row=2)
    plant.kubectl("wait", "--for=delete", "secret/ada-credentials", TIMEOUT)


def test_passwords_certificates_and_the_authority_rotate_under_load(three_nodes, operator):
    plant, secrets = three_nodes, set()

    def remount():
        """The kubelet would get to it within a minute or so."""
        secrets.update(secrets_of(plant))
        plant.kubectl("annotate", "--overwrite", "pod/client", f"secrets={len(secrets)}")

    with under_load(plant) as load:
        pods, first_ca = plant.pod_ids(), plant.secret("app-credentials")["ca.crt"]
        remount()

        plant.edit_secret("app-credentials", {"password": "chosen by hand\n"})
        await_value(lambda: plant.secret("app-credentials")["password"], "chosen by hand")
        remount()
        load.await_flow()

        await_loaded(plant, "runnel/password", lambda: plant.edit_secret("plant-root", {"password": ""}))
        assert plant.inside("plant-1")("sql", "SHOW USERS")[0]["User"] == "app"

        tls, first = {"certificateLifetime": "2d"}, shown_certificate(plant, first_ca)
        await_loaded(plant, "peer.crt", lambda: plant.apply("StorageCluster", "plant", replicas=3, tls=tls))
        second = shown_certificate(plant, first_ca)
        assert second["issuer"] == first["issuer"] and second["notAfter"] != first["notAfter"]
        load.await_flow()

        issued = plant.secret("plant-nodes")["peer.crt"]
        plant.apply("StorageCluster", "plant", replicas=3, tls={"certificateLifetime": "2 dais"})
        await_value(lambda: "must be a duration" in json.dumps(plant.status("storagecluster/plant")), True)
        assert plant.secret("plant-nodes")["peer.crt"] == issued

        # The second renewal ends all trust in the first authority.
        for renewal in ["1", "2"]:
            tls["renewAuthority"] = renewal
            await_loaded(plant, "peer.crt", lambda: plant.apply("StorageCluster", "plant", replicas=3, tls=tls))
            assert (shown_certificate(plant, first_ca) is not None) == (renewal == "1")
            await_value(lambda: plant.secret("app-credentials")["ca.crt"] == plant.secret("plant-root")["ca.crt"], True)
            remount()
            load.await_flow()
        assert first_ca not in plant.secret("app-credentials")["ca.crt"]
        assert plant.pod_ids() == pods
        check_nothing_shows(secrets, plant, operator)

        # Every connection is made anew, under the new authority.
        plant.restart_nodes()
        load.await_flow()
    plant.await_nodes(3)


def test_neither_a_client_nor_another_clusters_node_gets_in_as_a_peer(plant):
    plant.apply("StorageCluster", "other")
    root = plant.inside("plant-0")
    topic = "{apiVersion: runnel.dev/v1alpha1, kind: Topic, metadata: {name: t}}"
    for command in [("cluster", "scale", "1"), ("cluster", "found"), ("apply", "-f", "-")]:
        assert "only this cluster's operator" in failure(root, *command, stdin=topic)
    with (
        plant.forwarded_port(7422) as address,
        handshake(address, plant.secret("plant-root")["ca.crt"]) as connection,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        connection.recv(1)

    # It trusts plant's authority, so the refusal is plant's.
    own, ca = "/other-nodes/peer", "/plant-root/ca.crt"
    flags = [f"--peer-cert={own}.crt", f"--peer-key={own}.key", f"--peer-ca={ca}", "--join=plant:7422", "--ordinal=1"]
    plant.kubectl("wait", "--for=create", "secret/other-nodes", TIMEOUT)
    plant.start_node("stranger", ["other-nodes", "plant-root"], *flags)
    await_value(lambda: "received fatal alert: UnknownCA" in plant.kubectl("logs", "stranger"), True)
    assert len(root("cluster", "status")) == 1


def test_a_supplied_password_and_certificate_are_awaited_followed_and_kept_if_they_go_bad(plant, operator, tmp_path):
    plant.apply("User", "ada", name="Ada_L", passwordSecret={"name": "mine"}, system=True)
    plant.apply("StorageCluster", "plant", tls={"secretName": "public"})
    assert "Secret mine" in plant.await_problem("user/ada", "Reconciling", "WaitingForSecret")
    assert "Secret public" in plant.await_problem("storagecluster/plant", "Reconciling", "WaitingForSecret")

    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    self_signed(certificate, key, "DNS:data.example")
    plant.kubectl("create", "secret", "tls", "public", f"--cert={certificate}", f"--key={key}")
    plant.kubectl("create", "secret", "generic", "mine", "--from-literal=password=first sesame")
    plant.await_ready("user/ada", "storagecluster/plant")
    await_value(lambda: certificate.read_text() in plant.secret("ada-credentials")["ca.crt"], True)
    ca = plant.secret("ada-credentials")["ca.crt"]
    await_value(lambda: shown_certificate(plant, ca, "data.example") is not None, True)
    secrets = secrets_of(plant)

    def logs_in(password):
        with (
            plant.forwarded_port(7420) as address,
            flight.connect(f"grpc+tls://{address}", tls_root_certs=ca) as client,
        ):
            try:
                options = flight.FlightCallOptions(headers=[client.authenticate_basic_token("Ada_L", password)])
            except flight.FlightUnauthenticatedError:
                return False
            return client.do_get(flight.Ticket("SHOW USERS"), options).read_all()["User"].to_pylist() == ["Ada_L"]

    assert logs_in("first sesame")
    plant.edit_secret("mine", {"password": "second sesame"})
    await_value(lambda: logs_in("second sesame"), True)
    assert not logs_in("first sesame")

    plant.edit_secret("mine", {"password": "two\nlines"})
    plant.edit_secret("public", {"tls.key": plant.secret("plant-authority")["ca.key"]})
    assert "more than one line" in plant.await_problem("user/ada", "Stalled", "InvalidSpec")
    assert "the key is not that of" in plant.await_problem("storagecluster/plant", "Stalled", "InvalidSpec")
    assert logs_in("second sesame") and plant.secret("plant-nodes")["tls.key"] == key.read_text()
    check_nothing_shows(secrets | {"second sesame"}, plant, operator)

    # Neither a restart nor a renewal minds that both passwords are unusable.
    plant.edit_secret("plant-root", {"password": "two\nlines"})
    plant.apply("StorageCluster", "plant", tls={"renewAuthority": "1"})
    await_value(lambda: plant.secret("ada-credentials")["ca.crt"] != ca, True)
    plant.restart_nodes()
    assert "Secret plant-root" in plant.await_problem("storagecluster/plant", "Stalled", "InvalidSpec")
    assert len(plant.inside("plant-0")("sql", "SHOW USERS")) == 1


def test_retained_volumes_open_with_the_same_root_and_without_a_user_deleted_meanwhile(plant):
    for name in ["ada", "bob"]:
        plant.apply("User", name)
    plant.await_ready("user/ada", "user/bob")
    root = plant.secret("plant-root")
    plant.kubectl("delete", "storagecluster/plant", "--cascade=foreground", TIMEOUT)
    plant.kubectl("delete", "user/bob", TIMEOUT)

    plant.apply("StorageCluster", "plant", deletionPolicy="Delete")
    plant.await_nodes(1)
    assert plant.secret("plant-root") == root
    await_value(lambda: [row["User"] for row in plant.inside("plant-0")("sql", "SHOW USERS")], ["ada"])

    plant.kubectl("delete", "storagecluster/plant", TIMEOUT)
    await_value(lambda: plant.kubectl("get", "secrets", "--output=name").split(), ["secret/ada-credentials"])
