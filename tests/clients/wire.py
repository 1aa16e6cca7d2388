"""One model turn, written as a whole reply or as a stream in each of the three APIs."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
MODEL = "scripted"


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Json | str
    """Text makes it a call of a custom tool, which only Responses has."""
    namespace: str | None = None


@dataclass(frozen=True)
class Turn:
    text: str
    call: Call | None = None
    thinking: str = ""
    """Left out on Chat, which has no standard place for it."""
    model: str = MODEL
    input_tokens: int = 0
    is_sealed_summary: bool = False
    """Only Responses has one."""


def signature(thinking: str) -> str:
    return hashlib.sha512(thinking.encode()).hexdigest()


def pieces(text: str) -> list[str]:
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def chat(turn: Turn) -> Json:
    message: Json = {"role": "assistant", "content": turn.text}
    if call := turn.call:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message["tool_calls"] = [{"id": call.id, "type": "function", "function": function}]
    return {
        "id": f"chatcmpl-{secrets.token_hex(6)}",
        "object": "chat.completion",
        "created": 1,
        "model": turn.model,
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if turn.call else "stop"}],
        "usage": {"prompt_tokens": turn.input_tokens, "completion_tokens": 5, "total_tokens": turn.input_tokens + 5},
    }


def chat_stream(whole: Json) -> Iterator[str]:
    message = whole["choices"][0]["message"]

    def chunk(delta: Json, finish: str | None = None) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        usage = whole["usage"] if finish else None
        return (
            f"data: {json.dumps(whole | {'object': 'chat.completion.chunk', 'choices': choices, 'usage': usage})}\n\n"
        )

    yield chunk({"role": "assistant", "content": ""})
    for piece in pieces(message["content"]):
        yield chunk({"content": piece})
    for call in message.get("tool_calls", []):
        yield chunk({"tool_calls": [call | {"index": 0, "function": call["function"] | {"arguments": ""}}]})
        for piece in pieces(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
    yield chunk({}, whole["choices"][0]["finish_reason"])
    yield "data: [DONE]\n\n"


def responses(turn: Turn) -> Json:
    suffix = secrets.token_hex(6)
    part = {"type": "output_text", "text": turn.text, "annotations": []}
    output: list[Json] = [{"type": "message", "id": f"msg_{suffix}", "role": "assistant", "content": [part]}]
    if turn.is_sealed_summary:
        output = [{"type": "compaction", "id": f"cmp_{suffix}", "encrypted_content": signature(turn.text)}]
    if turn.thinking:
        sealed = signature(turn.thinking)
        output.insert(0, {"type": "reasoning", "id": f"rs_{suffix}", "summary": [], "encrypted_content": sealed})
    if call := turn.call:
        head = {"call_id": call.id, "name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
        if isinstance(call.arguments, str):
            output.append({"type": "custom_tool_call", "id": f"ctc_{suffix}", **head, "input": call.arguments})
        else:
            arguments = json.dumps(call.arguments)
            output.append({"type": "function_call", "id": f"fc_{suffix}", **head, "arguments": arguments})
    return {
        "id": f"resp_{suffix}",
        "object": "response",
        "created_at": 1,
        "model": turn.model,
        "status": "completed",
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": turn.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 5,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": turn.input_tokens + 5,
        },
    }


def responses_stream(whole: Json) -> Iterator[str]:
    for number, (kind, fields) in enumerate(response_events(whole)):
        yield event(f"response.{kind}", sequence_number=number, **fields)


def response_events(whole: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = whole | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty: Json = {key: type(item[key])() for key in ("content", "arguments", "input") if key in item}
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        if item["type"] == "message":
            part = item["content"][0]
            place["content_index"] = 0
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for piece in pieces(part["text"]):
                yield "output_text.delta", place | {"delta": piece, "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        elif item["type"] == "custom_tool_call":
            for piece in pieces(item["input"]):
                yield "custom_tool_call_input.delta", place | {"delta": piece}
            yield "custom_tool_call_input.done", place | {"input": item["input"]}
        elif item["type"] == "function_call":
            for piece in pieces(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": piece}
            yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": whole}


def messages(turn: Turn) -> Json:
    content: list[Json] = [{"type": "text", "text": turn.text}]
    if turn.thinking:
        content.insert(0, {"type": "thinking", "thinking": turn.thinking, "signature": signature(turn.thinking)})
    if call := turn.call:
        content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments})
    return {
        "id": f"msg_{secrets.token_hex(6)}",
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": content,
        "stop_reason": "tool_use" if turn.call else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": turn.input_tokens, "output_tokens": 5},
    }


def messages_stream(whole: Json) -> Iterator[str]:
    yield event("message_start", message=whole | {"content": [], "stop_reason": None})
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            yield event("content_block_start", index=index, content_block=block | {"text": ""})
            for piece in pieces(block["text"]):
                yield event("content_block_delta", index=index, delta={"type": "text_delta", "text": piece})
        elif block["type"] == "thinking":
            yield event("content_block_start", index=index, content_block=block | {"thinking": "", "signature": ""})
            for piece in pieces(block["thinking"]):
                yield event("content_block_delta", index=index, delta={"type": "thinking_delta", "thinking": piece})
            signed = {"type": "signature_delta", "signature": block["signature"]}
            yield event("content_block_delta", index=index, delta=signed)
        else:
            yield event("content_block_start", index=index, content_block=block | {"input": {}})
            for piece in pieces(json.dumps(block["input"])):
                yield event(
                    "content_block_delta", index=index, delta={"type": "input_json_delta", "partial_json": piece}
                )
        yield event("content_block_stop", index=index)
    delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=delta, usage={"output_tokens": 5})
    yield event("message_stop")


APIS: dict[str, tuple[Callable[[Turn], Json], Callable[[Json], Iterator[str]]]] = {
    "/v1/chat/completions": (chat, chat_stream),
    "/v1/responses": (responses, responses_stream),
    "/v1/messages": (messages, messages_stream),
}
