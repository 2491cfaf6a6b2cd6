"""`runnel-connect` without Kubernetes, and a load to put through it."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .commands import Json, Runnel, await_value, failure
from .outside import Program

BATCH_ROWS = 500
# Each batch falls on the day after the last, up to this many.
DAYS = 3


def resource(kind: str, name: str, /, **spec: object) -> Json:
    return {"apiVersion": "runnel.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def manifest(*documents: Json) -> str:
    return "\n---\n".join(map(json.dumps, documents))


def apply(runnel: Runnel, *documents: Json) -> None:
    runnel("apply", "--filename=-", stdin=manifest(*documents))


def secret(values: dict[str, str]) -> Json:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": values}


def connector(folder: Path, address: str, *documents: Json, replica: str = "first") -> Program:
    (folder / f"{replica}.yaml").write_text(manifest(*documents))
    command = [
        "env",
        "--unset=RUST_LOG",
        f"{os.environ['RUNNEL']}-connect",
        f"--address={address}",
        f"--replica={replica}",
    ]
    return Program([*command, "-f", f"{folder}/{replica}.yaml"], folder / f"{replica}.log")


def await_log(program: Program, text: str) -> None:
    await_value(lambda: text in program.log.read_text() or program.log.read_text(), True)


def declare_readings(runnel: Runnel) -> None:
    """The stream `plant.readings`, and the topic `readings` on it."""
    columns = [{"name": "device", "type": "string", "category": "tag"}, {"name": "n", "type": "int64"}]
    stream = resource("Stream", "readings", database="plant", table="readings", partitions=4, columns=columns)
    apply(runnel, stream, resource("Topic", "readings", database="plant", table="readings", mode="live"))


def readings(numbers: range) -> list[Json]:
    day = numbers.start // BATCH_ROWS % DAYS
    return [{"time": 1_772_409_600_000 + day * 86_400_000 + n, "device": f"d{n % 7}", "n": n} for n in numbers]


def write_readings(runnel: Runnel, numbers: range) -> None:
    lines = "\n".join(map(json.dumps, readings(numbers)))
    # The command gives up at once if the node is down when it starts.
    await_value(lambda: failure(runnel, "write", "plant.readings", stdin=lines), "")


@contextmanager
def sending(send: Callable[[range], object], rows: int = BATCH_ROWS) -> Iterator[list[int]]:
    """Sends ranges of numbers until the block ends. The list then has all that were sent."""
    sent: list[int] = []
    failures: list[Exception] = []
    done = threading.Event()

    def keep_sending() -> None:
        try:
            while not done.wait(0.05):
                numbers = range(len(sent), len(sent) + rows)
                send(numbers)
                sent.extend(numbers)
        except Exception as error:  # noqa: BLE001
            failures.append(error)

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        yield sent
    finally:
        done.set()
        sender.join()
    assert failures == []


def await_growth(count: Callable[[], int]) -> None:
    before = count()
    await_value(lambda: count() > before, True)


def restart_each(restarts: Sequence[Callable[[], None]], progress: Callable[[], int]) -> None:
    """Each restart comes just as rows are seen to move."""
    for restart in restarts:
        await_growth(progress)
        restart()
    await_growth(progress)
