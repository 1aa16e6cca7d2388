"""A coding agent prints a long diary page by page, then recalls a password from its first page."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from coding_agents import Agent

import recall
from upstream import Request
from wire import Call, Turn

PAGES = 20
PAGE_ID = "call_page_"
ECHO_ID = "call_echo"


def script(agent: Agent, request: Request) -> Turn:
    def shell(call_id: str, command: str) -> Turn:
        return Turn("Running a command.", Call(call_id, agent.shell_tool, agent.shell_arguments(command)))

    if not request.body.get("tools"):
        return Turn("A title")
    if not request.results:
        return shell(f"{PAGE_ID}0", "cat page-0.txt")
    call_id, result = request.results.popitem()
    if call_id == ECHO_ID:
        return Turn(recall.answer(recall.password_in(result)))
    if call_id == recall.SEARCH_ID:
        # One more step of the client's own, so that weir has to replay the hidden round.
        return shell(ECHO_ID, f"echo cellar password is {recall.password_in(result)}")
    if "the river rose" not in result:
        return Turn(f"The command failed: {result}")
    page = int(call_id.removeprefix(PAGE_ID)) + 1
    return shell(f"{PAGE_ID}{page}", f"cat page-{page}.txt") if page < PAGES else recall.SEARCH


def long_run(agent: Agent) -> None:
    password = recall.new_password()
    with TemporaryDirectory() as home, TemporaryDirectory() as folder:
        for page in range(PAGES):
            Path(folder, f"page-{page}.txt").write_text(recall.prose(50, password if page == 0 else None))
        requests = recall.check(
            lambda url: agent.run(url, Path(home), Path(folder)), partial(script, agent), password, agent.budget
        )

    overviews = {request.overview for request in requests if request.overview}
    assert 2 <= len(overviews) <= PAGES // 3, f"expected a few compactions, saw {len(overviews)}"
    assert len(requests) == PAGES + 3, f"expected {PAGES + 3} requests, saw {len(requests)}"
    searched, last = requests[-2:]
    replayed = last.results.get(recall.SEARCH_ID)
    assert replayed == searched.results[recall.SEARCH_ID], f"the hidden round was replayed as {replayed!r}"
    said = last.raw.count(recall.SEARCH.text.strip())
    assert said == 1, f"the hidden round's text is in the next request {said} times"
