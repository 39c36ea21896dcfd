"""A loopback proxy that reads HTTP/2 frames, so that it can lose one call's request or answer."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Literal

import hpack

from rig import Shell

PREFACE_BYTES, HEADERS = 24, 1
Loss = Literal["request", "answer"]


class Proxy:
    def __init__(self, shell: Shell, *losses: Loss) -> None:
        """The first calls each suffer one of `losses`, in order."""
        self.calls: list[str] = []
        self._losses = list(losses)
        self._sockets: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.shell = shell.using(ACTONCE_SERVER=f"http://127.0.0.1:{self._listener.getsockname()[1]}")
        shell.endings.callback(self._close)
        threading.Thread(target=self._accept, args=[int(shell.address.split(":")[1])], daemon=True).start()

    def cut(self) -> None:
        """Breaks every connection."""
        for end in list(self._sockets):
            hang_up(end)

    def _close(self) -> None:
        for end in [self._listener, *self._sockets]:
            hang_up(end)
            end.close()

    def _accept(self, port: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._join(self._listener.accept()[0], socket.create_connection(("127.0.0.1", port)))

    def _join(self, client: socket.socket, server: socket.socket) -> None:
        self._sockets += [client, server]
        headers, is_answer_doomed = hpack.Decoder(), threading.Event()

        def passes_request(block: bytes) -> bool:
            self.calls.append(dict(headers.decode(block, raw=True))[b":path"].decode().split("/")[-1])
            loss = self._losses.pop(0) if self._losses else None
            if loss == "answer":
                is_answer_doomed.set()
            return loss != "request"

        for way in [
            (client, server, PREFACE_BYTES, passes_request),
            (server, client, 0, lambda _: not is_answer_doomed.is_set()),
        ]:
            threading.Thread(target=relay, args=way, daemon=True).start()


def hang_up(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def relay(source: socket.socket, sink: socket.socket, preface: int, passes: Callable[[bytes], bool]) -> None:
    """Hangs up at the first block of headers that does not pass."""
    with contextlib.suppress(OSError), source.makefile("rb") as frames:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sink.sendall(frames.read(preface))
        while len(head := frames.read(9)) == 9:
            body = frames.read(int.from_bytes(head[:3]))
            if head[3] == HEADERS and not passes(body):
                break
            sink.sendall(head + body)
    hang_up(source)
    hang_up(sink)
