"""A person steers weir from inside a real agent, which then compacts by itself and searches for what weir had cut."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import recall
from agent_cases import PAGES, write_pages
from coding_agents import AGENTS, program
from command_cases import COMMANDS, NO_WAY_OUT, write_settings
from harness import run, serving
from request import Request
from upstream import Upstream
from wire import Turn

STEERED = ("claude", "codex")
KEPT = "The ferry never runs on a Monday."
SUMMARY = (
    "<summary>\nThe diary was read from its first page to its last, and the cellar is still to be opened.\n</summary>"
)


def steered(name: str) -> None:
    case, arguments, variables = COMMANDS[name]
    agent, password, weir = AGENTS[case], recall.new_password(), os.environ["WEIR"]
    pages = {f"page_{page}": f"cat page-{page}.txt" for page in range(PAGES)}
    verbs = {verb: f"{weir} {verb}" for verb in ("status", "pause", "resume")}
    commands = iter((pages | verbs | {"full": "echo full"}).items())
    after: dict[str, Request] = {}

    def script(request: Request) -> Turn:
        newest = json.dumps((request.body.get("input") or request.body["messages"])[-2:])
        if re.search(r"detailed summary|compaction_trigger", newest):
            after["summary"] = request
            return Turn(SUMMARY, is_sealed_summary=name == "codex")
        if not request.tools:
            return Turn("A title")
        if recall.SEARCH_ID in request.results:
            return Turn(recall.answer(recall.password_in(request.results[recall.SEARCH_ID])))
        if "summary" in after:
            after["search"] = request
            return recall.SEARCH
        after[next(reversed(request.results), "")] = request
        call, command = next(commands)
        turn = Turn("Going on.", agent.shell(call, command))
        return replace(turn, input_tokens=990_000) if call == "full" else turn

    upstream = Upstream(script)
    prompt = f"{recall.prose(40)}\n<weir-keep>{KEPT}</weir-keep>\nRead the diary."
    with TemporaryDirectory() as home, TemporaryDirectory() as folder, serving(upstream) as url:
        write_pages(agent, folder, password)
        write_settings(home, url)
        variables = variables | {"HOME": home, "ANTHROPIC_BASE_URL": url.removesuffix("/v1")}
        arguments = [word.replace("python3 child.py", f"{weir}:*") for word in arguments]
        command = [weir, "run", "--overview", "extract", program(name), *arguments, prompt]
        output = run(command, Path(folder), variables | NO_WAY_OUT)
    assert not upstream.refusals, upstream.refusals
    status = after["status"].results["status"]
    assert re.search(r"weir · \d+k → \d+k tokens · [1-9]\d* compactions? · \$", status), status
    assert "<weir-overview>" in after["status"].raw and KEPT in after["status"].raw
    assert "<weir-overview>" not in after["pause"].raw and password in after["pause"].raw, "it was cut in the pause"
    assert "<weir-overview>" in after["resume"].raw and password not in after["resume"].raw
    assert password not in after["search"].raw and output.strip().endswith(recall.answer(password)), output
