"""Chats that outgrow a real server's window of 2,048 tokens, through a weir that is given no budget."""

from collections.abc import Iterator

import openai

from harness import weir
from recall import prose
from sdks import Sdk, Session, openai_chat

TURNS = 10


def chat(sdk: Sdk, session: Session) -> Iterator[str]:
    """Adds about 280 tokens a turn, and yields each reply's `x-weir-action`."""
    for turn in range(TURNS):
        session.history.append({"role": "user", "content": f"Week {turn}:\n{prose(15)}\nWhat did the river do?"})
        text = sdk(session)
        assert text.strip(), f"turn {turn} got an empty reply"
        session.history.append({"role": "assistant", "content": text})
        yield session.action


def compacts(sdk: Sdk, url: str, model: str, streamed: bool) -> Session:
    with weir(url) as weir_url:
        session = Session(weir_url, model, [], streamed)
        actions = list(chat(sdk, session))
        assert any("compacted" in action for action in actions), f"no compaction in {actions}"
        assert not any("over-budget" in action for action in actions), f"over budget in {actions}"
    return session


def outgrows_window(url: str, model: str, streamed: bool) -> None:
    last_request = compacts(openai_chat, url, model, streamed).history[:-1]
    try:
        openai_chat(Session(url, model, last_request, streamed))
    except openai.BadRequestError as error:
        assert "context" in error.message, f"refused for another reason: {error.message}"
    else:
        raise AssertionError("the chat also fits without weir: the server's window is too large for this case")
