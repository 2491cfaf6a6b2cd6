"""The Python client for Runnel. It retries through restarts and failovers, and stores no row twice.

client = runnel.connect()
client.write("plant.readings", frame, tags=["sensor"])
table = client.sql("SELECT sensor, avg(temp) FROM plant.readings GROUP BY 1")
with client.consumer("readings", group="etl") as consumer:
    for message in consumer:
        consumer.commit(message)
"""

from . import aio
from ._blocking import Client, Consumer, connect
from ._errors import (
    ConflictError,
    DeadlineError,
    DiskFullError,
    Error,
    InvalidError,
    LoginError,
    NotFoundError,
    PermissionDeniedError,
    RowsLostWarning,
    RunnelWarning,
    StaleError,
    UnavailableError,
)
from ._native import Message

__all__ = [
    "Client",
    "ConflictError",
    "Consumer",
    "DeadlineError",
    "DiskFullError",
    "Error",
    "InvalidError",
    "LoginError",
    "Message",
    "NotFoundError",
    "PermissionDeniedError",
    "RowsLostWarning",
    "RunnelWarning",
    "StaleError",
    "UnavailableError",
    "aio",
    "connect",
]
