"""What the blocking and the asyncio form have in common."""

import math
import os
import time
import warnings
from collections.abc import Iterable
from datetime import datetime, timedelta

import pyarrow as pa

from . import _native
from ._errors import DeadlineError, RowsLostWarning, RunnelWarning
from ._native import Message

Path = str | os.PathLike[str]
Messages = Message | Iterable[Message]

# Another thread's commit waits for a poll, so none lasts longer than this.
LONGEST_POLL_SECONDS = 1.0
# How much later than asked a poll may come back.
POLL_GRACE_SECONDS = 5.0
# How long an exception waits for its consumer to leave the group.
LEAVE_SECONDS = 3.0


def names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def listed(messages: Messages) -> list[Message]:
    return [messages] if isinstance(messages, Message) else list(messages)


def position(to: str | datetime) -> str:
    return to.isoformat() if isinstance(to, datetime) else to


def table_of(batches: list[pa.RecordBatch]) -> pa.Table:
    return pa.Table.from_batches(batches) if batches else pa.table({})


def stored_rows(stream: str, counts: tuple[int, int]) -> int:
    stored, set_aside = counts
    if set_aside:
        warnings.warn(f"{set_aside} bad rows for {stream} were set aside in _rejected", RunnelWarning, stacklevel=3)
    return stored


def too_late(timeout: float | None) -> DeadlineError:
    return DeadlineError(f"the cluster has not answered within {timeout} s")


class Polling:
    """One wait for messages. While `is_waiting`, call `fill` with `wait`, and give its result to `note`."""

    def __init__(self, consumer: _native.Consumer, most: int, timeout: float | None, until_idle: bool) -> None:
        """With `until_idle`, the wait outlasts its timeout while rows are on their way."""
        self._until_idle = until_idle
        self._consumer = consumer
        self._most = most
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self.messages = consumer.take(most)
        self.is_waiting = not self.messages
        self.has_ended = False

    @property
    def wait(self) -> timedelta:
        return timedelta(seconds=min(self._seconds_left, LONGEST_POLL_SECONDS))

    @property
    def patience(self) -> float | None:
        """The timeout for `fill`."""
        return None if self._deadline == math.inf else self._seconds_left + POLL_GRACE_SECONDS

    @property
    def _seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def note(self, has_more_soon: bool | None) -> None:
        gaps, causes = self._consumer.take_notes()
        for stream, partition, rows in gaps:
            warnings.warn(
                f"retention took {rows} rows of {stream}, partition {partition}", RowsLostWarning, stacklevel=4
            )
        for cause in causes:
            warnings.warn(cause, RunnelWarning, stacklevel=4)
        self.messages = self._consumer.take(self._most)
        self.has_ended = has_more_soon is None
        if self._until_idle and has_more_soon:
            self._deadline = max(self._deadline, time.monotonic() + LONGEST_POLL_SECONDS)
        self.is_waiting = not (self.messages or self.has_ended) and self._seconds_left > 0
