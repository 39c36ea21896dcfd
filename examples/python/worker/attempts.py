"""The protocol's tables for deliveries, queries and cancels.

Nothing here awaits between reading a record and saving it, which makes each instruction atomic. A save
that fails ends the process, and the next start reports whatever was running as unknown.
"""

import asyncio
import math
import threading
import time
from dataclasses import dataclass, field, replace

from actonce.v1 import command_pb2 as pb
from actonce.v1 import worker_service_pb2 as api

from . import action
from .clock import Clock
from .journal import Journal, Record
from .outbox import Outbox

EXECUTING = api.Report(status=api.REPORT_STATUS_EXECUTING)
ID_REUSED = api.Report(status=api.REPORT_STATUS_REJECTED, reason="ID_REUSED")
UNKNOWN = api.Report(status=api.REPORT_STATUS_UNKNOWN)


def not_sent(reason: str) -> api.Report:
    return api.Report(status=api.REPORT_STATUS_NOT_SENT, reason=reason)


def stored(report: bytes) -> api.Report:
    answer = api.Report.FromString(report)
    answer.duplicate = True
    return answer


def could_repeat(record: Record, fence: int) -> bool:
    is_unknown = stored(record.outcome).status == api.REPORT_STATUS_UNKNOWN
    return is_unknown and fence > max(record.run_fence, record.bar_fence)


@dataclass
class Running:
    attempt: api.Attempt
    overdue: float
    cancelled: threading.Event = field(default_factory=threading.Event)
    # For newer attempts, which are decided once this one has ended.
    next_cancel: api.Attempt | None = None
    next_delivery: api.Delivery | None = None

    def status(self) -> api.Report:
        return EXECUTING if time.monotonic() < self.overdue else UNKNOWN


