"""Handles every outcome at least once, across crashes: python consumer.py CURSOR_FILE"""

import json
import os
import sys
import time
from pathlib import Path

import grpc

from actonce.v1 import command_service_pb2 as api
from actonce.v1.command_service_pb2_grpc import CommandServiceStub
from server import METADATA, connect, is_transient


def handle(command_id: str, step: int, state: int, effect: int) -> None:
    """Your work goes here. The ID and step identify an event, so a repeat can be told from news."""
    print(json.dumps({"command_id": command_id, "step": step, "state": state, "effect": effect}), flush=True)


def save(path: Path, cursor: str) -> None:
    """To handle each event exactly once, save the cursor in the transaction that has its effects."""
    draft = path.with_name(f"{path.name}.new")
    with draft.open("w") as file:
        file.write(cursor)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def follow(commands: CommandServiceStub, path: Path) -> None:
    if path.exists():
        request = api.StreamOutcomesRequest(cursor=path.read_text())
    else:
        request = api.StreamOutcomesRequest(from_beginning=True)
    for response in commands.StreamOutcomes(request, metadata=METADATA):
        for event in response.events:
            change = event.transition
            handle(event.command_id, change.step, change.to_state, change.effect)
        save(path, response.cursor)


def catch_up(commands: CommandServiceStub, path: Path) -> None:
    """Handles each command's latest outcome, when the events since the cursor are no longer to be had."""
    request, cursor = api.ListCommandsRequest(), ""
    while True:
        page = commands.ListCommands(request, 30, METADATA)
        cursor = cursor or page.cursor
        for command in page.commands:
            if command.done:
                handle(command.command_id, command.step, command.state, command.effect)
        if not page.next_page_token:
            return save(path, cursor)
        request.page_token = page.next_page_token


def main(path: Path) -> None:
    commands = CommandServiceStub(connect())
    is_stale = False
    while True:
        try:
            if is_stale:
                catch_up(commands, path)
                is_stale = False
            follow(commands, path)
        except grpc.RpcError as error:
            print(f"{error.code().name}: {error.details()!r}", file=sys.stderr)
            # The cursor was pruned, or is from before a restore.
            if error.code() == grpc.StatusCode.OUT_OF_RANGE:
                is_stale = True
            elif not is_transient(error):
                sys.exit(1)
        time.sleep(0.5)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
