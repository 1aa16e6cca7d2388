"""Ollama, Gemini, Bedrock and Vertex: their requests read as Chat or Messages, and replies written in their form."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

from wire import Json, Turn, messages, messages_stream, pieces, signature

DOOR = re.compile(r"/models?/([^/:]+)[/:](\w[\w-]*)$|/api/chat$")


def as_chat(body: Json) -> Json:
    """Any other format's body is left as it is."""
    if "contents" in body:
        return from_gemini(body)
    items = body.get("messages", [])
    for call in (call for item in items for call in item.get("tool_calls") or []):
        call.setdefault("id", call["function"]["name"])
    return body


def field(holder: Json, name: str) -> Any:
    """Google takes both spellings."""
    return holder.get(name) or holder.get(re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name))


def from_gemini(body: Json) -> Json:
    items: list[Json] = []
    if system := field(body, "systemInstruction"):
        items.append({"role": "system", "content": [part | {"type": "text"} for part in system["parts"]]})
    for content in body["contents"]:
        said = [part | {"type": "text"} for part in content["parts"] if part.get("text")]
        calls = [call | part for part in content["parts"] if (call := field(part, "functionCall"))]
        for result in filter(None, (field(part, "functionResponse") for part in content["parts"])):
            items.append({"role": "tool", "tool_call_id": result["id"], "content": json.dumps(result["response"])})
        if said or calls:
            role = "assistant" if content["role"] == "model" else "user"
            items.append({"role": role, "content": said, "tool_calls": calls})
    tools = [tool for entry in body.get("tools", []) for tool in field(entry, "functionDeclarations") or []]
    return {"messages": items, "tools": tools}


def gemini_faults(body: Json) -> Iterator[str]:
    if body["contents"][-1]["role"] == "model":
        yield "the request ends with a model turn"
    for part in (part for content in body["contents"] for part in content["parts"]):
        if (call := field(part, "functionCall")) and field(part, "thoughtSignature") != signature(call["name"]):
            yield f"the call of {call['name']} lacks its signature"


def reply(verb: str | None, body: Json, turn: Turn) -> tuple[str, bytes]:
    """The content type and the body. Ollama's path has no verb."""
    match verb:
        case None if body.get("stream", True):
            chunks = [{"message": {"role": "assistant", "content": text}, "done": False} for text in pieces(turn.text)]
            return "application/x-ndjson", "".join(f"{json.dumps(c)}\n" for c in [*chunks, ollama(turn, "")]).encode()
        case "streamGenerateContent":
            chunks = [
                {"candidates": [{"content": {"role": "model", "parts": [{"text": t}]}}]} for t in pieces(turn.text)
            ]
            return "text/event-stream", "".join(
                f"data: {json.dumps(c)}\r\n\r\n" for c in [*chunks, gemini(turn, "")]
            ).encode()
        case "streamRawPredict":
            return "text/event-stream", "".join(messages_stream(messages(turn))).encode()
        case "invoke-with-response-stream":
            events = (event.split("data: ", 1)[1].strip() for event in messages_stream(messages(turn)))
            return "application/vnd.amazon.eventstream", b"".join(map(frame, events))
        case None:
            whole = ollama(turn, turn.text)
        case "generateContent":
            whole = gemini(turn, turn.text)
        case _:
            whole = messages(turn)
    return "application/json", json.dumps(whole).encode()


def ollama(turn: Turn, text: str) -> Json:
    message: Json = {"role": "assistant", "content": text}
    if call := turn.call:
        message["tool_calls"] = [{"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}]
    return {"model": turn.model, "message": message, "done": True, "prompt_eval_count": turn.input_tokens}


def gemini(turn: Turn, text: str) -> Json:
    parts: list[Json] = [{"text": text}] if text or not turn.call else []
    if call := turn.call:
        function = {"id": call.id, "name": call.name, "args": call.arguments}
        parts.append({"functionCall": function, "thoughtSignature": signature(call.name)})
    usage = {"promptTokenCount": turn.input_tokens, "candidatesTokenCount": 5, "totalTokenCount": turn.input_tokens + 5}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": turn.model}


def frame(event: str) -> bytes:
    pairs = [(b":message-type", b"event"), (b":event-type", b"chunk"), (b":content-type", b"application/json")]
    headers = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in pairs)
    payload = json.dumps({"bytes": base64.b64encode(event.encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    framed = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return framed + struct.pack(">I", zlib.crc32(framed))
