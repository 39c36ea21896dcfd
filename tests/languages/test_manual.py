"""The manual's commands run, and its catalogs and device files load."""

import json
import re
import socket
import tomllib

from conftest import Dev
from rig import ROOT, Process, Shell, binary

DEVICE_FILE_KEYS = {"preset", "commands"}


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def toml_blocks() -> list[tuple[str, str]]:
    pages = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
    return [(page, block) for page in pages for block in blocks(page, "toml")]


def is_device_file(block: str) -> bool:
    return not DEVICE_FILE_KEYS.isdisjoint(tomllib.loads(block))


def run(shell: Shell, script: str) -> Process:
    return shell.start("bash", "-euo", "pipefail", "-c", script).exits(0)


def test_the_readme_opens_a_door_once(shell: Shell) -> None:
    [first_terminal] = [block for block in blocks("README.md", "sh") if "cargo run" in block]
    [second_terminal] = [block for block in blocks("README.md", "sh") if "actonce send" in block]
    (shell.folder / "examples").symlink_to(ROOT / "examples")
    (shell.folder / "target/release").mkdir(parents=True)
    (shell.folder / "target/release/actonce").symlink_to(binary())

    [arguments] = re.findall(r"^cargo run --release -- ([^#\n]*)", first_terminal, re.MULTILINE)
    _, url = shell.using(XDG_DATA_HOME=str(shell.folder)).server(*arguments.split())
    session = run(shell.using(ACTONCE_SERVER=url), second_terminal)
    for expected in ("unlocked", "duplicate", "dispatched"):
        session.says(expected)
    assert shell.unlocks() == ["order-8841"]


def test_the_grpcurl_page_does_what_it_says(fleet: Shell) -> None:
    fleet.door()
    (fleet.folder / "proto").symlink_to(ROOT / "proto")
    setup, *scripts = blocks("docs/grpcurl.md", "sh")
    setup = setup.replace("127.0.0.1:7411", fleet.address)
    listing, sending, reading, cancelling, following = (run(fleet, setup + script) for script in scripts)

    for expected in ("actonce.v1.CommandService", "string command_id = 1", "SERVING"):
        listing.says(expected)
    assert json.loads(sending.stdout)["command"]["effect"] == "EFFECT_CONFIRMED"
    assert reading.stdout.count('"commandId": "order-1"') == 2
    assert json.loads(cancelling.stdout)["cancellation"] == "CANCELLATION_NEVER_SEEN"
    following.says('(?s)"order-1".*"order-2".*"cursor"')
    assert fleet.unlocks() == ["order-1"]


def test_each_catalog_applies(dev: Dev, shell: Shell) -> None:
    ours = [(page, block) for page, block in toml_blocks() if not block.startswith("[dependencies]")]
    catalogs = [(page, block) for page, block in ours if not is_device_file(block)]
    assert catalogs
    for page in dict(catalogs):
        fleet = dev.new_fleet(shell)
        # The pages take for granted the devices and types that a preset's worker brings.
        fleet.apply("""
            devices = { lamp = {}, tv = {} }
            types."switch.set".side_effect = "desired_state"
            types."tv.launch".side_effect = "desired_state"
            types."tv.wake".side_effect = "desired_state"
            types."tv.key" = { side_effect = "action", completion = "handed_off" }
        """)
        for block in (block for its_page, block in catalogs if its_page == page):
            fleet.apply(block)


def test_each_device_file_is_loaded_by_its_worker(dev: Dev, shell: Shell) -> None:
    files = [(page, block) for page, block in toml_blocks() if is_device_file(block)]
    assert files
    # A broker or device that takes connections and says nothing.
    silent = shell.endings.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = f"127.0.0.1:{silent.getsockname()[1]}"
    for number, (page, block) in enumerate(files):
        fleet = dev.new_fleet(shell).using(GATE_KEY="secret")
        (shell.folder / "devices.toml").write_text(re.sub(r'(?<=://)[^/"]+', address, block))
        kind = ["http"] if page == "docs/http.md" else ["mqtt", "--broker", f"mqtt://{address}"]
        options = ["--id", "w1", "--journal", f"{number}.journal", "--config", "devices.toml"]
        fleet.actonce("worker", *kind, *options).says("Attached")
