"""What the scripted cases share: a password that only a search can bring back, and the checks on that search."""

import re
import secrets
import string
from collections.abc import Callable

from harness import Tap, serving, weir

from upstream import Request, Upstream
from wire import Call, Turn

SEARCH_ID = "call_hidden"
SEARCH = Turn("Let me look. ", Call(SEARCH_ID, "weir_search", {"query": "cellar password"}))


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


def check(client: Callable[[str], str], script: Callable[[Request], Turn], password: str, budget: int) -> list[Request]:
    """Runs `client`, a function from a base URL to its final text, and returns the requests that the upstream saw."""
    upstream = Upstream(script)
    with serving(upstream) as upstream_url, weir(upstream_url, budget) as weir_url:
        tap = Tap(weir_url)
        with serving(tap) as url:
            text = client(url)
        assert text.strip().endswith(answer(password)), f"expected {answer(password)!r}, got {text!r}"

        requests = [request for request in upstream.requests if request.offers("weir_search")]
        rounds = [index for index, request in enumerate(requests) if SEARCH_ID in request.results]
        assert rounds, "the upstream saw no hidden round"
        assert password not in requests[rounds[0] - 1].raw, "the model had the password before it searched"
        assert password in requests[rounds[0]].results[SEARCH_ID], "the search did not return the password"

        received = b"".join(tap.answers).decode()
        assert "x-weir-action" in received, "the tap saw no reply from weir"
        for marker in ("weir_search", "weir_read", "<weir-overview>", SEARCH_ID):
            at = received.find(marker)
            assert at < 0, f"the client received {marker}: {received[max(at - 200, 0) : at + 200]}"
    return requests
