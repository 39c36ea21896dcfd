"""The latest that the database's time can be. Deadlines are never compared with the wall clock."""

import time

from actonce.v1 import worker_service_pb2 as api

# Both count time spent suspended: the first on Linux, the second on macOS.
SOURCE: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
# Our clock may run this much slower than the database's.
DRIFT = 1.0005


def reading() -> int:
    return time.clock_gettime_ns(SOURCE)


class Clock:
    def __init__(self) -> None:
        self._asked = self._received = 0
        self.is_from_this_stream = False

    def take(self, sample: api.ClockSample) -> None:
        self._asked, self._received = sample.worker_clock, sample.receive_time.ToNanoseconds()
        self.is_from_this_stream = True

    def now(self) -> float:
        """In seconds since 1970."""
        return (self._received + (reading() - self._asked) * DRIFT) / 1e9

    def allows(self, delivery: api.Delivery) -> bool:
        return self.is_from_this_stream and self.now() < delivery.start_before.ToNanoseconds() / 1e9
