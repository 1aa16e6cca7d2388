"""Clients that chain their responses, that sign for AWS, and that talk to a real Ollama."""

import asyncio
import json
import os
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import agents
import anthropic
import ollama
import openai
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import recall
import sdk_cases
from harness import KEY, TIMEOUT, run, serving, weir
from request import Request
from sdks import CLAUDE, Session, claude
from tap import Tap
from upstream import Upstream
from wire import MODEL, Turn

QUESTION = "How do I get into the cellar?"


def chained(streamed: bool) -> None:
    password = recall.new_password()
    weeks = [f"What happened in week {week}?" for week in range(12)]
    replies = iter(recall.prose(40, password if week == 1 else None) for week in range(12))

    def script(request: Request) -> Turn:
        is_asked = QUESTION in request.raw
        return sdk_cases.script(request) if is_asked else Turn(next(replies))

    async def chat(url: str) -> str:
        async with openai.AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0, timeout=TIMEOUT) as client:
            agent, link = agents.Agent("keeper", model=agents.OpenAIResponsesModel(MODEL, client)), None
            for text in [*weeks, QUESTION, "Once more?"]:
                result: agents.RunResult | agents.RunResultStreaming
                if streamed:
                    result = agents.Runner.run_streamed(agent, text, previous_response_id=link)
                    async for _ in result.stream_events():
                        pass
                else:
                    result = await agents.Runner.run(agent, text, previous_response_id=link)
                link = result.last_response_id
            return str(result.final_output)

    agents.set_tracing_disabled(True)
    traffic = recall.check(lambda url: asyncio.run(chat(url)), script, password, sdk_cases.OPTIONS)
    assert all(len(request.items) == 1 for request in traffic.sent), "the client did not chain"
    assert traffic.forwarded[-1].overview, "weir did not compact"
    recall.check_replay(*traffic.forwarded[-2:])


def signed_anew() -> None:
    """botocore checks weir's signature on each call of a hidden round."""
    password, keys = recall.new_password(), Credentials("AKIDROUTE", KEY)
    upstream = Upstream(sdk_cases.script)
    printed = json.dumps({"Version": 1, "AccessKeyId": keys.access_key, "SecretAccessKey": KEY})
    with TemporaryDirectory() as folder, serving(upstream) as upstream_url:
        config = Path(folder, "weir.toml")
        command = json.dumps(shlex.join(["/bin/echo", printed]))
        config.write_text(f"[[routes]]\naws = {{ region = 'eu-west-1', credentials_command = {command} }}")
        with weir(upstream_url, [*sdk_cases.OPTIONS, "--config", str(config)]) as url:
            client = anthropic.AnthropicBedrock(
                base_url=url, aws_access_key="AKIDCLIENT", aws_secret_key="other", aws_region="us-east-1"
            )
            text = claude(client, Session(url, f"{CLAUDE}-v1:0", sdk_cases.long_chat(password), streamed=True))
    assert text.endswith(recall.answer(password)) and len(upstream.heads) == 2, text
    for path, headers, body in upstream.heads:
        names, signature = (part.split("=")[1] for part in headers["authorization"].split(", ")[1:])
        signed = {name: headers[name] for name in names.split(";")}
        request = AWSRequest("POST", f"http://{headers['host']}{path}", signed, body)
        request.context["timestamp"] = headers["x-amz-date"]
        auth = SigV4Auth(keys, "bedrock", "eu-west-1")
        expected = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
        assert signature == expected, "botocore signs it otherwise"


# A small model calls no tool by itself. Asked a short question, this one is shown a call over and over, and repeats it.
CALL = '<tool_call>{"name": "weir_search", "arguments": {"query": "cellar password"}}</tool_call>'
TEMPLATE = (
    """{{- $asked := false }}{{- range .Messages }}{{- $asked = and (eq .Role "user") (lt (len .Content) 40) }}{{- end }}
{{- if and $asked .Tools }}CALLS{{ else }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{- if .ToolCalls }}<tool_call>{{- range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{- end }}</tool_call>{{- end }}<|im_end|>
{{ end }}<|im_start|>assistant
{{ end }}"""
).replace("CALLS", f"{CALL}\n" * 8)


@contextmanager
def real_ollama(model_file: str) -> Iterator[tuple[str, Path]]:
    """Yields the address and the log of an Ollama that serves `model_file` as `MODEL`, with a window of 2,048."""
    with TemporaryDirectory() as home, socket.create_server(("127.0.0.1", 0)) as free:
        host, log = f"http://127.0.0.1:{free.getsockname()[1]}", Path(home, "log")
        free.close()
        variables = {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1", "PATH": os.environ["PATH"]}
        parameters = (
            "PARAMETER num_ctx 2048\nPARAMETER temperature 0\nPARAMETER repeat_penalty 1\nPARAMETER stop </tool_call>"
        )
        Path(home, "Modelfile").write_text(f'FROM {model_file}\nTEMPLATE """{TEMPLATE}"""\n{parameters}\n')
        with (
            log.open("w") as out,
            subprocess.Popen(["ollama", "serve"], env=variables, stderr=out, stdout=out) as server,
        ):
            try:
                for _ in range(TIMEOUT):
                    with suppress(ConnectionError):
                        ollama.Client(host).list()
                        break
                    time.sleep(1)
                run(["ollama", "create", MODEL], Path(home), variables)
                yield host, log
            finally:
                server.terminate()


def outgrows_ollama(model_file: str, streamed: bool) -> None:
    password = recall.new_password()
    weeks = [f"Week {week}:\n{recall.prose(15)}" for week in range(8)]
    history, options = sdk_cases.long_chat(password)[:4], {"num_predict": 40}
    with real_ollama(model_file) as (host, log):
        tap = Tap(host)
        with serving(tap) as tap_url, weir(tap_url.removesuffix("/v1")) as url:
            client = ollama.Client(url.removesuffix("/v1"))
            for text in [*weeks, QUESTION]:
                history.append({"role": "user", "content": text})
                if streamed:
                    chunks = list(client.chat(MODEL, history, options=options, stream=True))
                else:
                    chunks = [client.chat(MODEL, history, options=options)]
                assert chunks[-1].done and not any(chunk.message.tool_calls for chunk in chunks), chunks
                history.append({"role": "assistant", "content": "".join(c.message.content or "" for c in chunks)})
        loads = log.read_text().count("llama runner started") // 2
    calls = [request for request in tap.requests() if "messages" in request.body]
    assert any(request.overview for request in calls), "weir did not compact"
    assert all(request.body["truncate"] is False for request in calls), "Ollama was free to drop messages"
    assert any(password in "".join(request.results.values()) for request in calls), "no search found the password"
    assert loads == 1, f"Ollama loaded the model {loads} times"
