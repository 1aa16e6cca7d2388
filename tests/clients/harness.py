"""Starts weir, the servers around it and client programs, and stops them again."""

import os
import re
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from socketserver import TCPServer
from tempfile import TemporaryDirectory
from threading import Thread

TIMEOUT = 180
KEY = f"sk-{secrets.token_hex(24)}"
"""A dummy, but one that LiteLLM accepts as its master key."""


@contextmanager
def weir(upstream: str, options: Sequence[str] = ()) -> Iterator[str]:
    """Yields the base URL of a weir with an empty store. Its log is shown if the block fails."""
    with TemporaryDirectory() as data:
        command = [os.environ["WEIR"], "serve", "--listen", "127.0.0.1:0", "--upstream", upstream]
        command += ["--overview", "extract", "--data-dir", data, *options]
        with subprocess.Popen(command, env={}, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            log: list[str] = []
            reader = Thread(target=log.extend, args=[process.stderr])
            try:
                for line in process.stderr:
                    log.append(line)
                    if found := re.search(r"listening on (https?://[\d.:]+)", line):
                        break
                else:
                    raise AssertionError("weir ended before it listened")
                reader.start()
                yield f"{found[1]}/v1"
            except Exception:
                sys.stderr.writelines(log[-20:])
                raise
            finally:
                process.kill()
                if reader.is_alive():
                    reader.join()


@contextmanager
def serving(server: TCPServer) -> Iterator[str]:
    """Yields the base URL of `server`, which runs in a thread."""
    with server:
        Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()


def run(command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]) -> str:
    """The output of a program that inherits only PATH, so that it finds none of the caller's keys or settings."""
    with subprocess.Popen(
        command,
        cwd=folder,
        env={"PATH": os.environ["PATH"], **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT)
        finally:
            # The npm launchers start the real program as a child.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0, f"exit status {process.returncode}\n{output[-2000:]}\n{errors[-2000:]}"
    return output
