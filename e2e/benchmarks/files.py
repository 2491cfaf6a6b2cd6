"""`runnel write` on a clean file of 1 GB. RUNNEL_BASELINE may name another build's command, to load beside it."""

import os
import random
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from harness.usage import peak_megabytes

from .load import Figures, Settings, fresh

FILE_BYTES = 10**9
DEVICES = 1_000
START_SECONDS = 1_714_557_600
HEADER = "time,device,temperature,pressure,vibration,counter,state\n"

Values = tuple[str, float, float, float, int, str]


def as_csv(moment: str, values: Values) -> str:
    return ",".join(map(str, (moment, *values))) + "\n"


def as_json(moment: str, values: Values) -> str:
    line = '{{"time":"{}","device":"{}","temperature":{},"pressure":{},"vibration":{},"counter":{},"state":"{}"}}\n'
    return line.format(moment, *values)


def save(path: Path, header: str, spell: Callable[[str, Values], str]) -> None:
    """Every second has the same readings, which only the node's compression could notice."""
    draw = random.Random(1)
    readings = [
        (f"turbine-{device:04}", round(draw.gauss(20, 5), 2), round(draw.gauss(1_000, 9), 1), round(draw.random(), 4))
        for device in range(DEVICES)
    ]
    second = "".join(spell("@", (*values, draw.randrange(10**6), "running")) for values in readings)
    with path.open("w") as file:
        written, seconds = file.write(header), START_SECONDS
        while written < FILE_BYTES:
            written += file.write(second.replace("@", f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"))
            seconds += 1
    os.sync()


def load(settings: Settings, command: str, path: Path) -> tuple[float, float]:
    """The seconds that it takes, and the command's peak memory."""
    with fresh(settings) as server:
        started, peak = time.perf_counter(), 0.0
        arguments = [command, "write", "db.file", str(path), "--tags=device", f"--address={server.address}"]
        with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as writer:
            while writer.poll() is None:
                # A process that is ending has no figures.
                with suppress(IndexError):
                    peak = peak_megabytes(writer.pid)
                time.sleep(0.05)
        assert writer.returncode == 0
        return time.perf_counter() - started, peak


def measure(settings: Settings) -> Figures:
    figures: Figures = {}
    for label, header, spell in [("CSV", HEADER, as_csv), ("JSON Lines", "", as_json)]:
        with settings.scratch() as folder:
            save(folder / "rows", header, spell)
            seconds, peak = load(settings, os.environ["RUNNEL"], folder / "rows")
            figures |= {f"1 GB of {label}, s": seconds, f"1 GB of {label}, the command's peak MB": peak}
            if baseline := os.environ.get("RUNNEL_BASELINE"):
                figures[f"1 GB of {label}, over the baseline's time"] = (
                    seconds / load(settings, baseline, folder / "rows")[0]
                )
    return figures
