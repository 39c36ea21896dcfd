"""Runs the code that touches a device, on a thread of its own."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future

from google.protobuf.struct_pb2 import Value

from actonce.v1 import worker_service_pb2 as api

from .clock import Clock

Action = Callable[[api.Delivery, threading.Event], api.Report]

TOO_LATE = api.Report(status=api.REPORT_STATUS_NOT_SENT, reason="START_DEADLINE")
UNFINISHED = (api.REPORT_STATUS_UNSPECIFIED, api.REPORT_STATUS_ACCEPTED, api.REPORT_STATUS_EXECUTING)


def is_within(value: Value, levels: int) -> bool:
    children = [*value.struct_value.fields.values(), *value.list_value.values]
    return levels > 0 and all(is_within(child, levels - 1) for child in children)


def sendable(report: api.Report) -> api.Report:
    """A saved outcome that cannot be sent would break every later stream."""
    if report.status in UNFINISHED:
        raise ValueError("An action must return an outcome.")
    if report.ByteSize() <= 256 * 1024 and is_within(report.result, 20):
        return report
    message = "The action's report was too large to send."
    return api.Report(status=report.status, evidence=report.evidence, effect=report.effect, message=message)


def start(
    action: Action, delivery: api.Delivery, cancelled: threading.Event, clock: Clock
) -> asyncio.Future[api.Report]:
    outcome: Future[api.Report] = Future()
    outcome.set_running_or_notify_cancel()

    def act() -> None:
        try:
            # The journal's sync can stall for seconds, and a door must not open late.
            report = sendable(action(delivery, cancelled)) if clock.allows(delivery) else TOO_LATE
        except BaseException as error:
            # The exception's text could hold a sensitive param.
            name = type(error).__name__
            logging.error("The action raised %s. correlation_id=%r", name, delivery.correlation_id)
            report = api.Report(status=api.REPORT_STATUS_UNKNOWN, reason="HANDLER_ERROR", message=name)
        outcome.set_result(report)

    threading.Thread(target=act, daemon=True).start()
    return asyncio.wrap_future(outcome)
