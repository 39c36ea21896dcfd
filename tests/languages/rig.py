"""Real processes for the tests: the binary, its server, and the examples."""

import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc

ROOT = Path(__file__).parents[2]
PATIENCE = 90
T = TypeVar("T")
Arguments = Sequence[str | Path]


@functools.cache
def binary() -> Path:
    if given := os.environ.get("ACTONCE_TEST_BINARY"):
        return Path(given).resolve()
    metadata = subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    built = Path(json.loads(metadata)["target_directory"]) / "debug/actonce"
    assert built.exists(), "Build actonce first, or set ACTONCE_TEST_BINARY."
    return built


def example(language: str, name: str) -> list[str | Path]:
    folder = ROOT / "examples" / language
    if language == "python":
        return [sys.executable, folder / f"{name}.py"]
    return ["node", "--import", (folder / "node_modules/tsx/dist/loader.mjs").as_uri(), folder / f"{name}.ts"]


def eventually(what: str, find: Callable[[], T | None]) -> T:
    give_up = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < give_up, f"Gave up waiting for {what}."
        time.sleep(0.02)
    return found


class Process:
    """A program in a process group of its own. What it prints is kept in the folder."""

    def __init__(self, arguments: Arguments, folder: Path, variables: Mapping[str, str]) -> None:
        foreign = re.compile(r"ACTONCE_(?!POSTGRES_BIN)|DATABASE_URL|OTEL_|.*_proxy", re.IGNORECASE)
        environment = {name: value for name, value in os.environ.items() if not foreign.match(name)}
        name = uuid.uuid4().hex
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self._child = subprocess.Popen(
                arguments,
                cwd=folder,
                env={**environment, **variables},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def stdout(self) -> str:
        return self._out.read_text()

    @property
    def output(self) -> str:
        return self.stdout + self._err.read_text()

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def lines(self) -> list[Any]:
        """Each whole line of standard output, as JSON."""
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]

    def says(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            was_running, found = self.is_running, re.search(pattern, self.output)
            assert found or was_running, f"It ended without saying {pattern!r}:\n{self.output}"
            return found

        return eventually(repr(pattern), find)

    def exits(self, code: int) -> "Process":
        assert self._child.wait(PATIENCE) == code, self.output
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, how)
        self._child.wait(PATIENCE)


@dataclass(frozen=True)
class Shell:
    """Starts programs in one folder with one environment. They end with the test."""

    folder: Path
    variables: Mapping[str, str]
    endings: contextlib.ExitStack

    def using(self, **variables: str) -> "Shell":
        return Shell(self.folder, {**self.variables, **variables}, self.endings)

    def start(self, *arguments: str | Path, end: signal.Signals = signal.SIGKILL) -> Process:
        process = Process(arguments, self.folder, self.variables)
        self.endings.callback(process.stop, end)
        return process

    def actonce(self, *arguments: str | Path) -> Process:
        return self.start(binary(), *arguments)

    def server(self, *arguments: str | Path) -> tuple[Process, str]:
        """`dev` or `serve`, and its URL."""
        process = self.start(binary(), *arguments, "--listen", "127.0.0.1:0", end=signal.SIGTERM)
        return process, process.says(r"Listening on (\S+)\n")[1]

    def apply(self, catalog: str) -> None:
        (self.folder / "catalog.toml").write_text(catalog)
        self.actonce("apply", "catalog.toml").exits(0)

    def door(self, program: Arguments = (ROOT / "examples/unlock.sh",)) -> Process:
        """A worker for door-1."""
        options = ["--id", "w1", "--journal", "w1.journal", "--device", "door-1"]
        return self.actonce("worker", "exec", *options, "--", *program)

    def unlocks(self) -> list[str]:
        """The ID of each command that examples/unlock.sh has run."""
        log = self.folder / "unlocks.log"
        return [line.split()[-1] for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def address(self) -> str:
        return self.variables["ACTONCE_SERVER"].split("://")[1]

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.variables['ACTONCE_TOKEN']}"),)

    def channel(self) -> grpc.Channel:
        return self.endings.enter_context(
            grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        )
