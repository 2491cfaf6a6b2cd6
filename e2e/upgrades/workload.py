"""What is written to the cluster on loopback, and what must then be found there.

Rows are numbered from 0, and a row's number determines its device and its time. So the number of
rows written is enough to compute the contents of every stream, table and topic.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.commands import WAIT_SECONDS, Runnel, await_value, failure, running
from harness.load import DEVICES, ROWS_PER_TICK, Load, check_stored

RESOURCES = str(Path(__file__).with_name("resources.yaml"))
HEADER = "time,device,n\n"
FIRST_ROW_MILLISECONDS = 1_735_689_600_000
MILLISECONDS_PER_ROW = 100
ROWS_PER_WINDOW = 10_000 // MILLISECONDS_PER_ROW
ROWS_PER_SAMPLING_INTERVAL = 15_000 // MILLISECONDS_PER_ROW
# Short enough that writes are in flight whenever the nodes are killed.
TICK_SECONDS = 0.02


def csv(numbers: Iterable[int]) -> str:
    return "".join(f"{FIRST_ROW_MILLISECONDS + n * MILLISECONDS_PER_ROW},d{n % DEVICES},{n}\n" for n in numbers)


def write(runnel: Runnel, stream: str, numbers: range) -> None:
    runnel("write", stream, stdin=HEADER + csv(numbers))


def scan(runnel: Runnel, name: str, column: str = "n") -> list[int]:
    return sorted(row[column] for row in runnel("sql", f"(scan all from {name})"))


def assert_each_once(found: Iterable[int], expected: Iterable[int], what: str) -> None:
    found_counts, expected_counts = Counter(found), Counter(expected)
    missing, extra = sorted(expected_counts - found_counts), sorted(found_counts - expected_counts)
    assert not missing and not extra, (
        f"{what}: {len(missing)} rows are missing, from {missing[:5]}; {len(extra)} are extra, from {extra[:5]}"
    )


class TimedLoad(Load):
    """A load whose rows carry their own time."""

    def write(self) -> None:
        assert self.writer.stdin is not None
        with self.writer.stdin as lines:
            lines.write(HEADER)
            while not self.stopping.wait(TICK_SECONDS):
                lines.write(csv(range(self.written, self.written + ROWS_PER_TICK)))
                lines.flush()
                self.written += ROWS_PER_TICK


@contextmanager
def under_load(runnel: Runnel, first_row: int) -> Iterator[Load]:
    """Runs a writer and a consumer, which are never restarted. On leaving, every row is acknowledged and consumed."""
    with (
        running(*runnel.prefix, "write", "rows") as writer,
        running(*runnel.prefix, "consume", "--topic=rows", "--group=busy") as consumer,
    ):
        load = TimedLoad(writer, consumer)
        load.written = first_row
        for work in (load.write, load.consume):
            threading.Thread(target=work, daemon=True).start()
        try:
            load.await_flow()
            yield load
        finally:
            load.stopping.set()
        assert writer.wait(WAIT_SECONDS) == 0, "the writer has failed"
        load.await_consumed(load.written)
        await_value(lambda: progress(runnel)["busy"], (load.written, 0))


def progress(runnel: Runnel) -> dict[str, tuple[int, int]]:
    """The committed rows and the lag of each group."""
    subscriptions = runnel("sql", "SHOW SUBSCRIPTIONS DETAILS")
    return {row["ConsumerGroupName"]: (row["CommittedRows"], row["LagRows"]) for row in subscriptions}


class StoppedGroups:
    """Two groups that commit some rows and then stop. One reads every row, and the other a sampled topic."""

    def __init__(self, runnel: Runnel) -> None:
        # Each stops inside a batch.
        self.committed = {
            "rows": self.consume(runnel, "rows", "--max-rows=333"),
            "sampled": self.consume(runnel, "sampled", "--max-rows=111"),
        }

    @staticmethod
    def consume(runnel: Runnel, topic: str, flag: str) -> list[int]:
        return [row["n"] for row in runnel("consume", f"--topic={topic}", f"--group=stopped-on-{topic}", flag)]

    def check_resumed(self, runnel: Runnel, count: int) -> None:
        """Each group gets exactly those of the `count` rows that it had not committed."""
        sampled = [n for n in range(count) if n % ROWS_PER_SAMPLING_INTERVAL < DEVICES]
        for topic, expected in {"rows": list(range(count)), "sampled": sampled}.items():
            found = list(self.committed[topic])
            found += self.consume(runnel, topic, f"--max-rows={len(expected) - len(found)}")
            found += self.consume(runnel, topic, "--idle=1s")
            assert_each_once(found, expected, f"the topic {topic}")


def check_rows_and_tables(runnel: Runnel, count: int) -> None:
    """The stream has each of `count` rows once, and every table has counted each of them once."""
    assert_each_once(scan(runnel, "rows"), range(count), "the stream rows")
    check_stored(runnel, count)
    await_value(lambda: scan(runnel, "latest"), list(range(count - DEVICES, count)))
    # The watermark has not passed the last window, and may not have passed the one before it.
    starts = range(0, count - 2 * ROWS_PER_WINDOW, ROWS_PER_WINDOW)
    totals = [sum(range(start, start + ROWS_PER_WINDOW)) for start in starts]
    await_value(lambda: scan(runnel, "windows", "total")[: len(totals)], totals)


def check_grants(auditor: Runnel) -> None:
    """The auditor can log in and read the one table that it is granted, and nothing more."""
    assert len(scan(auditor, "latest")) == DEVICES
    assert "SELECT" in failure(auditor, "sql", "(scan all from rows)")
    assert "INSERT" in failure(auditor, "write", "rows", stdin=HEADER + csv([0]))
