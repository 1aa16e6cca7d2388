"""A client library asks about something that a compaction has cut, or that another chat said."""

import recall
from harness import serving, weir
from request import Request
from sdks import Sdk, Session, vercel
from upstream import Upstream
from wire import MODEL, Json, Turn

OPTIONS = ("--budget", "3000")


def script(request: Request) -> Turn:
    result = request.results.get(recall.SEARCH_ID)
    return recall.SEARCH if result is None else Turn(recall.answer(recall.password_in(result)))


def long_chat(password: str) -> list[Json]:
    history = []
    for week in range(12):
        history.append({"role": "user", "content": f"What happened in week {week}?"})
        history.append({"role": "assistant", "content": recall.prose(30, password if week == 1 else None)})
    history.append({"role": "user", "content": "How do I get into the cellar?"})
    return history


def hidden_round(sdk: Sdk, streamed: bool) -> None:
    password = recall.new_password()
    history = long_chat(password)
    traffic = recall.check(lambda url: sdk(Session(url, MODEL, history, streamed)), script, password, OPTIONS)
    modes = [bool(request.body.get("stream")) for request in traffic.forwarded]
    assert modes == [streamed, streamed], f"expected two requests with stream={streamed}, saw {modes}"


def echoed_by_reference(streamed: bool) -> None:
    password = recall.new_password()
    history = long_chat(password)
    traffic = recall.check(lambda url: vercel(Session(url, MODEL, history, streamed)), script, password, OPTIONS)
    assert traffic.sent[-1].blocks("item_reference"), "the client did not echo the reply by reference"
    assert len(traffic.forwarded) == 3, f"expected one search in two turns, saw {len(traffic.forwarded)} requests"
    searched, last = traffic.forwarded[-2:]
    recall.check_replay(searched, last)
    assert recall.answer(password) in last.raw, "the second turn lacks the first one's answer"


def second_chat(sdk: Sdk, streamed: bool) -> None:
    password = recall.new_password()
    upstream = Upstream(lambda _: Turn(f"The word for the cellar door will be {password}."))
    with serving(upstream) as upstream_url, weir(upstream_url, ("--memory", "--user", "keeper")) as url:
        for text in ("Choose a word for the cellar door, which I painted green.", "Which word opens the cellar door?"):
            sdk(Session(url, MODEL, [{"role": "user", "content": text}], streamed))
    first, second = upstream.requests
    assert password not in first.raw and password in second.raw, "the second chat lacks the first one's reply"
    assert "painted green" in second.raw, "the second chat lacks the user's words"
