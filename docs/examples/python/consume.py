"""Prints a topic's rows as a member of a group, and commits them.

    pip install grpcio-tools pyarrow
    python -m grpc_tools.protoc -I sidecar/proto --python_out=. --grpc_python_out=. runnel/v1/consumers.proto
    PYTHONPATH=. python docs/examples/python/consume.py 127.0.0.1:7420 TOPIC GROUP [FOLDER OF A USER'S SECRET]

It ends after two seconds without rows.
"""

import base64
import sys
import uuid
from pathlib import Path

import grpc
import pyarrow as pa
from runnel.v1 import consumers_pb2 as api
from runnel.v1.consumers_pb2_grpc import ConsumersStub

# A message can be larger than the 4 MiB that gRPC takes by default.
OPTIONS = [("grpc.max_receive_message_length", -1)]


def connect(address: str, secret: Path | None) -> grpc.Channel:
    if secret is None:
        return grpc.insecure_channel(address, OPTIONS)
    login = base64.b64encode(b":".join((secret / key).read_bytes().strip() for key in ["username", "password"]))
    credentials = grpc.composite_channel_credentials(
        grpc.ssl_channel_credentials((secret / "ca.crt").read_bytes()),
        grpc.metadata_call_credentials(lambda _, give: give([("authorization", f"Basic {login.decode()}")], None)),
    )
    return grpc.secure_channel(address, credentials, OPTIONS)


def consume(address: str, topic: str, group: str, secret: str | None = None) -> None:
    consumers = ConsumersStub(connect(address, Path(secret) if secret else None))
    instance = uuid.uuid4()
    member = api.Member(group=group, consumer=f"python-{instance}", instance=instance.bytes)
    # Each call counts as a heartbeat. If a poll's rows take longer than this, call Heartbeat meanwhile.
    consumers.Join(api.JoinRequest(member=member, topics=[topic], session_timeout_ms=30_000))
    while True:
        polled = consumers.Poll(api.PollRequest(member=member, wait_ms=2_000))
        for gap in polled.gaps:
            print(f"retention took {gap.lost_rows} rows of {gap.stream}", file=sys.stderr)
        for message in polled.messages:
            for row in pa.ipc.open_stream(message.rows).read_all().to_pylist():
                print(row, flush=True)
        if commits := [api.Commit(receipt=delivered.receipt) for delivered in [*polled.messages, *polled.gaps]]:
            consumers.Commit(api.CommitRequest(member=member, commits=commits))
        elif not polled.more_soon:
            break
    consumers.Leave(api.LeaveRequest(member=member))


if __name__ == "__main__":
    consume(*sys.argv[1:])
