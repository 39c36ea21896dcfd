"""Keeps one stream to the server open until the worker has drained."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator

import grpc

from actonce.v1 import worker_service_pb2 as api
from actonce.v1.worker_service_pb2_grpc import WorkerServiceStub
from server import METADATA, OPTIONS, URL, tls

from . import clock
from .action import Action
from .attempts import Attempts
from .journal import Journal
from .outbox import Outbox

CAPACITY = 32
DRAIN_SECONDS = 25
FATAL = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.INVALID_ARGUMENT)


class Link:
    def __init__(self, worker_id: str, devices: list[str], attempts: Attempts) -> None:
        self._worker_id, self._devices, self._attempts = worker_id, devices, attempts
        self._heartbeat = 2.0
        self.is_draining = False

    def drain(self) -> None:
        self.is_draining = True
        if self._attempts.outbox:
            self._attempts.outbox.has_news.set()

    async def attach(self) -> None:
        """One stream, on a new connection."""
        if credentials := tls():
            channel = grpc.aio.secure_channel(URL.netloc, credentials, OPTIONS)
        else:
            channel = grpc.aio.insecure_channel(URL.netloc, OPTIONS)
        outbox, welcomed = Outbox(), asyncio.Event()
        async with channel, asyncio.timeout(3 * self._heartbeat) as silence:
            call = WorkerServiceStub(channel).Attach(self._requests(outbox, welcomed), metadata=METADATA)
            try:
                is_drained = False
                async for response in call:
                    if response.welcome.journal_rewound:
                        return self._attempts.journal.take_new_id()
                    self._take(response, outbox)
                    welcomed.set()
                    silence.reschedule(asyncio.get_running_loop().time() + 3 * self._heartbeat)
                    is_drained |= response.drained
                    if response.draining or (is_drained and outbox.is_saved() and not self._attempts.running):
                        return
            finally:
                self._attempts.outbox, self._attempts.clock.is_from_this_stream = None, False
                call.cancel()

    async def _requests(self, outbox: Outbox, welcomed: asyncio.Event) -> AsyncIterator[api.AttachRequest]:
        journal = self._attempts.journal
        hello = api.Hello(
            worker_id=self._worker_id,
            journal_id=journal.id,
            journal_position=journal.position,
            capacity=CAPACITY,
        )
        yield api.AttachRequest(hello=hello, worker_clock=clock.reading(), journal_position=journal.position)
        await welcomed.wait()
        while True:
            yield api.AttachRequest(
                events=outbox.take(),
                worker_clock=clock.reading(),
                draining=self.is_draining,
                journal_position=journal.position,
            )
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._heartbeat / 2):
                    await outbox.has_news.wait()

    def _take(self, response: api.AttachResponse, outbox: Outbox) -> None:
        attempts = self._attempts
        if response.HasField("clock"):
            attempts.clock.take(response.clock)
        if response.HasField("welcome"):
            logging.info("Attached.")
            self._heartbeat = response.welcome.heartbeat_interval.ToNanoseconds() / 1e9 or self._heartbeat
            attempts.outbox = outbox
            for device in self._devices:
                outbox.add(api.WorkerEvent(device=api.DeviceUpdate(device_id=device)))
            attempts.replay()
        if saved := outbox.saved(response.saved_events):
            attempts.journal.mark_saved(saved, attempts.clock.now())
        for instruction in response.instructions:
            match instruction.WhichOneof("instruction"):
                case "deliver":
                    attempts.deliver(instruction.deliver)
                case "query":
                    attempts.query(instruction.query)
                case "cancel":
                    attempts.query(instruction.cancel, cancel=True)
                case "probe" if instruction.probe.device_id in self._devices:
                    outbox.add(
                        api.WorkerEvent(device=api.DeviceUpdate(device_id=instruction.probe.device_id))
                    )


async def serve(worker_id: str, devices: list[str], journal: Journal, action: Action) -> str | None:
    """Runs until SIGTERM or SIGINT. Returns the server's message if it refuses this worker."""
    loop, refusal = asyncio.get_running_loop(), None
    with contextlib.suppress(TimeoutError):
        # Leaving the group waits for the actions that are running.
        async with asyncio.timeout(None) as limit, asyncio.TaskGroup() as tasks:
            attempts = Attempts(journal, action, tasks)
            link = Link(worker_id, devices, attempts)

            def drain() -> None:
                if not link.is_draining:
                    link.drain()
                    limit.reschedule(loop.time() + DRAIN_SECONDS)

            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, drain)
            while not link.is_draining or (attempts.running and not refusal):
                pause = 0.25
                try:
                    await link.attach()
                except TimeoutError:
                    logging.warning("The server has gone silent.")
                except grpc.aio.AioRpcError as error:
                    logging.warning("%s: %r", error.code().name, error.details())
                    if error.code() in FATAL:
                        refusal = f"The server refused this worker: {error.details()}"
                        drain()
                    # Another process may have this worker's ID.
                    pause = 2 if error.code() == grpc.StatusCode.ABORTED else pause
                await asyncio.sleep(pause)
    return refusal
