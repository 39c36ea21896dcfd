"""A caller or worker of a later version does this server no harm."""

import queue
import time
from collections.abc import Iterator
from typing import Any

import grpc
import pytest
from google.protobuf.duration_pb2 import Duration

from actonce.v1 import command_pb2 as pb
from actonce.v1 import command_service_pb2 as api
from actonce.v1 import worker_service_pb2 as link
from actonce.v1.command_service_pb2_grpc import CommandServiceStub
from actonce.v1.worker_service_pb2_grpc import WorkerServiceStub
from newer import FUTURE, newer
from rig import PATIENCE, Shell
from server import refusal


class Caller:
    def __init__(self, fleet: Shell) -> None:
        self.stub, self.metadata = CommandServiceStub(fleet.channel()), fleet.metadata

    def submit(self, command_id: str, device: str) -> None:
        spec = pb.CommandSpec(command_id=command_id, device_id=device, type="door.unlock")
        self.stub.SubmitCommand(newer(api.SubmitCommandRequest(command=spec)), PATIENCE, self.metadata)

    def get(self, command_id: str, wait: int = 0) -> pb.Command:
        request = api.GetCommandRequest(command_id=command_id, wait=Duration(seconds=wait))
        return self.stub.GetCommand(newer(request), PATIENCE, self.metadata).command


class Worker:
    """Serves door-1 and door-2 on one stream, with a presence and an event of kinds yet to come."""

    def __init__(self, fleet: Shell) -> None:
        self._events: queue.Queue[list[link.WorkerEvent]] = queue.Queue()
        self._count = 0
        self._deliveries: dict[str, link.Attempt] = {}
        stub = WorkerServiceStub(fleet.channel())
        self._responses = stub.Attach(self._requests(), PATIENCE, fleet.metadata)
        fleet.endings.callback(self._responses.cancel)
        doors = [link.DeviceUpdate(device_id=door, presence=FUTURE) for door in ("door-1", "door-2")]
        self.say(*(link.WorkerEvent(device=door) for door in doors))

    def _requests(self) -> Iterator[link.AttachRequest]:
        yield newer(link.AttachRequest(hello=link.Hello(worker_id="w1", journal_id="j1", capacity=8)))
        while True:
            try:
                events = self._events.get(timeout=1)
            except queue.Empty:
                events = []
            yield newer(link.AttachRequest(events=events, worker_clock=time.monotonic_ns()))

    def _read(self) -> link.AttachResponse:
        response = next(self._responses)
        for instruction in response.instructions:
            self._deliveries[instruction.deliver.attempt.command_id] = instruction.deliver.attempt
        return response

    def say(self, *events: link.WorkerEvent) -> None:
        """Returns once the server has counted them all as saved."""
        self._events.put([link.WorkerEvent(), *events])
        self._count += 1 + len(events)
        while self._read().saved_events < self._count:
            pass

    def report(self, command_id: str, **fields: Any) -> link.WorkerEvent:
        while command_id not in self._deliveries:
            self._read()
        attempt = self._deliveries[command_id]
        report = link.Report(
            command_id=command_id, device_id=attempt.device_id, fence=attempt.fence, **fields
        )
        return link.WorkerEvent(report=report)


REPLY = pb.EVIDENCE_DEVICE_REPLY


@pytest.mark.parametrize(
    ("status", "evidence", "effect", "state"),
    [
        (FUTURE, REPLY, pb.EFFECT_NONE, pb.STATE_DISPATCHED),
        (FUTURE, REPLY, pb.EFFECT_CONFIRMED, pb.STATE_DISPATCHED),
        (link.REPORT_STATUS_FAILED, REPLY, FUTURE, pb.STATE_FAILED),
        (link.REPORT_STATUS_ABORTED, REPLY, FUTURE, pb.STATE_FAILED),
        (link.REPORT_STATUS_FAILED, FUTURE, pb.EFFECT_CONFIRMED, pb.STATE_FAILED),
        (link.REPORT_STATUS_SUCCEEDED, FUTURE, pb.EFFECT_CONFIRMED, pb.STATE_EXECUTING),
    ],
)
def test_an_unknown_word_in_a_report_proves_nothing_and_spares_other_commands(
    fleet: Shell, status: int, evidence: int, effect: int, state: int
) -> None:
    worker, caller = Worker(fleet), Caller(fleet)
    caller.submit("odd", "door-1")
    caller.submit("plain", "door-2")
    worker.say(
        worker.report("odd", status=status, evidence=evidence, effect=effect),
        worker.report("plain", status=link.REPORT_STATUS_SUCCEEDED, evidence=REPLY),
    )
    odd, plain = caller.get("odd"), caller.get("plain")
    assert (odd.state, odd.effect) == (state, pb.EFFECT_POSSIBLE)
    assert (plain.state, plain.effect) == (pb.STATE_SUCCEEDED, pb.EFFECT_CONFIRMED)


def test_a_command_with_only_an_unknown_status_ends_as_unknown(fleet: Shell) -> None:
    fleet.apply(
        'types."door.unlock" = { side_effect = "action", dispatch_timeout = "5m", ack_timeout = "1s" }'
    )
    worker, caller = Worker(fleet), Caller(fleet)
    caller.submit("odd", "door-1")
    worker.say(worker.report("odd", status=FUTURE, effect=pb.EFFECT_NONE))
    odd = caller.get("odd", wait=60)
    assert (odd.state, odd.effect, odd.attempts) == (pb.STATE_UNKNOWN, pb.EFFECT_POSSIBLE, 1)


def test_unknown_fields_do_not_make_a_copy_into_another_command(fleet: Shell) -> None:
    fleet.door()
    Caller(fleet).submit("order-1", "door-1")
    [copy] = fleet.actonce("send", "door-1", "door.unlock", "--id", "order-1", "--json").exits(0).lines()
    assert (copy["disposition"], fleet.unlocks()) == ("duplicate", ["order-1"])


def test_an_unknown_ruling_or_state_in_a_filter_is_refused(fleet: Shell) -> None:
    fleet.door(["false"])
    caller = Caller(fleet)
    caller.submit("order-1", "door-1")
    before = caller.get("order-1", wait=60)
    everything = api.ResolveCommandsRequest(
        filter=api.CommandFilter(states=[FUTURE]), ruling=api.RULING_ACTED, note="Seen"
    )
    calls: list[tuple[Any, Any]] = [
        (
            caller.stub.ResolveCommand,
            api.ResolveCommandRequest(command_id="order-1", ruling=FUTURE, note="Seen"),
        ),
        (caller.stub.ResolveCommands, everything),
    ]
    for method, request in calls:
        with pytest.raises(grpc.RpcError) as raised:
            method(request, PATIENCE, fleet.metadata)
        assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert refusal(raised.value).metadata["stored"] == "no"
    assert before.needs_review
    assert caller.get("order-1") == before
