"""A LangChain app that reports on orders.json: as an `agent` with a schema, or with a `last-call` for JSON."""

import json
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from pydantic import BaseModel


class Report(BaseModel):
    """The orders that have a refund pending."""

    pending: list[str]


def list_orders() -> str:
    """Lists all orders."""
    return Path("orders.json").read_text()


def main() -> None:
    model = ChatOpenAI(model="gpt-5", max_retries=0, use_responses_api=False)
    question = {"messages": [("user", "Which orders have a refund pending?")]}
    if sys.argv[1] == "agent":
        state = create_agent(model, [list_orders], response_format=ProviderStrategy(Report)).invoke(question)
        report = state["structured_response"]
    else:
        state = create_agent(model, [list_orders]).invoke(question)
        report = model.with_structured_output(Report).invoke([*state["messages"], ("user", "Now give the report.")])
    print(json.dumps({"pending": report.pending, "input_tokens": state["messages"][-1].usage_metadata["input_tokens"]}))


if __name__ == "__main__":
    main()
