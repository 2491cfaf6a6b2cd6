"""The same client for asyncio. See the blocking form for what each call does.

    client = await runnel.aio.connect()
    async with client.consumer("readings", group="etl") as consumer:
        async for message in consumer:
            await consumer.commit(message)

`asyncio.timeout` gives any call a time limit. A change that is cancelled may still be made.
"""

import asyncio
import sys
from asyncio import wrap_future
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta

import pyarrow as pa

from . import _native
from ._calls import LEAVE_SECONDS, Messages, Path, Polling, listed, names, position, stored_rows, table_of, too_late
from ._errors import Error
from ._frames import rows_of
from ._native import Message

__all__ = ["Client", "Consumer", "connect"]


async def connect(
    address: str | None = None,
    *,
    credentials: Path | None = None,
    user: str | None = None,
    password: str | None = None,
    ca: Path | None = None,
    retry_timeout: float = 120,
) -> "Client":
    login = {"address": address, "credentials": credentials, "user": user, "password": password, "ca": ca}
    return Client(await wrap_future(_native.connect(login, timedelta(seconds=retry_timeout))))


class Client:
    def __init__(self, native: _native.Client) -> None:
        self._native = native

    async def write(
        self,
        stream: str,
        data: object,
        *,
        tags: str | Iterable[str] = (),
        time_column: str | None = None,
        time_format: str | None = None,
        time_zone: str | None = None,
    ) -> int:
        settings = {"tags": names(tags), "time_column": time_column, "time_format": time_format, "time_zone": time_zone}
        rows = await asyncio.to_thread(rows_of, data, time_column is not None)
        return stored_rows(stream, await wrap_future(self._native.write(stream, rows, settings)))

    async def sql(self, statements: str, *, database: str | None = None) -> pa.Table:
        return table_of(await wrap_future(self._native.sql(statements, database)))

    @asynccontextmanager
    async def consumer(
        self,
        topics: str | Iterable[str],
        *,
        group: str,
        name: str | None = None,
        idle_timeout: float | None = None,
        max_poll_bytes: int = 1 << 20,
    ) -> AsyncIterator["Consumer"]:
        native = await wrap_future(self._native.consumer(names(topics), group, name, max_poll_bytes))
        try:
            yield Consumer(native, idle_timeout)
        except BaseException as error:
            with suppress(Error, asyncio.TimeoutError):
                await asyncio.wait_for(wrap_future(native.close(isinstance(error, Exception))), LEAVE_SECONDS)
            raise
        await wrap_future(native.close(False))


class Consumer:
    def __init__(self, native: _native.Consumer, idle_timeout: float | None) -> None:
        self._native = native
        self._idle_timeout = idle_timeout

    async def poll(self, timeout: float | None = None) -> list[Message] | None:
        polled = await self._poll(sys.maxsize, timeout)
        return None if polled.has_ended else polled.messages

    async def commit(self, messages: Messages, *, wait: bool = True) -> None:
        await wrap_future(self._native.commit(listed(messages), wait))

    async def nack(self, messages: Messages) -> None:
        await wrap_future(self._native.nack(listed(messages)))

    async def reject(self, messages: Messages, error: str) -> None:
        await wrap_future(self._native.reject(listed(messages), error))

    async def seek(self, to: str | datetime) -> None:
        await wrap_future(self._native.seek(position(to)))

    def __aiter__(self) -> "Consumer":
        return self

    async def __anext__(self) -> Message:
        for message in (await self._poll(1, self._idle_timeout, until_idle=True)).messages:
            return message
        raise StopAsyncIteration

    async def _poll(self, most: int, timeout: float | None, until_idle: bool = False) -> Polling:
        polling = Polling(self._native, most, timeout, until_idle)
        while polling.is_waiting:
            try:
                polling.note(await asyncio.wait_for(wrap_future(self._native.fill(polling.wait)), polling.patience))
            except asyncio.TimeoutError:
                raise too_late(timeout) from None
        return polling
