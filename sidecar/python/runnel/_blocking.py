import sys
from collections.abc import Iterable
from concurrent import futures
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar, final

import pyarrow as pa

from . import _native
from ._calls import LEAVE_SECONDS, Messages, Path, Polling, listed, names, position, stored_rows, table_of, too_late
from ._errors import Error
from ._frames import rows_of
from ._native import Message

T = TypeVar("T")


def _result(future: futures.Future[T], timeout: float | None = None) -> T:
    try:
        return future.result(timeout)
    except futures.TimeoutError:
        raise too_late(timeout) from None
    finally:
        future.cancel()


def connect(
    address: str | None = None,
    *,
    credentials: Path | None = None,
    user: str | None = None,
    password: str | None = None,
    ca: Path | None = None,
    retry_timeout: float = 120,
) -> "Client":
    """Connects to a node's URL, or to several with commas between.

    `credentials` is the folder where a User's Secret is mounted. Without it, what is left out comes from the variables
    of the `runnel` command, such as RUNNEL_ADDRESS. Later calls are retried for `retry_timeout` seconds.
    """
    login = {"address": address, "credentials": credentials, "user": user, "password": password, "ca": ca}
    return Client(_result(_native.connect(login, timedelta(seconds=retry_timeout))))


class Client:
    """A connection to one cluster. Threads may share it."""

    def __init__(self, native: _native.Client) -> None:
        self._native = native

    def write(
        self,
        stream: str,
        data: object,
        *,
        tags: str | Iterable[str] = (),
        time_column: str | None = None,
        time_format: str | None = None,
        time_zone: str | None = None,
        timeout: float | None = None,
    ) -> int:
        """Writes a pandas or Polars frame, Arrow's rows, or dicts, and returns the number of rows once they are durable.

        The time is a pandas index of times, or else is found as in a file. Retries store no row twice.
        """
        settings = {"tags": names(tags), "time_column": time_column, "time_format": time_format, "time_zone": time_zone}
        rows = rows_of(data, time_column is not None)
        return stored_rows(stream, _result(self._native.write(stream, rows, settings), timeout))

    def sql(self, statements: str, *, database: str | None = None, timeout: float | None = None) -> pa.Table:
        """Runs statements, and returns the result of the last that has one."""
        return table_of(_result(self._native.sql(statements, database), timeout))

    def consumer(
        self,
        topics: str | Iterable[str],
        *,
        group: str,
        name: str | None = None,
        idle_timeout: float | None = None,
        max_poll_bytes: int = 1 << 20,
    ) -> "Consumer":
        """Joins a group. A loop over the consumer ends with its snapshot, or after `idle_timeout` seconds without rows."""
        return Consumer(_result(self._native.consumer(names(topics), group, name, max_poll_bytes)), idle_timeout)


@final
class Consumer:
    """A member of a group. It sends heartbeats by itself, until it is closed."""

    def __init__(self, native: _native.Consumer, idle_timeout: float | None) -> None:
        self._native = native
        self._idle_timeout = idle_timeout

    def poll(self, timeout: float | None = None) -> list[Message] | None:
        """Returns the messages that are ready, or none after `timeout` seconds. None is the end of a snapshot."""
        polled = self._poll(sys.maxsize, timeout)
        return None if polled.has_ended else polled.messages

    def commit(self, messages: Messages, *, wait: bool = True, timeout: float | None = None) -> None:
        """Returns once the commit is durable. Without `wait` it returns at once, and a later call raises any error."""
        _result(self._native.commit(listed(messages), wait), timeout)

    def nack(self, messages: Messages, *, timeout: float | None = None) -> None:
        """Hands messages back, to be delivered again after a pause."""
        _result(self._native.nack(listed(messages)), timeout)

    def reject(self, messages: Messages, error: str, *, timeout: float | None = None) -> None:
        """Moves the messages' rows to `_rejected`, with this error."""
        _result(self._native.reject(listed(messages), error), timeout)

    def seek(self, to: str | datetime, *, timeout: float | None = None) -> None:
        """Moves the whole group to "earliest", "latest" or a time of arrival. A time without a zone is in UTC."""
        _result(self._native.seek(position(to)), timeout)

    def close(self) -> None:
        """Leaves the group. What is not committed goes to its other members."""
        _result(self._native.close(False))

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            return self.close()
        with suppress(Error):
            _result(self._native.close(isinstance(error, Exception)), LEAVE_SECONDS)

    def __iter__(self) -> "Consumer":
        return self

    def __next__(self) -> Message:
        for message in self._poll(1, self._idle_timeout, until_idle=True).messages:
            return message
        raise StopIteration

    def _poll(self, most: int, timeout: float | None, until_idle: bool = False) -> Polling:
        polling = Polling(self._native, most, timeout, until_idle)
        while polling.is_waiting:
            polling.note(_result(self._native.fill(polling.wait), polling.patience))
        return polling
