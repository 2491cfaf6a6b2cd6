"""Upgrades a cluster of 0.1.0 under load to this tree's version, and checks that nothing is lost."""

import argparse
import os
import random

from . import kubernetes, loopback
from .releases import Release


def main() -> None:
    parser = argparse.ArgumentParser(prog="e2e/upgrade", description=__doc__)
    parser.add_argument("--kubernetes", action="store_true", help="upgrade through Helm, on a throwaway Kubernetes")
    arguments = parser.parse_args()
    old, new = Release.baseline(), Release.current()
    if old.version == new.version:
        parser.error(f"{old.runnel} and {new.runnel} are both version {old.version}")
    if not arguments.kubernetes:
        loopback.upgrade(old, new, seed=int(os.environ.get("RUNNEL_SEED", random.randrange(10**6))))
    elif "RUNNEL_TEST_CLUSTER" in os.environ:
        kubernetes.upgrade(old, new)
    elif old.operator is None:
        parser.error("with RUNNEL_BASELINE, also set RUNNEL_BASELINE_OPERATOR to that version's runnel-operator")
    else:
        kubernetes.rerun_in_test_cluster(old, new)


main()
