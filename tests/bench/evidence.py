#!/usr/bin/env python3
"""Compares one weir_search with the top ten of SQLite's FTS5 and BM25, on chats with questions.

Usage: evidence.py WEIR CHAT.json.gz…
A chat is a Chat Completions body with `questions`: each has `question`, `evidence` (indexes into
`messages`) and perhaps `asked_at`. Filler after the chat pushes all of it out of view, so that both
search the same messages. Only weir's first ten hits count.
"""

import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import threading
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
FILLER = [{"role": role, "content": "0 " * 500} for role in ("user", "assistant") * 20]


class Model(BaseHTTPRequestHandler):
    """Searches for the last message, and then answers with the result."""

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        search = {"name": "weir_search", "arguments": json.dumps({"query": last["content"]})}
        call = {"tool_calls": [{"id": "s", "type": "function", "function": search}]}
        body = json.dumps({"choices": [{"message": {"content": last["content"]} if last["role"] == "tool" else call}]})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def by_weir(address: str, messages: list[Json], question: str) -> list[int]:
    body = {"model": "m", "messages": [*messages, *FILLER, {"role": "user", "content": question}]}
    with urllib.request.urlopen(f"{address}/v1/chat/completions", json.dumps(body).encode()) as reply:
        hits = json.load(reply)["choices"][0]["message"]["content"]
    leading = sum(message["role"] == "system" for message in messages[:1])
    return [int(number) - 1 + leading for number in re.findall(r"^weir:.*?, message (\d+)\):", hits, re.MULTILINE)[:10]]


def by_fts5(messages: list[Json], question: str, tokenizer: str) -> list[int]:
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE VIRTUAL TABLE chat USING fts5(text, tokenize = '{tokenizer}')")
    database.executemany("INSERT INTO chat (rowid, text) VALUES (?, ?)", enumerate(m["content"] for m in messages))
    query = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question))
    return [row[0] for row in database.execute("SELECT rowid FROM chat(?) ORDER BY rank LIMIT 10", [query])]


def compare(address: str, files: list[str]) -> bool:
    answered: Counter[str] = Counter()
    shown: Counter[str] = Counter()
    for file in files:
        chat = json.loads(gzip.decompress(Path(file).read_bytes()))
        for item in chat["questions"]:
            messages, question = chat["messages"][: item.get("asked_at")], item["question"]
            found = {
                "all": item["evidence"],
                "weir": by_weir(address, messages, question),
                "FTS5": by_fts5(messages, question, "unicode61"),
                "FTS5 with stemming": by_fts5(messages, question, "porter unicode61"),
            }
            for name, indexes in found.items():
                evidence = {messages[index]["content"] for index in item["evidence"]}
                evidence &= {messages[index]["content"] for index in indexes if index < len(messages)}
                answered[name] += bool(evidence)
                shown[name] += len(evidence)
    for name in answered:
        print(f"{name:20} questions with evidence {answered[name]:3}   pieces of evidence {shown[name]:3}")
    return answered["weir"] >= max(answered["FTS5"], answered["FTS5 with stemming"])


def main() -> None:
    upstream = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        flags = f"serve --listen 127.0.0.1:0 --upstream http://127.0.0.1:{upstream.server_port} --overview extract"
        command = [sys.argv[1], *flags.split(), "--budget", "32k", "--data-dir", folder]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as weir:
            try:
                address = next(line.split()[-1] for line in weir.stderr or [] if "listening on" in line)
                holds = compare(address, sys.argv[2:])
            finally:
                weir.terminate()
    sys.exit(not holds)


if __name__ == "__main__":
    main()