class Attempts:
    def __init__(self, journal: Journal, act: action.Action, tasks: asyncio.TaskGroup) -> None:
        self.journal, self._act, self._tasks = journal, act, tasks
        self.clock = Clock()
        self.outbox: Outbox | None = None
        self.running: dict[tuple[str, str], Running] = {}

    def deliver(self, delivery: api.Delivery) -> None:
        attempt, fence = delivery.attempt, delivery.attempt.fence
        record, running = self._find(attempt)
        lane = (attempt.device_id, attempt.lane)
        if record.run_fence and record.fingerprint != delivery.fingerprint:
            if fence > record.run_fence:
                self._bar(record, attempt, ID_REUSED)
            else:
                self._say(record, fence, ID_REUSED)
        elif running:
            if fence > record.run_fence:
                running.next_delivery = delivery
            self._say(record, fence, running.status())
        elif record.run_fence and not (delivery.repeatable and could_repeat(record, fence)):
            self._say(record, fence, self._outcome_for(record, attempt))
        elif not self._vouches(attempt):
            self._say(record, fence, UNKNOWN)
        elif fence <= record.bar_fence:
            self._say(record, fence, stored(record.bar_report))
        elif fence < self.journal.lane_fence(*lane):
            self._bar(record, attempt, not_sent("STALE_FENCE"))
        elif not self.clock.allows(delivery):
            self._bar(record, attempt, action.TOO_LATE)
        elif any((it.attempt.device_id, it.attempt.lane) == lane for it in self.running.values()):
            self._bar(record, attempt, not_sent("LANE_BUSY"))
        else:
            # Saved as unknown, which is what it stays if the process ends before the action does.
            unknown = UNKNOWN.SerializeToString()
            begun = replace(record, run_fence=fence, fingerprint=delivery.fingerprint, outcome=unknown)
            self.journal.save(replace(begun, runs=record.runs + 1), begun_in_lane=attempt.lane)
            overdue = time.monotonic() + (delivery.execution_timeout.ToNanoseconds() / 1e9 or math.inf)
            running = self.running[record.device, record.command] = Running(attempt, overdue)
            self._say(record, fence, EXECUTING)
            self._tasks.create_task(self._run(delivery, running, before=record))

    def query(self, attempt: api.Attempt, *, cancel: bool = False) -> None:
        (record, running), fence = self._find(attempt), attempt.fence
        if running:
            if cancel:
                running.cancelled.set()
                if fence > record.run_fence:
                    running.next_cancel = attempt
            self._say(record, fence, running.status() if fence else UNKNOWN)
        elif fence == record.bar_fence and stored(record.bar_report).reason == ID_REUSED.reason:
            self._say(record, fence, stored(record.bar_report))
        elif could_repeat(record, fence) and self._vouches(attempt):
            self._bar(record, attempt, not_sent("NEVER_BEGUN"), answer=stored(record.outcome))
        elif record.run_fence:
            self._say(record, fence, self._outcome_for(record, attempt))
        elif not self._vouches(attempt):
            self._say(record, fence, UNKNOWN)
        else:
            self._bar(record, attempt, not_sent("NEVER_BEGUN"))

    def replay(self) -> None:
        for record in self.journal.unsaved():
            if record.run_fence:
                running = self.running.get((record.device, record.command))
                self._say(record, record.run_fence, running.status() if running else stored(record.outcome))
            if record.bar_fence > record.run_fence:
                self._say(record, record.bar_fence, self._own_word(record.bar_journal, record.bar_report))
            self._settles(record)

    async def _run(self, delivery: api.Delivery, running: Running, before: Record) -> None:
        attempt = delivery.attempt
        outcome = action.start(self._act, delivery, running.cancelled, self.clock)
        heartbeat = delivery.heartbeat_timeout.ToNanoseconds() / 1e9 / 3 or 60
        while not outcome.done() and (left := running.overdue - time.monotonic()) > 0:
            await asyncio.wait([outcome], timeout=min(heartbeat, left))
            if not outcome.done():
                self._say(before, attempt.fence, running.status())
        report = await outcome

        record, _ = self._find(attempt)
        del self.running[record.device, record.command]
        if report.status == api.REPORT_STATUS_NOT_SENT:
            record = replace(record, run_fence=before.run_fence, runs=before.runs, outcome=before.outcome)
            self._bar(record, attempt, report)
        else:
            record = self.journal.save(replace(record, outcome=report.SerializeToString()))
            self._say(record, attempt.fence, report)
            self._settles(record)
        if running.next_cancel:
            self.query(running.next_cancel)
        if running.next_delivery:
            self.deliver(running.next_delivery)

    def _find(self, attempt: api.Attempt) -> tuple[Record, Running | None]:
        key = (attempt.device_id, attempt.command_id)
        record = self.journal.record(*key)
        keep_until = max(record.keep_until, attempt.keep_until.seconds + 1)
        return replace(record, keep_until=keep_until), self.running.get(key)

    def _outcome_for(self, record: Record, attempt: api.Attempt) -> api.Report:
        """A run without effect clears another attempt only if we would know had that one begun."""
        outcome = stored(record.outcome)
        had_none = outcome.status == api.REPORT_STATUS_REJECTED or outcome.effect == pb.EFFECT_NONE
        clears = attempt.fence == record.run_fence or (record.runs == 1 and self._vouches(attempt))
        return UNKNOWN if had_none and not clears else outcome

    def _vouches(self, attempt: api.Attempt) -> bool:
        is_ours = attempt.journal_id == self.journal.id and attempt.fence != 0
        return is_ours and attempt.keep_until.seconds > self.clock.now()

    def _own_word(self, dispatched_to: str, saved: bytes) -> api.Report:
        """A journal that has taken a new ID can no longer prove that nothing was sent."""
        report = api.Report.FromString(saved)
        is_void = report.status == api.REPORT_STATUS_NOT_SENT and dispatched_to != self.journal.id
        return UNKNOWN if is_void else report

    def _bar(
        self, record: Record, attempt: api.Attempt, report: api.Report, answer: api.Report | None = None
    ) -> None:
        saved = report.SerializeToString()
        if attempt.fence > record.bar_fence:
            record = replace(
                record, bar_fence=attempt.fence, bar_report=saved, bar_journal=attempt.journal_id
            )
        record = self.journal.save(record)
        self._say(record, attempt.fence, answer or self._own_word(attempt.journal_id, saved))
        self._settles(record)

    def _say(self, record: Record, fence: int, report: api.Report) -> None:
        """With no stream it is dropped, since the next stream's replay covers it."""
        if self.outbox:
            event = api.WorkerEvent(report=report)
            event.report.device_id, event.report.command_id = record.device, record.command
            event.report.fence = fence
            self.outbox.add(event)

    def _settles(self, record: Record) -> None:
        if self.outbox and (record.device, record.command) not in self.running:
            self.outbox.settles(record)
