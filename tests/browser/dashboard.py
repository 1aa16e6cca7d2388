#!/usr/bin/env python3
"""Uses the dashboard in a real Chromium, and leaves screenshots. Usage: dashboard.py WEIR FOLDER"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"


class Model(BaseHTTPRequestHandler):
    """Searches once when asked what failed."""

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"]))
        search = {"name": "weir_search", "arguments": '{"query": "checksum mismatch"}'}
        asks = json.loads(raw)["messages"][-1]["content"] == "What failed at first?"
        message = {"tool_calls": [{"id": "s", "function": search}]} if asks else {"content": "ok"}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def converse(address: str, task: str, steps: int) -> None:
    messages = [{"role": "user", "content": task}]

    def send():
        body = {"model": "scripted", "user": "demo", "messages": messages}
        urllib.request.urlopen(f"{address}/v1/chat/completions", json.dumps(body).encode()).read()

    for step in range(steps):
        lines = [f"10:{step % 60:02}:{n % 60:02} INFO copied batch {n} of orders_{step}" for n in range(900)]
        lines = lines if step % 30 == 2 else lines[:60]
        lines.insert(len(lines) // 2, f"10:{step % 60:02}:30 ERROR checksum mismatch in orders_{step}: {task}")
        function = {"name": "shell", "arguments": json.dumps({"command": f"migrate orders_{step}"})}
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": "\n".join(lines)})
        send()
    messages += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "What failed at first?"}]
    send()


def use(page: Page, address: str, folder: Path) -> None:
    page.goto(f"{address}/_weir/")
    for token in ("wrong", "token"):
        page.get_by_label("Admin token").fill(token)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text("not accepted" if token == "wrong" else "estimate: saved")).to_be_visible()
    page.screenshot(path=folder / "home.png")

    for title, picture in [(HOSTILE, "hostile.png"), ("Migrate the order tables", "conversation.png")]:
        page.get_by_role("link", name=title).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(title)
        expect(page.locator("circle.compaction").first).to_be_visible()
        page.get_by_text("Message 7 shell").click()
        expect(page.locator(".pair pre")).to_contain_text(["[Preview of weir:", "copied batch 899"])
        page.screenshot(path=folder / picture)
        for summary in ("Up to message", "weir_search {"):
            fold = page.locator("details", has=page.locator("summary", has_text=summary)).first
            fold.locator("summary").click()
            expect(fold.locator("pre")).to_contain_text(title)
        expect(page.locator("main img, main script")).to_have_count(0)
        page.go_back()

    page.get_by_role("link", name="Facts").click()
    page.get_by_label("User", exact=True).fill("demo")
    page.get_by_label("Fact", exact=True).fill(HOSTILE)
    page.get_by_role("button", name="Add").click()
    card = page.locator(".card", has=page.get_by_role("heading", name="demo"))
    expect(card.get_by_label("Fact", exact=True)).to_have_value(HOSTILE)
    card.get_by_label("Fact", exact=True).fill("Prefers   dry runs.")
    card.get_by_role("button", name="Save").click()
    expect(card.get_by_label("Fact", exact=True)).to_have_value("Prefers dry runs.")
    page.screenshot(path=folder / "facts.png")
    card.get_by_role("button", name="Delete").click()
    expect(card.get_by_label("Fact", exact=True)).to_have_count(0)


def browse(address: str, folder: Path) -> None:
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: line.type != "error" or "401" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        use(page, address, folder)
    assert not faults, faults


def main() -> None:
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as data:
        flags = f"serve --listen 127.0.0.1:0 --upstream http://127.0.0.1:{upstream.server_port} --overview extract"
        command = [sys.argv[1], *flags.split(), "--budget", "32k", "--data-dir", data]
        variables = os.environ | {"WEIR_ADMIN_TOKEN": "token"}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as weir:
            try:
                address = next(line.split()[-1] for line in weir.stderr if "listening on" in line)
                converse(address, HOSTILE, 40)
                converse(address, "Migrate the order tables", 90)
                browse(address, Path(sys.argv[2]))
            finally:
                weir.terminate()
    print("The dashboard works.")


if __name__ == "__main__":
    main()
