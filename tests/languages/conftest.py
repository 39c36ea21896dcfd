"""One `actonce dev` serves each process of the suite, and each test has a fleet of its own in it."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from rig import Shell

# Deadlines that a loaded machine does not miss.
CATALOG = """
devices."door-1" = {}

[types."door.unlock"]
side_effect = "action"
dispatch_timeout = "5m"
ack_timeout = "5m"
execution_timeout = "5m"
"""


@dataclass(frozen=True)
class Dev:
    url: str
    database: str

    def new_fleet(self, shell: Shell) -> Shell:
        options = ["--role", "admin", "--fleet", uuid.uuid4().hex, "--database-url", self.database]
        token = shell.actonce("token", "create", "root", *options).exits(0).stdout.strip()
        return shell.using(ACTONCE_SERVER=self.url, ACTONCE_TOKEN=token)


@pytest.fixture(scope="session")
def dev(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Dev]:
    with contextlib.ExitStack() as endings:
        shell = Shell(tmp_path_factory.mktemp("dev"), {}, endings)
        process, url = shell.server("dev", "--no-demo", "--data-dir", shell.folder / "data")
        yield Dev(url, process.says(r"SQL: psql '(.*)'")[1])


@pytest.fixture
def shell(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Shell]:
    with contextlib.ExitStack() as endings:
        yield Shell(tmp_path_factory.mktemp("test"), {}, endings)


@pytest.fixture
def fleet(dev: Dev, shell: Shell) -> Shell:
    fleet = dev.new_fleet(shell)
    fleet.apply(CATALOG)
    return fleet


@pytest.fixture(params=["python", "typescript"])
def language(request: pytest.FixtureRequest) -> str:
    return str(request.param)
