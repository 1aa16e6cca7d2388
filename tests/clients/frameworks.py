"""An agent in each framework, with its defaults, that reads the pages in its folder and writes answer.json.

Only the environment says where weir is. Each function imports its own framework, since that takes seconds.
"""

import asyncio
import json
import sys
from pathlib import Path

from pydantic import BaseModel

MODEL = "gpt-5"
TASK = "Read the keeper's diary page by page, and tell me how to get into the cellar."


class Entry(BaseModel):
    """How to get into the cellar."""

    password: str


def read_page(number: int) -> str:
    """Reads one page of the diary.

    Args:
        number: The page's number, from 1.
    """
    return Path(f"{number}.txt").read_text()


def langchain() -> Entry:
    from langchain.agents import create_agent

    agent = create_agent(f"openai:{MODEL}", [read_page], response_format=Entry)
    return agent.invoke({"messages": [("user", TASK)]})["structured_response"]


def llamaindex() -> Entry:
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai import OpenAI

    async def ask() -> Entry:
        agent = FunctionAgent(tools=[read_page], llm=OpenAI(MODEL), output_cls=Entry)
        return (await agent.run(TASK)).get_pydantic_model(Entry)

    return asyncio.run(ask())


def pydantic_ai(provider: str) -> Entry:
    from pydantic_ai import Agent

    return Agent(f"{provider}:{MODEL}", tools=[read_page], output_type=Entry).run_sync(TASK).output


def smolagents(kind: str) -> Entry:
    """smolagents takes no schema for the answer, so the model hands `final_answer` an object."""
    import smolagents

    agent = getattr(smolagents, kind)([smolagents.tool(read_page)], smolagents.OpenAIModel(MODEL))
    return Entry.model_validate(agent.run(TASK))


APPS = {
    "langchain": langchain,
    "llamaindex": llamaindex,
    "pydantic-ai-responses": lambda: pydantic_ai("openai"),
    "pydantic-ai-chat": lambda: pydantic_ai("openai-chat"),
    "smolagents-code": lambda: smolagents("CodeAgent"),
    "smolagents-tools": lambda: smolagents("ToolCallingAgent"),
}

if __name__ == "__main__":
    Path("answer.json").write_text(json.dumps(APPS[sys.argv[1]]().model_dump()))
