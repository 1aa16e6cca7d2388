"""`weir run` around each real agent, and `weir replay` on the log that it then leaves."""

import json
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import agent_cases
import coding_agents
import recall
from coding_agents import AGENTS, PROMPT, program
from forwarding import count_compactions
from harness import KEY, run, serving
from request import Request
from upstream import Upstream
from wire import Turn

COMMANDS = {
    "claude": ("claude-code", ["--print"], coding_agents.CLAUDE_CODE_VARIABLES | {"ANTHROPIC_API_KEY": KEY}),
    "codex": ("codex", ["exec", *coding_agents.CODEX_OPTIONS], {"CODEX_API_KEY": KEY}),
    "opencode": ("opencode-responses", ["run"], coding_agents.opencode_variables({"enabled_providers": ["openai"]})),
    "pi": ("pi-responses", ["--print"], coding_agents.PI_VARIABLES),
}
LOGS = {"claude": ".claude/projects", "codex": ".codex/sessions", "pi": ".pi/agent/sessions"}
# Nothing listens here, so a request that missed weir would fail instead of leaving the machine.
NO_WAY_OUT = {"HTTPS_PROXY": "http://127.0.0.1:1"}


def write_pages(folder: str, password: str) -> None:
    for page in range(agent_cases.PAGES):
        text = recall.prose(agent_cases.PAGE_LINES, password if page == 0 else None)
        Path(folder, f"page-{page}.txt").write_text(text)


def under_weir_run(name: str) -> None:
    case, arguments, variables = COMMANDS[name]
    password, upstream = recall.new_password(), Upstream(partial(agent_cases.script, AGENTS[case]))
    with TemporaryDirectory() as home, TemporaryDirectory() as folder, serving(upstream) as url:
        write_pages(folder, password)
        # weir takes its upstreams from these. An agent that did so too would never be compacted.
        variables = variables | {"HOME": home, "OPENAI_BASE_URL": url, "ANTHROPIC_BASE_URL": url.removesuffix("/v1")}
        price = ["--price", "8"] if name == "codex" else []
        command = [os.environ["WEIR"], "run", "--overview", "extract", *price, program(name), *arguments, PROMPT]
        output = run(["sh", "-c", '"$@" 2>errors', "sh", *command], Path(folder), variables | NO_WAY_OUT)
        errors = Path(folder, "errors").read_text()
    assert not upstream.refusals, upstream.refusals
    assert output.strip().endswith(recall.answer(password)), output
    requests = [request for request in upstream.requests if request.tools]
    assert count_compactions(requests) >= 3, "weir did not compact"
    assert re.search(r"weir: saved about \$\d[^\n]*\n$", errors), errors[-2000:]
    assert name != "claude" or requests[0].offers("ToolSearch"), "Claude Code loaded all of its tools"


def log_is_replayed(name: str) -> None:
    """The agent runs without weir, and is told halfway that its window is full."""
    agent, pages = AGENTS[COMMANDS[name][0]], iter(range(agent_cases.PAGES))

    def script(request: Request) -> Turn:
        newest = json.dumps((request.body.get("input") or request.body["messages"])[-2:])
        if not request.tools or re.search(r"detailed summary|CONTEXT CHECKPOINT", newest):
            return Turn("<summary>The diary was read up to here.</summary>")
        page = next(pages, None)
        if page is None:
            return Turn("Done.")
        turn = Turn("Going on.", agent.shell(f"call_{page}", f"cat page-{page}.txt"))
        # pi compacts only between two prompts.
        return replace(turn, call=None if name == "pi" else turn.call, input_tokens=990_000) if page == 25 else turn

    upstream = Upstream(script)
    with TemporaryDirectory() as home, TemporaryDirectory() as folder, serving(upstream) as url:
        write_pages(folder, "none")
        agent.run(url, Path(home), Path(folder))
        if name == "pi":
            coding_agents.run_pi(url, Path(home), Path(folder), options=("--continue",))
        replay = [os.environ["WEIR"], "replay", Path(home, LOGS[name]), "--price", "5"]
        figures = json.loads(run([*replay, "--history", "32k", "--json"], Path(folder), {}).splitlines()[-1])
        report = run(replay, Path(folder), {})
    sent = sum(request.tokens for request in upstream.requests)
    assert figures["own_compactions"] == 1 and figures["requests"] == agent_cases.PAGES + 1, figures
    assert abs(figures["sent"] - sent) < sent / 8, f"the agent sent {sent} tokens, and the replay has {figures}"
    assert re.search(rf"weir run --history \d+k {name}\n$", report), report
