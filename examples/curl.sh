#!/bin/sh
# Gives a user a fact, then chats as that user. Needs OPENAI_API_KEY and a running `weir serve`.
set -eu
base=${WEIR_URL:-http://127.0.0.1:8484/v1}
auth="authorization: Bearer ${OPENAI_API_KEY:?set it to your key}"

curl -sS "${base%/v1}/_weir/facts?user=demo" -H "$auth" -d '{"text": "Prefers metric units."}'
echo
curl -sSi "$base/chat/completions" -H "$auth" -H 'x-weir-user: demo' -H 'content-type: application/json' \
  -d '{"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "How tall is the Eiffel Tower?"}]}'
echo
