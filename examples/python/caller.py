"""Unlocks a door for an order, at most once, and says what is known: python caller.py ORDER DOOR"""

import argparse
import sys
import time
from datetime import UTC, datetime, timedelta

import grpc
from google.protobuf.duration_pb2 import Duration

from actonce.v1 import command_pb2 as pb
from actonce.v1 import command_service_pb2 as api
from actonce.v1.command_service_pb2_grpc import CommandServiceStub
from server import METADATA, connect, is_transient, refusal

WAIT = Duration(seconds=5)
TIMEOUT = 15


class RefusedError(Exception):
    """This run stored and sent nothing. An earlier run with the same ID may have."""


def submit(commands: CommandServiceStub, spec: pb.CommandSpec) -> pb.Command:
    request = api.SubmitCommandRequest(command=spec, wait=WAIT)
    return commands.SubmitCommand(request, TIMEOUT, METADATA).command


def look_up(commands: CommandServiceStub, command_id: str, wait: Duration | None) -> pb.Command:
    request = api.GetCommandRequest(command_id=command_id, wait=wait)
    return commands.GetCommand(request, TIMEOUT, METADATA).command


def settle(commands: CommandServiceStub, spec: pb.CommandSpec) -> pb.Command:
    """Finds out what became of a submission whose answer was lost."""
    try:
        look_up(commands, spec.command_id, wait=None)
    except grpc.RpcError as absence:
        if refusal(absence).reason != "UNKNOWN_COMMAND":
            raise
        # The lost request may still be on its way, so only a write under the same ID ends the doubt.
        try:
            return submit(commands, spec)
        except grpc.RpcError as error:
            if refusal(error).reason != "ALREADY_EXPIRED":
                raise
        commands.CancelCommand(api.CancelCommandRequest(command_id=spec.command_id), TIMEOUT, METADATA)

    # The ID is taken. The server tells whether by this command, from a copy that is too old to run.
    copy = pb.CommandSpec()
    copy.CopyFrom(spec)
    copy.expire_time.FromSeconds(1)
    return submit(commands, copy)


def send(commands: CommandServiceStub, spec: pb.CommandSpec, patience: float) -> pb.Command | None:
    """The latest receipt, or None if there is none and the command may be stored all the same.

    The spec needs an expire_time: a ttl counts from arrival, so a copy could run later than the first.
    """
    give_up = time.monotonic() + patience
    receipt, in_doubt = None, False
    while True:
        try:
            if receipt is None:
                receipt = settle(commands, spec) if in_doubt else submit(commands, spec)
            else:
                receipt = look_up(commands, receipt.command_id, WAIT)
            if receipt.done or time.monotonic() > give_up:
                return receipt
        except grpc.RpcError as error:
            # A refusal speaks of one request, so it does not end the doubt about an earlier one.
            in_doubt |= receipt is not None or refusal(error).metadata.get("stored") != "no"
            is_last = not is_transient(error) or time.monotonic() > give_up
            if refusal(error).reason == "ID_REUSED" or (is_last and not in_doubt):
                raise RefusedError(error.details()) from error
            print(f"{error.code().name}: {error.details()!r}", file=sys.stderr)
            if is_last:
                return receipt
        time.sleep(0.25)


def verdict(receipt: pb.Command | None) -> tuple[str, int]:
    """What the device did, and an exit code. An effect that is new to this program proves nothing."""
    if receipt is None or not receipt.done:
        return "may have acted", 3
    known = {pb.EFFECT_CONFIRMED: ("acted", 4), pb.EFFECT_NONE: ("did not act", 1)}
    words, code = known.get(receipt.effect, ("may have acted", 3))
    return words, 0 if receipt.state in (pb.STATE_SUCCEEDED, pb.STATE_ALREADY_SATISFIED) else code


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("order")
    parser.add_argument("door")
    parser.add_argument("--within", type=float, default=20, help="seconds in which the unlock may begin")
    parser.add_argument("--patience", type=float, default=60, help="seconds to wait for an outcome")
    given = parser.parse_args()

    spec = pb.CommandSpec(
        # The ID comes from the intent, so a rerun after a crash makes a copy, not a second command.
        command_id=f"unlock/{given.order}",
        device_id=given.door,
        type="door.unlock",
    )
    spec.expire_time.FromDatetime(datetime.now(UTC) + timedelta(seconds=given.within))
    try:
        words, code = verdict(send(CommandServiceStub(connect()), spec, given.patience))
    except RefusedError as refused:
        words, code = f"refused: {refused}", 1
    print(words)
    return code


if __name__ == "__main__":
    sys.exit(main())
