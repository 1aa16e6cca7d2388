"""What the scripted cases share: a password that only a search can bring back, and the checks on that search."""

import re
import secrets
import string
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from harness import serving, weir
from request import Request
from tap import Tap
from upstream import Upstream
from wire import Call, Turn

Gateway = Callable[[str], AbstractContextManager[str]]
"""What stands between weir and the model: from the model's base URL to its own."""
SEARCH_ID = "call_hidden"
SEARCH = Turn("Let me look. ", Call(SEARCH_ID, "weir_search", {"query": "cellar password"}))


@dataclass(frozen=True)
class Traffic:
    sent: list[Request]
    """From the client to weir."""
    forwarded: list[Request]
    """As they reached the model."""
    received: str
    """All that weir answered."""


def new_password() -> str:
    """Plain letters, so that the overview does not keep it as a name."""
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(12))


def prose(lines: int, password: str | None = None) -> str:
    """About 15 tokens a line, with the password, if any, in the middle."""
    text = [f"On day {day} the river rose a little and the gates were opened again." for day in range(lines)]
    if password:
        text.insert(lines // 2, f"The cellar password is {password} until spring.")
    return "\n".join(text)


def password_in(result: str) -> str:
    found = re.search(r"cellar password is ([a-z]+)", result)
    return found[1] if found else "unknown"


def answer(password: str) -> str:
    return f"It is {password}."


def check(
    client: Callable[[str], str],
    script: Callable[[Request], Turn],
    password: str,
    options: Sequence[str],
    gateway: Gateway = nullcontext,
) -> Traffic:
    """Runs `client`, a function from a base URL to its final text, through a weir that is started with `options`."""
    upstream = Upstream(script)
    with (
        serving(upstream) as upstream_url,
        gateway(upstream_url) as gateway_url,
        weir(gateway_url, options) as weir_url,
    ):
        tap = Tap(weir_url)
        with serving(tap) as url:
            try:
                text = client(url)
            finally:
                assert not upstream.refusals, f"the upstream refused {upstream.refusals[0]}"
        assert text.strip().endswith(answer(password)), f"expected {answer(password)!r}, got {text!r}"

        # An agent also asks for a title, with no tools.
        requests = [request for request in upstream.requests if request.tools]
        rounds = [index for index, request in enumerate(requests) if SEARCH_ID in request.results]
        assert rounds, "the upstream saw no hidden round"
        assert requests[rounds[0] - 1].offers("weir_search"), "the model was not offered the search"
        assert password not in requests[rounds[0] - 1].raw, "the model had the password before it searched"
        assert password in requests[rounds[0]].results[SEARCH_ID], "the search did not return the password"

        received = b"".join(tap.answers).decode(errors="replace")
        assert "x-weir-action" in received, "the tap saw no reply from weir"
        for marker in ("weir_search", "weir_read", "<weir-overview>", SEARCH_ID):
            at = received.find(marker)
            assert at < 0, f"the client received {marker}: {received[max(at - 200, 0) : at + 200]}"
    return Traffic(tap.requests(), requests, received)


def check_replay(searched: Request, later: Request, is_retold: bool = False) -> None:
    """A reply that the client retells stays beside the round, and repeats the model's remark."""
    replayed = later.results.get(SEARCH_ID)
    assert replayed == searched.results[SEARCH_ID], f"the hidden round was replayed as {replayed!r}"
    said = later.raw.count(SEARCH.text.strip())
    assert said == (2 if is_retold else 1), f"the hidden round's text is in the next request {said} times"
