"""Serves the doors in ACTONCE_DEVICES: python -m worker"""

import asyncio
import logging
import os
import sqlite3
import sys
import threading
import time

from actonce.v1 import command_pb2 as pb
from actonce.v1 import worker_service_pb2 as api

from .journal import Journal
from .stream import serve

SUCCEEDED = api.Report(status=api.REPORT_STATUS_SUCCEEDED, evidence=pb.EVIDENCE_DEVICE_REPLY)


def unlock(delivery: api.Delivery, cancelled: threading.Event) -> api.Report:
    """Stands in for the code that touches the device. It must not retry. An exception means "unknown"."""
    if delivery.type != "door.unlock":
        return api.Report(status=api.REPORT_STATUS_REJECTED, reason="UNSUPPORTED_TYPE")
    if cancelled.is_set():
        return api.Report(status=api.REPORT_STATUS_NOT_SENT, reason="CANCELLED")
    print(f"{delivery.attempt.device_id} unlocked by {delivery.attempt.command_id}", flush=True)
    return SUCCEEDED


def leave_mark(delivery: api.Delivery, cancelled: threading.Event) -> api.Report:
    """The action that `actonce worker check` asks for."""
    with open(os.environ["ACTONCE_CHECK_ACTIONS"], "a") as actions:
        actions.write(f"{delivery.attempt.command_id}\n")
    if delivery.type == "check.slow":
        time.sleep(1)
    return SUCCEEDED


def setting(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"Set {name}.")


logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
worker_id, devices = setting("ACTONCE_WORKER_ID"), setting("ACTONCE_DEVICES").split(",")
action = leave_mark if "ACTONCE_CHECK_ACTIONS" in os.environ else unlock
try:
    journal = Journal(setting("ACTONCE_JOURNAL"))
except sqlite3.Error as error:
    sys.exit(f"The journal cannot be opened: {error}. Give each worker a file of its own.")
sys.exit(asyncio.run(serve(worker_id, devices, journal, action)))
