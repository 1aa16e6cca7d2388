"""Relays connections to weir and keeps both directions, so a leak shows even if the client ignores it."""

import socket
from contextlib import suppress
from http.client import parse_headers
from io import BytesIO
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import urlsplit

from request import Request


class Tap(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target: str) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = urlsplit(target)
        self.questions: list[bytearray] = []
        self.answers: list[bytearray] = []

    def requests(self) -> list[Request]:
        """The requests that had a body, connection by connection."""
        requests = []
        for connection in map(BytesIO, self.questions):
            while connection.readline():
                if length := int(parse_headers(connection).get("content-length", 0)):
                    requests.append(Request(connection.read(length).decode()))
        return requests


class Relay(BaseRequestHandler):
    server: Tap

    def handle(self) -> None:
        question, answer = bytearray(), bytearray()
        self.server.questions.append(question)
        self.server.answers.append(answer)
        with socket.create_connection((self.server.target.hostname, self.server.target.port)) as target:
            Thread(target=copy, args=[self.request, target, question], daemon=True).start()
            copy(target, self.request, answer)


def copy(source: socket.socket, sink: socket.socket, record: bytearray) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            record += data
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
