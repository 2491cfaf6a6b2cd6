import os
import secrets

import pytest

from harness.commands import run, serving
from harness.kubernetes import OPERATOR_PODS, TIMEOUT, Namespace, installed_operator
from harness.nodes import listening

# gRPC's own resolver gives up when a name without its search domain is refused, as the test cluster's DNS does.
os.environ["GRPC_DNS_RESOLVER"] = "native"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in (test for test in items if "operator" in test.fixturenames):
        item.add_marker("kubernetes")


@pytest.fixture(scope="session")
def operator():
    """The chart, installed. Yields its namespace."""
    namespace = Namespace(f"runnel-e2e-operator-{secrets.token_hex(3)}")
    with installed_operator(namespace):
        yield namespace
        print(namespace.logs(OPERATOR_PODS))
    run("kubectl", "delete", "namespace", namespace.name, TIMEOUT)


@pytest.fixture(scope="session")
def new_namespace(operator):
    """Makes namespaces, which are deleted while the operator is still there to finish that."""
    names = []

    def make():
        names.append(f"runnel-e2e-{secrets.token_hex(3)}")
        return Namespace(names[-1])

    yield make
    run("kubectl", "delete", "namespace", *names, "--ignore-not-found", TIMEOUT)


@pytest.fixture
def namespace(new_namespace):
    namespace = new_namespace()
    yield namespace
    print(namespace.kubectl("get", "runnel,pods", "--output=wide"))
    run("kubectl", "delete", "namespace", namespace.name, "--wait=false")


@pytest.fixture(scope="session")
def unused_namespace(new_namespace):
    """For requests that are refused, or only tried."""
    return new_namespace()


@pytest.fixture
def plant(namespace):
    """A namespace with a ready cluster named plant."""
    namespace.apply("StorageCluster", "plant")
    namespace.await_ready("storagecluster/plant")
    return namespace


@pytest.fixture
def three_nodes(namespace):
    namespace.apply("StorageCluster", "plant", replicas=3)
    namespace.await_nodes(3)
    return namespace


@pytest.fixture
def node_address(tmp_path):
    with serving(tmp_path / "data") as (address, _):
        yield address


@pytest.fixture
def node(tmp_path):
    with listening(tmp_path / "data") as node:
        yield node
