"""A writer, a consumer and a repartitioning aggregate that run through whatever befalls the cluster."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .commands import WAIT_SECONDS, Runnel, await_value, running
from .kubernetes import Namespace

DEVICES = 50
ROWS_PER_TICK = 20
TICK_SECONDS = 0.3


def declare(namespace: Namespace, user: str | None = None) -> None:
    columns = [{"name": "device", "type": "string", "category": "tag"}, {"name": "n", "type": "int64"}]
    namespace.apply("Stream", "rows", table="rows", partitions=8, columns=columns)
    namespace.apply("Pipeline", "sums", definition="sums := rows -> (aggregate sum(n) as total by n % 10 as digit)")
    namespace.apply("Topic", "rows", table="rows", mode="incremental")
    namespace.apply("ConsumerGroup", "readers", topics=["rows"], user=user)
    namespace.await_ready("stream/rows", "pipeline/sums", "consumergroup/readers")


def csv(numbers: range) -> str:
    return "".join(f"d{n % DEVICES},{n}\n" for n in numbers)


def check_stored(runnel: Runnel, count: int) -> None:
    """The numbers below `count` are there once each and in each device's order, and are summed once each."""
    stored = [row["n"] for row in runnel("sql", "(scan all from rows)")]
    assert sorted(stored, key=lambda n: n % DEVICES) == sorted(range(count), key=lambda n: n % DEVICES)
    sums = {digit: sum(range(digit, count, 10)) for digit in range(10)}
    await_value(lambda: {row["digit"]: row["total"] for row in runnel("sql", "(scan all from sums)")}, sums)


class Load:
    def __init__(self, writer: subprocess.Popen[str], consumer: subprocess.Popen[str]) -> None:
        self.writer, self.consumer = writer, consumer
        self.written = 0
        self.consumed: set[int] = set()
        self.stopping = threading.Event()

    def write(self) -> None:
        assert self.writer.stdin is not None
        with self.writer.stdin as lines:
            lines.write("device,n\n")
            while not self.stopping.wait(TICK_SECONDS):
                lines.write(csv(range(self.written, self.written + ROWS_PER_TICK)))
                lines.flush()
                self.written += ROWS_PER_TICK

    def consume(self) -> None:
        assert self.consumer.stdout is not None
        for line in self.consumer.stdout:
            self.consumed.add(json.loads(line)["n"])

    def await_flow(self) -> None:
        """Waits until the consumer has all that was written so far, and some that is written later."""
        self.await_consumed(self.written + ROWS_PER_TICK)

    def await_consumed(self, count: int) -> None:
        def missing() -> int:
            assert self.consumer.poll() is None and not self.writer.poll(), "a client has failed"
            return sum(n not in self.consumed for n in range(count))

        await_value(missing, 0)


@contextmanager
def under_load(namespace: Namespace) -> Iterator[Load]:
    """On leaving, checks that nothing was lost or repeated. Neither client is ever started again."""
    namespace.apply("User", "app", grants=[{"privileges": ["SELECT", "INSERT"], "database": "default"}])
    declare(namespace, user="app")
    namespace.await_ready("user/app")
    runnel = namespace.client_pod("app-credentials")
    with (
        running(*runnel.prefix, "write", "rows") as writer,
        running(*runnel.prefix, "consume", "--topic", "rows", "--group", "readers") as consumer,
    ):
        load = Load(writer, consumer)
        for work in (load.write, load.consume):
            threading.Thread(target=work, daemon=True).start()
        try:
            load.await_flow()
            yield load
        finally:
            load.stopping.set()
        assert writer.wait(WAIT_SECONDS) == 0
        load.await_consumed(load.written)
        check_stored(runnel, load.written)

        def committed() -> object:
            [subscription] = namespace.status("consumergroup/readers")["subscriptions"]
            return subscription["committedRows"], subscription["lagRows"]

        await_value(committed, (load.written, 0))
