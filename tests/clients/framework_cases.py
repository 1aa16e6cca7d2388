"""A framework's agent reads a diary past a preview, a compaction and a hidden round, and ends on a typed answer."""

import json
import os
import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import recall
from forwarding import count_compactions
from harness import KEY, run
from request import Request
from wire import Call, Json, Turn

FRAMEWORKS = {
    "langchain": "OPENAI_BASE_URL",
    "llamaindex": "OPENAI_API_BASE",
    "pydantic-ai-responses": "OPENAI_BASE_URL",
    "pydantic-ai-chat": "OPENAI_BASE_URL",
    "smolagents-code": "OPENAI_BASE_URL",
    "smolagents-tools": "OPENAI_BASE_URL",
}
"""Each app in frameworks.py, with the variable that docs/frameworks.md gives as its set-up."""
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
ROOM = 8000
PAGES = 16
"""LlamaIndex and smolagents stop after 20 steps."""
LONG_PAGE = 2


def page(number: int, password: str) -> str:
    """The long page takes most of the room, and each other one a tenth."""
    lines = 400 if number == LONG_PAGE else 50
    return f"This is page {number}.\n{recall.prose(lines, password if number == 1 else None)}"


def newest_page(request: Request) -> int:
    return max(map(int, re.findall(r"This is page (\d+)\.", request.raw)), default=0)


def model(request: Request) -> Turn:
    """Searches before the last page, so the answer needs the hidden round to outlive the client's next step."""
    if "<current_conversation>" in request.raw:
        return answer_from_transcript(request)
    number = newest_page(request)
    found = request.results.get(recall.SEARCH_ID)
    if number == PAGES:
        return answer(request, recall.password_in(found or ""))
    if number == PAGES - 1 and found is None:
        return recall.SEARCH
    return call(request, "read_page", {"number": number + 1})


def call(request: Request, tool: str, arguments: Json) -> Turn:
    """smolagents' CodeAgent declares no tools, and runs the code in a reply."""
    if request.offers(tool):
        return Turn("", Call(f"call_{newest_page(request)}", tool, arguments))
    return Turn(f"Thought: I will go on.\n<code>\nprint({tool}(**{arguments!r}))\n</code>")


def answer(request: Request, password: str) -> Turn:
    """In the form that the request asks for."""
    entry = {"password": password}
    if request.offers("final_result"):
        return call(request, "final_result", entry)
    if "final_answer" in request.raw:
        return call(request, "final_answer", {"answer": entry})
    if '"json_schema"' in request.raw:
        return Turn(json.dumps(entry))
    return Turn(recall.answer(password))


def answer_from_transcript(request: Request) -> Turn:
    """LlamaIndex asks for its schema in a last call, with the whole run as one message."""
    found = re.search(r"It is ([a-z]+)\.", request.raw)
    return answer(request, found[1] if found else "unknown")


def run_app(name: str, password: str, url: str) -> str:
    with TemporaryDirectory() as folder:
        for number in range(1, PAGES + 1):
            Path(folder, f"{number}.txt").write_text(page(number, password))
        command = [os.environ["FRAMEWORKS_PYTHON"], Path(__file__).with_name("frameworks.py"), name]
        run(command, Path(folder), {FRAMEWORKS[name]: url, "OPENAI_API_KEY": KEY, "HOME": folder, **NO_TELEMETRY})
        return recall.answer(json.loads(Path(folder, "answer.json").read_text())["password"])


def reads_the_diary(name: str) -> None:
    password = recall.new_password()
    traffic = recall.check(partial(run_app, name, password), model, password, ["--history", str(ROOM)])

    steps = [request for request in traffic.sent if "<current_conversation>" not in request.raw]
    assert len(steps) == PAGES + 1, f"the client took {len(steps)} steps for {PAGES} pages"
    assert password in steps[-1].raw, "the client dropped the first page by itself"
    conversations = set(re.findall(r"x-weir-conversation: (\S+)", traffic.received)[: len(steps)])
    assert len(conversations) == 1, f"the run became {len(conversations)} conversations"

    previewed = next(request for request in traffic.forwarded if newest_page(request) >= LONG_PAGE)
    assert previewed.overview is None, "the long page brought a compaction"
    assert previewed.tokens < steps[LONG_PAGE].tokens - ROOM // 2, "the long page was not previewed"

    *_, searched, last = traffic.forwarded
    assert searched.overview, "the model searched before any compaction"
    recall.check_replay(searched, last, is_retold=name.startswith("smolagents"))
    compactions = count_compactions(traffic.forwarded)
    assert 1 <= compactions <= 3, f"there were {compactions} compactions in {len(steps)} steps"
