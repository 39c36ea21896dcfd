"""The example consumers miss no outcome."""

import signal
from concurrent.futures import ThreadPoolExecutor

from actonce.v1 import command_service_pb2 as api
from actonce.v1.command_service_pb2_grpc import CommandServiceStub
from conftest import Dev
from proxy import Proxy
from rig import PATIENCE, Process, Shell, eventually, example


def make_outcomes(fleet: Shell, prefix: str, count: int) -> set[str]:
    """Cancelling an unused ID is the quickest way to an outcome."""
    commands, ids = CommandServiceStub(fleet.channel()), {f"{prefix}-{n}" for n in range(count)}
    for command_id in ids:
        commands.CancelCommand(api.CancelCommandRequest(command_id=command_id), PATIENCE, fleet.metadata)
    return ids


def consume(shell: Shell, language: str) -> Process:
    return shell.start(*example(language, "consumer"), "outcomes.cursor")


def handled(*consumers: Process) -> list[str]:
    return [line["command_id"] for consumer in consumers for line in consumer.lines()]


def wait_for(ids: set[str], *consumers: Process) -> None:
    assert consumers[-1].is_running, consumers[-1].output
    eventually("every outcome", lambda: ids <= set(handled(*consumers)))


def test_it_misses_nothing_across_kills(fleet: Shell, language: str) -> None:
    first, lives = make_outcomes(fleet, "first", 5), list[Process]()
    made = set(first)
    for life in range(3):
        lives.append(consume(fleet, language))
        wait_for(made, *lives)
        with ThreadPoolExecutor() as pool:
            meanwhile = pool.submit(make_outcomes, fleet, f"during-{life}", 30)
            lives[-1].says(f"during-{life}")
            lives[-1].stop(signal.SIGKILL)
        made |= meanwhile.result() | make_outcomes(fleet, f"after-{life}", 5)
    lives.append(consume(fleet, language))
    wait_for(made, *lives)
    assert first.isdisjoint(handled(*lives[1:])), "It started again from the beginning."


def test_an_event_that_it_fails_to_handle_comes_again(fleet: Shell, language: str) -> None:
    made = make_outcomes(fleet, "first", 1)
    with_unwritable_output = ["sh", "-c", 'exec "$@" 1<catalog.toml', "sh", *example(language, "consumer")]
    fleet.start(*with_unwritable_output, "outcomes.cursor").says("(?i)bad file descriptor")
    wait_for(made, consume(fleet, language))


def test_a_broken_stream_resumes_with_no_gap_or_repeat(fleet: Shell, language: str) -> None:
    proxy, made = Proxy(fleet, "answer"), make_outcomes(fleet, "before", 5)
    consumer = consume(proxy.shell, language)
    wait_for(made, consumer)
    proxy.cut()
    made |= make_outcomes(fleet, "after", 5)
    wait_for(made, consumer)
    assert sorted(handled(consumer)) == sorted(made)
    assert proxy.calls == ["StreamOutcomes"] * 3


def test_a_refused_cursor_leads_to_a_listing(dev: Dev, fleet: Shell, language: str) -> None:
    other = dev.new_fleet(fleet)
    make_outcomes(other, "foreign", 1)
    listing = CommandServiceStub(other.channel()).ListCommands(
        api.ListCommandsRequest(), PATIENCE, other.metadata
    )
    (fleet.folder / "outcomes.cursor").write_text(listing.cursor)
    proxy, made = Proxy(fleet), make_outcomes(fleet, "before", 120)
    consumer = consume(proxy.shell, language)
    wait_for(made, consumer)
    wait_for(make_outcomes(fleet, "after", 1), consumer)
    assert proxy.calls.count("ListCommands") > 1, "The listing fitted in one page."
    assert len(handled(consumer)) == len(made) + 1


def test_a_damaged_cursor_stops_it_and_is_left_alone(fleet: Shell, language: str) -> None:
    (fleet.folder / "outcomes.cursor").write_text("damaged")
    consume(fleet, language).exits(1).says("cursor")
    assert (fleet.folder / "outcomes.cursor").read_text() == "damaged"
