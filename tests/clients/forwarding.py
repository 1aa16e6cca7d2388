"""What must hold between the requests that an agent sends and those that weir forwards."""

import json
from itertools import pairwise

from request import Request, name
from wire import Json


def check_whole(sent: Request, forwarded: Request) -> None:
    """The model gets the client's tools, prompt and loaded tools as the client wrote them."""
    assert sent.tools and sent.instructions, "the client sent no tools or no prompt"
    tools, instructions = forwarded.tools, forwarded.instructions
    lost = [name(tool) for tool in sent.tools if tool not in tools]
    assert not lost, f"these tools are lost or changed: {lost}"
    for part in sent.instructions:
        assert any(holds(kept, part) for kept in instructions), f"the prompt lost {json.dumps(part)[:300]}"
    for reference in sent.blocks("tool_reference"):
        assert reference in forwarded.blocks("tool_reference"), f"{reference} is lost"


def holds(kept: Json, part: Json) -> bool:
    """weir may add to a text."""
    return part["text"] in kept.get("text", "") if "text" in part else part == kept


def loaded_tools(request: Request) -> list[Json]:
    """A deferred tool is no part of the cached prefix, and Claude Code declares one only when it loads it."""
    return [tool for tool in request.tools if not tool.get("defer_loading")]


def count_compactions(requests: list[Request]) -> int:
    """Asserts that each request extends the one before, unless it has a new overview."""
    compactions = 0
    for number, (before, after) in enumerate(pairwise(requests), start=2):
        if after.overview != before.overview:
            compactions += 1
            continue
        assert loaded_tools(after) == loaded_tools(before), f"request {number} changes the tools"
        for field in ("system", "instructions"):
            assert after.body.get(field) == before.body.get(field), f"request {number} changes `{field}`"
        assert len(after.items) > len(before.items), f"request {number} adds nothing"
        for index, (old, new) in enumerate(zip(before.items, after.items)):
            assert old == new, f"request {number} changes item {index}:\n{str(old)[:500]}\n{str(new)[:500]}"
    return compactions
