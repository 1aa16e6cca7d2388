"""The real opencode calls a deferred tool of a real MCP server."""

from pathlib import Path
from tempfile import TemporaryDirectory

from coding_agents import opencode_variables, program
from harness import run, serving, weir
from request import Request
from tap import Tap
from upstream import Upstream
from wire import Call, Turn

TOOL = "filesystem_read_text_file"


def deferred_tool_is_called() -> None:
    with TemporaryDirectory() as home, TemporaryDirectory() as folder:
        note = Path(folder, "note.txt")
        note.write_text("The key is under the third pot.")

        def script(request: Request) -> Turn:
            if not request.tools:
                return Turn("A title")
            if "call_read" in request.results:
                return Turn(request.results["call_read"])
            if "call_find" in request.results:
                return Turn("", Call("call_read", "weir_call", {"name": TOOL, "arguments": {"path": str(note)}}))
            return Turn("", Call("call_find", "weir_tools", {"query": "read a text file"}))

        commands = {"filesystem": [folder], "memory": [], "everything": []}
        names = {"filesystem": "filesystem", "archive": "filesystem", "memory": "memory", "everything": "everything"}
        servers = {
            name: {"type": "local", "command": [str(program(f"mcp-server-{server}")), *commands[server]]}
            for name, server in names.items()
        }
        upstream = Upstream(script)
        with serving(upstream) as upstream_url, weir(upstream_url, ["--defer-tools"]) as weir_url:
            tap = Tap(weir_url)
            with serving(tap) as url:
                variables = opencode_variables({"enabled_providers": ["openai"], "mcp": servers})
                variables |= {"HOME": home, "OPENAI_BASE_URL": url}
                answer = run([program("opencode"), "run", "Where is the key?"], Path(folder), variables)

    assert not upstream.refusals, upstream.refusals[0]
    assert tap.requests()[-1].offers(TOOL), "opencode did not start the servers"
    assert "third pot" in answer, f"the answer was {answer!r}"
    asked, looked_up, last = (request for request in upstream.requests if request.tools)
    assert not last.offers(TOOL) and last.offers("bash")
    assert f'"name":"{TOOL}"' in looked_up.results["call_find"], "the search did not give the tool"
    assert last.tools == asked.tools and last.items[: len(looked_up.items)] == looked_up.items
    assert b"weir_" not in b"".join(tap.answers), "the client saw one of weir's tools"
