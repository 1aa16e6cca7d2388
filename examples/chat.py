"""A chat through weir. Needs `pip install openai`, OPENAI_API_KEY, and a running `weir serve`."""

import os
import sys

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

client = OpenAI(base_url=os.environ.get("WEIR_URL", "http://127.0.0.1:8484/v1"))  # the one line that changes
messages: list[ChatCompletionMessageParam] = []

for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    raw = client.chat.completions.with_raw_response.create(
        model=os.environ.get("MODEL", "gpt-4o-mini"), messages=messages, user="demo"
    )
    answer = raw.parse().choices[0].message.content or ""
    messages.append({"role": "assistant", "content": answer})
    print(f"{answer}\n[weir: {raw.headers['x-weir-action']}, {raw.headers['x-weir-tokens-forwarded']} tokens]")
