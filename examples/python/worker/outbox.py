"""One stream's events: those still to be sent, and those that the server has yet to save."""

import asyncio
from collections import deque

from actonce.v1 import worker_service_pb2 as api

from .journal import Record

REQUEST_BYTES = 512 * 1024


class Outbox:
    def __init__(self) -> None:
        self.has_news = asyncio.Event()
        self._waiting: deque[api.WorkerEvent] = deque()
        self._settling: deque[tuple[int, Record]] = deque()
        self._count = self._saved = 0

    def add(self, event: api.WorkerEvent) -> None:
        self._waiting.append(event)
        self._count += 1
        self.has_news.set()

    def settles(self, record: Record) -> None:
        """The events so far tell the server all that this record holds."""
        self._settling.append((self._count, record))

    def take(self) -> list[api.WorkerEvent]:
        events, size = [], 0
        while self._waiting and size < REQUEST_BYTES:
            events.append(self._waiting.popleft())
            size += events[-1].ByteSize()
        if not self._waiting:
            self.has_news.clear()
        return events

    def saved(self, count: int) -> list[Record]:
        """The records that need no replay, now that the server has saved this many events."""
        self._saved, records = count, []
        while self._settling and self._settling[0][0] <= count:
            records.append(self._settling.popleft()[1])
        return records

    def is_saved(self) -> bool:
        return self._saved >= self._count
