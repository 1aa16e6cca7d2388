"""Each client library as a function that asks for one reply, streamed or not."""

import asyncio
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import agents
import anthropic
import ollama
import openai
from google import genai

from harness import KEY, TIMEOUT, run

MAX_TOKENS = 16
CLAUDE = "anthropic.claude-opus-5-6"


@dataclass
class Session:
    url: str
    model: str
    history: list[Any]
    streamed: bool
    action: str = ""
    """The latest `x-weir-action`, for the libraries that show headers."""

    def note(self, response: Any) -> None:
        self.action = response.headers.get("x-weir-action", "")


Sdk = Callable[[Session], str]


def openai_client(session: Session) -> openai.OpenAI:
    http = openai.DefaultHttpxClient(event_hooks={"response": [session.note]})
    return openai.OpenAI(base_url=session.url, api_key=KEY, max_retries=0, timeout=TIMEOUT, http_client=http)


def openai_chat(session: Session) -> str:
    request: dict[str, Any] = {"model": session.model, "messages": session.history, "max_tokens": MAX_TOKENS}
    with openai_client(session) as client:
        if not session.streamed:
            return str(client.chat.completions.create(**request).choices[0].message.content or "")
        with client.chat.completions.stream(**request) as stream:
            text = "".join(event.delta for event in stream if event.type == "content.delta")
            # get_final_completion() refuses a reply that ends at max_tokens, as a small model's does.
            choice = stream.current_completion_snapshot.choices[0]
    assert choice.finish_reason in ("stop", "length"), f"finish_reason is {choice.finish_reason}"
    return text


def items(session: Session) -> list[Any]:
    """llama.cpp refuses an assistant item without a type."""
    return [{"type": "message", **message} for message in session.history]


def openai_responses(session: Session) -> str:
    request: dict[str, Any] = {"model": session.model, "input": items(session), "max_output_tokens": MAX_TOKENS}
    with openai_client(session) as client:
        if not session.streamed:
            return str(client.responses.create(**request).output_text)
        with client.responses.stream(**request) as stream:
            text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
            final = stream.get_final_response().output_text
    assert text == final, f"the deltas say {text!r} and the final response {final!r}"
    return text


def openai_response_events(session: Session) -> str:
    """Streams without the helper, which needs the `content_index` that llama.cpp leaves out."""
    with openai_client(session) as client:
        stream = client.responses.create(
            model=session.model, input=items(session), max_output_tokens=MAX_TOKENS, stream=True
        )
        events = list(stream)
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    last = events[-1]
    assert last.type == "response.completed", f"the stream ends with {last.type}"
    assert text == last.response.output_text, f"the deltas say {text!r} and the end {last.response.output_text!r}"
    return text


def anthropic_messages(session: Session) -> str:
    http = anthropic.DefaultHttpxClient(event_hooks={"response": [session.note]})
    url = session.url.removesuffix("/v1")
    return claude(anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, http_client=http), session)


def anthropic_bedrock(session: Session) -> str:
    client = anthropic.AnthropicBedrock(base_url=session.url, api_key=KEY, aws_region="us-east-1", max_retries=0)
    return claude(client, replace(session, model=CLAUDE))


def anthropic_vertex(session: Session) -> str:
    client = anthropic.AnthropicVertex(base_url=session.url, access_token=KEY, project_id="p", region="global")
    return claude(client, session)


def google_genai(session: Session) -> str:
    options = genai.types.HttpOptions(base_url=session.url.removesuffix("/v1"))
    roles = {"user": "user", "assistant": "model"}
    earlier: list[Any] = [{"role": roles[m["role"]], "parts": [{"text": m["content"]}]} for m in session.history[:-1]]
    with genai.Client(api_key=KEY, http_options=options) as client:
        chat, text = client.chats.create(model=session.model, history=earlier), session.history[-1]["content"]
        chunks = chat.send_message_stream(text) if session.streamed else [chat.send_message(text)]
        return "".join(chunk.text or "" for chunk in chunks)


def ollama_chat(session: Session) -> str:
    client, model, history = ollama.Client(session.url), session.model, session.history
    chunks = client.chat(model, history, stream=True) if session.streamed else [client.chat(model, history)]
    return "".join(chunk.message.content or "" for chunk in chunks)


def claude(client: Any, session: Session) -> str:
    request: dict[str, Any] = {"model": session.model, "messages": session.history, "max_tokens": MAX_TOKENS}
    with client:
        if session.streamed:
            with client.messages.stream(**request) as stream:
                message: anthropic.types.Message = stream.get_final_message()
        else:
            message = client.messages.create(**request)
    assert message.stop_reason in ("end_turn", "max_tokens"), f"stop_reason is {message.stop_reason}"
    return "".join(block.text for block in message.content if block.type == "text")


def openai_agents(session: Session) -> str:
    @agents.function_tool
    def water_level() -> str:
        """Tells the level of the river."""
        return "2 m"

    async def ask() -> str:
        async with openai.AsyncOpenAI(base_url=session.url, api_key=KEY, max_retries=0, timeout=TIMEOUT) as client:
            agent = agents.Agent(
                "keeper", model=agents.OpenAIResponsesModel(session.model, client), tools=[water_level]
            )
            if not session.streamed:
                return str((await agents.Runner.run(agent, session.history)).final_output)
            result = agents.Runner.run_streamed(agent, session.history)
            async for _ in result.stream_events():
                pass
            return str(result.final_output)

    agents.set_tracing_disabled(True)
    return asyncio.run(ask())


def node(script: list[str], session: Session) -> str:
    mode = "stream" if session.streamed else "whole"
    command = ["node", *script, mode, session.model, json.dumps(session.history)]
    variables = {"NODE_PATH": os.environ["NODE_PATH"], "OPENAI_BASE_URL": session.url, "OPENAI_API_KEY": KEY}
    variables["NODE_EXTRA_CA_CERTS"] = os.environ.get("NODE_EXTRA_CA_CERTS", "")
    return run(command, Path(__file__).parent, variables)


def node_openai(api: str, session: Session) -> str:
    return node(["openai.cjs", api], session)


def vercel(session: Session) -> str:
    """Asks twice, and returns the second reply."""
    return node(["vercel.cjs"], session)
