"""A port that stands in for a load balancer."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextmanager
def relayed(*targets: str) -> Iterator[str]:
    """An address whose first connection goes to the first of `targets`, its second to the second, and so on."""

    def relay() -> None:
        with suppress(OSError):
            for target in targets:
                host, port = target.split(":")
                ends = server.accept()[0], socket.create_connection((host, int(port)))
                Thread(target=copy, args=ends, daemon=True).start()
                Thread(target=copy, args=ends[::-1], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        Thread(target=relay, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"
