"""A server of a later version, played by a mock, makes no client or worker crash, act or claim proof."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from actonce.v1 import automation_pb2 as automation
from actonce.v1 import automation_service_pb2 as runs
from actonce.v1 import command_pb2 as pb
from actonce.v1 import command_service_pb2 as api
from actonce.v1 import device_service_pb2 as devices
from actonce.v1 import worker_service_pb2 as link
from newer import FUTURE, newer
from rig import PATIENCE, Shell, example
from test_worker import WORKER, on_a_door

Answer = Callable[[Iterator[bytes]], Iterator[Message]]


class Mock(grpc.GenericRpcHandler):
    def __init__(self, shell: Shell, answers: Mapping[str, Answer]) -> None:
        self.calls: list[str] = []
        self._answers = answers
        server = grpc.server(ThreadPoolExecutor(4), [self])
        self.shell = shell.using(ACTONCE_SERVER=f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        server.start()
        shell.endings.callback(server.stop, None)

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, Message]":
        self.calls.append(details.method.split("/")[-1])
        answer = self._answers[self.calls[-1]]
        # On the wire, every kind of call is a pair of streams.
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, _: answer(requests), None, lambda message: newer(message).SerializeToString()
        )


def always(message: Message) -> Answer:
    def answer(requests: Iterator[bytes]) -> Iterator[Message]:
        next(requests)
        yield message

    return answer


def telling(shell: Shell, state: pb.State.ValueType, effect: pb.Effect.ValueType) -> Mock:
    change = pb.Transition(step=1, from_state=FUTURE, to_state=state, effect=effect, evidence=FUTURE)
    command = pb.Command(
        command_id="c1", state=state, effect=effect, evidence=FUTURE, done=True, transitions=[change]
    )
    event = api.CommandEvent(command_id="c1", transition=change)
    answers = {
        "SubmitCommand": api.SubmitCommandResponse(disposition=FUTURE, command=command),
        "GetCommand": api.GetCommandResponse(command=command),
        "ListCommands": api.ListCommandsResponse(commands=[command]),
        "StreamOutcomes": api.StreamOutcomesResponse(events=[event], cursor="1"),
        "CancelCommand": api.CancelCommandResponse(cancellation=FUTURE, command=command),
    }
    return Mock(shell, {method: always(message) for method, message in answers.items()})


@pytest.mark.parametrize(
    ("state", "effect"), [(FUTURE, pb.EFFECT_NONE), (FUTURE, pb.EFFECT_CONFIRMED), (pb.STATE_FAILED, FUTURE)]
)
def test_the_cli_takes_an_unknown_state_or_effect_for_doubt(
    shell: Shell, state: pb.State.ValueType, effect: pb.Effect.ValueType
) -> None:
    mock = telling(shell, state, effect)
    actonce = mock.shell.actonce
    actonce("send", "door-1", "door.unlock", "--id", "c1").exits(3).says("may")
    assert mock.calls == ["SubmitCommand"]
    actonce("get", "c1").exits(0).says("may")
    actonce("list").exits(0).says("c1")
    actonce("watch").says("c1")
    for arguments in (["send", "door-1", "door.unlock"], ["get", "c1"], ["list"], ["watch"]):
        actonce(*arguments, "--json").says('"verdict":"in_doubt"')


def test_an_unknown_cancellation_is_not_reported_as_done(shell: Shell) -> None:
    telling(shell, FUTURE, FUTURE).shell.actonce("cancel", "c1").exits(1).says("cancellation")


def test_the_python_caller_takes_an_unknown_effect_for_doubt(shell: Shell) -> None:
    caller = telling(shell, FUTURE, FUTURE).shell.start(*example("python", "caller"), "order-1", "door-1")
    assert caller.exits(3).stdout == "may have acted\n"


def test_the_cli_shows_runs_and_devices_in_unknown_states(shell: Shell) -> None:
    step = automation.RunStep(errand=automation.Errand(verdict=FUTURE, state=FUTURE, effect=FUTURE))
    run = automation.Run(run_id="r1", state=FUTURE, verdict=FUTURE, done=True, steps=[step])
    device = devices.Device(device_id="door-1", presence=FUTURE)
    answers = {
        "StartRun": always(runs.StartRunResponse(run=run)),
        "GetRun": always(runs.GetRunResponse(run=run)),
        "ListDevices": always(devices.ListDevicesResponse(devices=[device])),
    }
    actonce = Mock(shell, answers).shell.actonce
    actonce("run", "movie").exits(3).says("may have acted")
    actonce("run", "movie", "--json").exits(3).says('"verdict":null')
    actonce("devices").exits(0).says("door-1")
    actonce("devices", "--json").exits(0).says('"presence":null')


@pytest.mark.parametrize("kind", ["rust", "python"])
def test_a_worker_passes_over_an_unknown_instruction(shell: Shell, kind: str) -> None:
    reports: queue.Queue[link.Report] = queue.Queue()
    has_delivered = threading.Event()

    def attach(raw: Iterator[bytes]) -> Iterator[Message]:
        requests = map(link.AttachRequest.FromString, raw)
        first, now, later = next(requests), Timestamp(seconds=2_000_000_000), Timestamp(seconds=2_000_003_600)
        yield link.AttachResponse(
            welcome=link.Welcome(heartbeat_interval=Duration(seconds=PATIENCE)),
            clock=link.ClockSample(worker_clock=first.worker_clock, receive_time=now),
        )

        def delivery(command_id: str, fence: int) -> link.Instruction:
            attempt = link.Attempt(command_id=command_id, device_id="door-1", lane="main", fence=fence)
            attempt.journal_id = first.hello.journal_id
            attempt.keep_until.CopyFrom(later)
            deliver = link.Delivery(attempt=attempt, type="door.unlock", fingerprint=b"1", start_before=later)
            deliver.execution_timeout.FromSeconds(PATIENCE)
            return link.Instruction(deliver=deliver)

        # A whole delivery, moved from field 1 of the oneof to field 15.
        unknown = link.Instruction.FromString(b"\x7a" + delivery("unknown", 1).SerializeToString()[1:])
        for request in requests:
            for event in request.events:
                if event.HasField("report"):
                    reports.put(event.report)
                elif not has_delivered.is_set():
                    has_delivered.set()
                    yield link.AttachResponse(instructions=[unknown, delivery("known", 2)])

    mock = Mock(shell, {"Attach": attach})
    worker = mock.shell.door() if kind == "rust" else on_a_door(mock.shell).start(*WORKER)
    while (report := reports.get(timeout=PATIENCE)).status != link.REPORT_STATUS_SUCCEEDED:
        assert report.command_id == "known"
    assert report.command_id == "known"
    acted = shell.unlocks() if kind == "rust" else worker.stdout.split()[3::4]
    assert (acted, mock.calls, worker.is_running) == (["known"], ["Attach"], True)
