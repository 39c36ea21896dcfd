"""The Python worker keeps the protocol."""

import sys

from rig import ROOT, Shell, eventually

WORKER = [sys.executable, "-m", "worker"]
EXAMPLES = str(ROOT / "examples/python")


def on_a_door(shell: Shell) -> Shell:
    return shell.using(
        PYTHONPATH=EXAMPLES, ACTONCE_WORKER_ID="w1", ACTONCE_JOURNAL="w1.journal", ACTONCE_DEVICES="door-1"
    )


def test_it_passes_the_worker_check(shell: Shell) -> None:
    check = shell.using(PYTHONPATH=EXAMPLES).actonce(
        "worker", "check", "--json", "--timeout=60s", "--", *WORKER
    )
    [findings] = check.exits(0).lines()
    assert {rule["finding"] for rule in findings["rules"]} == {"kept"}


def test_it_serves_the_real_server_and_drains(fleet: Shell) -> None:
    worker = on_a_door(fleet).start(*WORKER)
    for _ in range(2):
        fleet.actonce("send", "door-1", "door.unlock", "--id", "order-1").exits(0)
    worker.stop()
    assert worker.exits(0).stdout == "door-1 unlocked by order-1\n"


TROUBLED = """
import asyncio, os, time
from worker.journal import Journal
from worker.stream import api, serve

def act(delivery, cancelled):
    report = api.Report(status="REPORT_STATUS_SUCCEEDED", evidence="EVIDENCE_DEVICE_REPLY")
    match delivery.attempt.command_id:
        case "raises":
            raise OSError
        case "huge":
            report.result.string_value = "x" * 5_000_000
        case "overdue":
            while not os.path.exists("release"):
                time.sleep(0.02)
    return report

asyncio.run(serve("w1", ["door-1"], Journal("w1.journal"), act))
"""


def test_an_action_that_raises_overruns_or_says_too_much_gets_a_true_outcome(fleet: Shell) -> None:
    on_a_door(fleet).start(sys.executable, "-c", TROUBLED)
    send = ["send", "door-1", "door.unlock", "--id"]
    fleet.actonce(*send, "huge").exits(0).says("too large")
    fleet.actonce(*send, "raises").exits(3).says("OSError")
    fleet.apply('overrides = [{ match.device = "door-1", set.execution_timeout = "1s" }]')
    fleet.actonce(*send, "overdue").exits(3)
    (fleet.folder / "release").touch()
    eventually(
        "the late outcome", lambda: fleet.actonce("get", "overdue", "--json").exits(0).lines()[0]["late"]
    )


def test_a_journal_has_one_user_at_a_time(fleet: Shell) -> None:
    for _ in range(2):
        worker = on_a_door(fleet).start(*WORKER)
        worker.says("Attached")
        on_a_door(fleet).start(*WORKER).exits(1).says("locked")
        worker.stop()


def test_a_refused_token_ends_it_with_the_servers_message(fleet: Shell) -> None:
    on_a_door(fleet).using(ACTONCE_TOKEN="wrong").start(*WORKER).exits(1).says("refused this worker: .*token")
