"""The example callers act once, and say what is known."""

import pytest

from conftest import Dev
from proxy import Loss, Proxy
from rig import Process, Shell, example


def call(shell: Shell, language: str, *options: str, door: str = "door-1") -> Process:
    return shell.start(*example(language, "caller"), "order-1", door, *options)


@pytest.mark.parametrize("losses", [["answer"], ["request"], ["request", "answer", "answer"]], ids="-".join)
def test_a_loss_leads_to_a_lookup_and_one_action(fleet: Shell, language: str, losses: list[Loss]) -> None:
    fleet.door()
    proxy = Proxy(fleet, *losses)
    assert call(proxy.shell, language).exits(0).stdout == "acted\n"
    assert proxy.calls[:2] == ["SubmitCommand", "GetCommand"]
    assert fleet.unlocks() == ["unlock/order-1"]
    assert len(fleet.actonce("list", "--json").exits(0).lines()) == 1


def test_a_lost_request_whose_time_has_passed_closes_the_id(fleet: Shell, language: str) -> None:
    fleet.door()
    proxy = Proxy(fleet, "request")
    assert call(proxy.shell, language, "--within=-1").exits(1).stdout == "did not act\n"
    assert "CancelCommand" in proxy.calls
    fleet.actonce("send", "door-1", "door.unlock", "--id", "unlock/order-1").exits(1)
    assert fleet.unlocks() == []


def test_another_commands_success_is_not_taken_for_its_own(fleet: Shell, language: str) -> None:
    fleet.door()
    fleet.actonce("send", "door-1", "door.unlock", '{"other": true}', "--id", "unlock/order-1").exits(0)
    assert call(Proxy(fleet, "answer").shell, language).exits(1).stdout.startswith("refused: ")


def test_a_refusal_is_final_only_when_no_answer_was_lost(fleet: Shell, language: str) -> None:
    assert "door-2" in call(fleet, language, door="door-2").exits(1).stdout
    assert call(Proxy(fleet, "request").shell, language, door="door-2").exits(3).stdout == "may have acted\n"


def test_without_proof_it_says_that_the_door_may_have_acted(fleet: Shell, language: str) -> None:
    losses: list[Loss] = ["request"] * 1000
    assert call(Proxy(fleet, *losses).shell, language, "--patience=0.5").exits(3).stdout == "may have acted\n"
    fleet.door(["false"])
    assert call(fleet, language).exits(3).stdout == "may have acted\n"


def test_the_token_and_certificates_come_from_the_environment(dev: Dev, fleet: Shell, language: str) -> None:
    for name, options in [
        ("ca", ""),
        (
            "leaf",
            "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false",
        ),
    ]:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        fleet.start(*f"openssl req -x509 {key} -subj /CN={name} -out {name}.pem {options}".split()).exits(0)
    tls = ["--tls-cert", "leaf.pem", "--tls-key", "leaf.key", "--tls-client-ca", "ca.pem"]
    _, url = fleet.server("serve", "--database-url", dev.database, *tls)
    secure = fleet.using(
        ACTONCE_SERVER=url.replace("127.0.0.1", "localhost"),
        ACTONCE_SERVER_CA="ca.pem",
        ACTONCE_IDENTITY_CERT="leaf.pem",
        ACTONCE_IDENTITY_KEY="leaf.key",
    )
    fleet.door()
    assert call(secure.using(ACTONCE_TOKEN=""), language).exits(1).stdout.startswith("refused: ")
    assert call(secure, language).exits(0).stdout == "acted\n"
