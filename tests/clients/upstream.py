"""An upstream that answers from a script and keeps every request."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from wire import APIS, Json, Turn


@dataclass(frozen=True)
class Request:
    raw: str
    body: Json

    @property
    def results(self) -> dict[str, str]:
        """Each tool result by the id of its call, oldest first."""
        results = {}
        for item in self.body.get("messages") or self.body["input"]:
            if item.get("role") == "tool":
                results[item["tool_call_id"]] = text(item["content"])
            elif item.get("type") == "function_call_output":
                results[item["call_id"]] = text(item["output"])
            elif isinstance(item.get("content"), list):
                blocks = [block for block in item["content"] if block["type"] == "tool_result"]
                results |= {block["tool_use_id"]: text(block["content"]) for block in blocks}
        return results

    @property
    def overview(self) -> str | None:
        found = re.search("<weir-overview>.*?</weir-overview>", self.raw)
        return found[0] if found else None

    def offers(self, tool: str) -> bool:
        return any(offered.get("function", offered).get("name") == tool for offered in self.body.get("tools", []))


def text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


class Upstream(ThreadingHTTPServer):
    def __init__(self, script: Callable[[Request], Turn]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.requests: list[Request] = []


class Handler(BaseHTTPRequestHandler):
    server: Upstream

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"])).decode()
        request = Request(raw, json.loads(raw))
        self.server.requests.append(request)
        whole, stream = APIS[self.path]
        turn = self.server.script(request)
        streamed = request.body.get("stream")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        for piece in stream(turn) if streamed else [json.dumps(whole(turn))]:
            self.wfile.write(piece.encode())

    def do_GET(self) -> None:
        self.send_error(404)

    def log_message(self, format: str, *args: object) -> None:
        pass
