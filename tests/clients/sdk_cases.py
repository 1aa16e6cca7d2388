"""A client library asks about something that a compaction has cut, and the model searches for it."""

from sdks import Sdk, Session

import recall
from upstream import Request
from wire import MODEL, Turn

BUDGET = 3000


def script(request: Request) -> Turn:
    result = request.results.get(recall.SEARCH_ID)
    return recall.SEARCH if result is None else Turn(recall.answer(recall.password_in(result)))


def hidden_round(sdk: Sdk, streamed: bool) -> None:
    password = recall.new_password()
    history = []
    for week in range(12):
        history.append({"role": "user", "content": f"What happened in week {week}?"})
        history.append({"role": "assistant", "content": recall.prose(30, password if week == 1 else None)})
    history.append({"role": "user", "content": "How do I get into the cellar?"})

    requests = recall.check(lambda url: sdk(Session(url, MODEL, history, streamed)), script, password, BUDGET)
    modes = [bool(request.body.get("stream")) for request in requests]
    assert modes == [streamed, streamed], f"expected two requests with stream={streamed}, saw {modes}"
