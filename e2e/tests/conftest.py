import os
import secrets

import pytest

from harness.commands import ROOT, run, serving
from harness.kubernetes import TIMEOUT, Namespace


@pytest.fixture(scope="session")
def operator():
    """The chart, installed. Yields its namespace."""
    namespace = Namespace(f"runnel-e2e-operator-{secrets.token_hex(3)}")
    repository, _, tag = os.environ["RUNNEL_IMAGE"].rpartition(":")
    release = ["runnel-operator", "--namespace", namespace.name]
    image = ["--set", f"image.repository={repository}", "--set-string", f"image.tag={tag}"]
    # The definitions outlive a release, so an earlier run may have left them.
    flags = ["--wait", TIMEOUT, "--take-ownership"]
    run("helm", "install", *release, str(ROOT / "charts/runnel-operator"), *image, *flags)
    yield namespace
    print(namespace.kubectl("logs", "deployment/runnel-operator"))
    run("helm", "uninstall", *release)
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


@pytest.fixture
def plant(namespace):
    """A namespace with a ready cluster named plant."""
    namespace.apply("StorageCluster", "plant")
    namespace.await_ready("storagecluster/plant")
    return namespace


@pytest.fixture
def node_address(tmp_path):
    with serving(tmp_path / "data") as (address, _):
        yield address
