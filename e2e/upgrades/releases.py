"""The two versions that take part in the upgrade."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.commands import ROOT, Runnel, run


@dataclass
class Release:
    """One version's binaries, and the source tree that holds its charts."""

    runnel: str
    operator: str | None
    source: Path
    # The tag has no version number, because the operator must not depend on one.
    image: str

    @classmethod
    def baseline(cls) -> "Release":
        operator = os.environ.get("RUNNEL_BASELINE_OPERATOR")
        source = Path(os.environ["RUNNEL_BASELINE_SOURCE"])
        return cls(os.environ["RUNNEL_BASELINE"], operator, source, "local.test/runnel:before")

    @classmethod
    def current(cls) -> "Release":
        runnel = os.environ["RUNNEL"]
        return cls(runnel, f"{runnel}-operator", ROOT, "local.test/runnel:after")

    @cached_property
    def version(self) -> str:
        return run(self.runnel, "--version").split()[-1]

    def client(self, *flags: str) -> Runnel:
        """This version's client commands."""
        return Runnel([self.runnel, *flags])
