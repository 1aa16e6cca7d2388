"""An upstream that answers from a script, refuses what a provider would, and keeps every request."""

import json
from collections.abc import Callable
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from provider_rules import faults
from request import Request
from wire import APIS, Json, Turn


class Upstream(ThreadingHTTPServer):
    def __init__(self, script: Callable[[Request], Turn]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.requests: list[Request] = []
        self.refusals: list[str] = []
        self.stored: dict[str, Json] = {}
        """The items of earlier replies on Responses, by id."""

    def resolved(self, request: Request) -> Request:
        """With each reference to a stored item replaced by that item."""
        if not request.blocks("item_reference"):
            return request
        items = [
            self.stored.get(item["id"], item) if item.get("type") == "item_reference" else item
            for item in request.body["input"]
        ]
        return Request(json.dumps(request.body | {"input": items}))


class Handler(BaseHTTPRequestHandler):
    server: Upstream

    def do_POST(self) -> None:
        path = urlsplit(self.path).path
        raw = self.rfile.read(int(self.headers["content-length"])).decode()
        if path not in APIS:
            self.send_error(404)
            return
        request = self.server.resolved(Request(raw))
        self.server.requests.append(request)
        unknown = [f"no item has the id {item['id']}" for item in request.blocks("item_reference")]
        if found := [*unknown, *faults(path, request)]:
            self.refuse(f"request {len(self.server.requests)}: {'; '.join(found)}")
            return

        write, stream = APIS[path]
        turn = self.server.script(request)
        reply = write(replace(turn, model=request.body["model"], input_tokens=turn.input_tokens or request.tokens))
        if request.body.get("store", True):
            self.server.stored |= {item["id"]: item for item in reply.get("output", [])}
        if request.body.get("stream"):
            self.answer(200, "text/event-stream", "".join(stream(reply)))
        else:
            self.answer(200, "application/json", json.dumps(reply))

    def refuse(self, reason: str) -> None:
        self.server.refusals.append(reason)
        error = {"type": "error", "error": {"type": "invalid_request_error", "message": reason}}
        self.answer(400, "application/json", json.dumps(error))

    def answer(self, status: int, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        self.send_error(404)

    def log_message(self, format: str, *args: object) -> None:
        pass
