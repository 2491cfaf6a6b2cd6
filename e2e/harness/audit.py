"""The API server's own record of writes, which only the cluster of `e2e/cluster` keeps."""

import json
import os
from pathlib import Path

from .commands import Json
from .faults import require_own_cluster


class Writes:
    """Those that are made from now on, whether or not they change anything."""

    def __init__(self) -> None:
        require_own_cluster()
        self.log = Path(os.environ["RUNNEL_TEST_CLUSTER"], "log/audit.log")
        self.start = self.log.stat().st_size

    def concerning(self, *namespaces: str) -> set[tuple[str, str, str]]:
        """The verb, resource and name of each that is made in, or by a pod of, these namespaces."""

        def concerns(event: Json) -> bool:
            user, place = event["user"]["username"], event.get("objectRef", {}).get("namespace")
            return any(place == each or user.startswith(f"system:serviceaccount:{each}:") for each in namespaces)

        events = map(json.loads, self.log.read_bytes()[self.start :].split(b"\n")[:-1])
        return {
            (event["verb"], event["objectRef"]["resource"], event["objectRef"].get("name"))
            for event in events
            if concerns(event)
        }
