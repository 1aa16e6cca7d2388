"""Has weir shorten each chat that LiteLLM's proxy is about to send on.

Start `weir serve --upstream https://api.openai.com/v1 --history 32k`; the hook never calls that upstream.
Put this file beside LiteLLM's config, and add there:

    litellm_settings:
      callbacks: litellm_hook.compactor

WEIR_URL says where weir is, and WEIR_KEY is for a route that has client keys.
"""

import logging
import os
from typing import Any

import httpx
from litellm.integrations.custom_logger import CustomLogger

# LiteLLM's own fields are no part of a request, and some hold its keys.
FIELDS = ("model", "messages", "user", "tools", "tool_choice", "response_format", "max_tokens", "max_completion_tokens")


class Compactor(CustomLogger):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        key = os.environ.get("WEIR_KEY")
        self.weir = httpx.AsyncClient(
            base_url=os.environ.get("WEIR_URL", "http://127.0.0.1:8484"),
            headers={"authorization": f"Bearer {key}"} if key else {},
            timeout=5,
        )

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: dict[str, Any], call_type: str
    ) -> dict[str, Any]:
        if call_type not in ("completion", "acompletion"):
            return data
        body = {field: data[field] for field in FIELDS if field in data}
        try:
            answer = await self.weir.post("/_weir/compact", params={"path": "/v1/chat/completions"}, json=body)
            data.update(answer.raise_for_status().json()["body"])
        except httpx.HTTPError as error:
            logging.getLogger(__name__).warning("the request goes on whole, since weir failed: %r", error)
        return data


compactor = Compactor()
