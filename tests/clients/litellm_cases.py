"""LiteLLM's proxy turns Chat into Messages for a model that thinks. It stands behind weir, or calls it from a hook."""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import recall
import sdk_cases
from forwarding import count_compactions
from harness import KEY, TIMEOUT, serving, weir
from request import Request
from sdks import Session, openai_chat
from upstream import Upstream
from wire import Turn, signature

MODEL = "claude-opus-5-6"
THINKING = "The early weeks are out of sight, so I should search for what was said in them."


@contextmanager
def litellm(upstream: str, hooked_to: str = "") -> Iterator[str]:
    """Yields the base URL of a proxy that serves `MODEL` from `upstream`."""
    target = {"model": f"anthropic/{MODEL}", "api_base": upstream.removesuffix("/v1"), "api_key": KEY}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": target | {"thinking": {"type": "adaptive"}}}],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"callbacks": "litellm_hook.compactor"} if hooked_to else {},
        "router_settings": {"num_retries": 0},
    }
    with TemporaryDirectory() as home:
        log = Path(home, "log")
        Path(home, "config.yaml").write_text(json.dumps(config))
        shutil.copy(Path(__file__).parents[2] / "examples/litellm_hook.py", home)
        command = [os.environ["LITELLM"], "--config", "config.yaml", "--host", "127.0.0.1", "--port", "0"]
        variables = {
            "HOME": home,
            "WEIR_URL": hooked_to,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        }
        with (
            log.open("w") as out,
            subprocess.Popen(command, cwd=home, env=variables, stdout=out, stderr=out) as process,
        ):
            try:
                deadline = time.monotonic() + TIMEOUT
                while not (found := re.search(r"running on (http://[\d.:]+)", log.read_text())):
                    starting = process.poll() is None and time.monotonic() < deadline
                    assert starting, f"LiteLLM did not start:\n{log.read_text()[-2000:]}"
                    time.sleep(0.2)
                yield f"{found[1]}/v1"
            finally:
                process.kill()


def script(request: Request) -> Turn:
    turn = sdk_cases.script(request)
    return replace(turn, thinking=THINKING) if turn.call else turn


def thinking_survives() -> None:
    password = recall.new_password()
    history = sdk_cases.long_chat(password)

    def client(url: str) -> str:
        return openai_chat(Session(url, MODEL, history, streamed=True))

    requests = recall.check(client, script, password, sdk_cases.OPTIONS, litellm).forwarded
    assert len(requests) == 2, f"expected two requests, saw {len(requests)}"
    returned = requests[-1].blocks("thinking")
    whole = {"type": "thinking", "thinking": THINKING, "signature": signature(THINKING)}
    assert returned == [whole], f"the thinking came back as {returned}"


def compacts_through_the_hook() -> None:
    upstream, history = Upstream(lambda _: Turn(recall.prose(30))), []
    with (
        serving(upstream) as upstream_url,
        weir("http://127.0.0.1:1/v1", sdk_cases.OPTIONS) as weir_url,
        litellm(upstream_url, weir_url.removesuffix("/v1")) as url,
    ):
        for week in range(16):
            history.append({"role": "user", "content": f"What happened in week {week}?"})
            history.append({"role": "assistant", "content": openai_chat(Session(url, MODEL, history, week % 2 == 0))})
    assert not upstream.refusals, upstream.refusals
    assert 1 <= count_compactions(upstream.requests) <= 6, "the hook cut never, or in most requests"
    assert max(request.tokens for request in upstream.requests) < 3500 < len(json.dumps(history)) // 8
