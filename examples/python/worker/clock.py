"""The latest that the database's time can be. Deadlines are never compared with the wall clock."""

import time

from actonce.v1 import worker_service_pb2 as api

# Both count time spent suspended: the first on Linux, the second on macOS.
SOURCE: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def reading() -> int:
    return time.clock_gettime_ns(SOURCE)


class Clock:
    def __init__(self) -> None:
        self._offset = 0
        self.is_from_this_stream = False

    def take(self, sample: api.ClockSample) -> None:
        self._offset = sample.receive_time.ToNanoseconds() - sample.worker_clock
        self.is_from_this_stream = True

    def now(self) -> float:
        """In seconds since 1970."""
        return (reading() + self._offset) / 1e9

    def allows(self, delivery: api.Delivery) -> bool:
        return self.is_from_this_stream and self.now() < delivery.start_before.ToNanoseconds() / 1e9
