"""The real LangChain reads 180 KB from a tool, and ends on structured output that is made from that data."""

import json
import os
import random
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import KEY, run, serving, weir
from request import Request
from upstream import Upstream
from wire import Call, Json, Turn

ORDERS = 1540
ROOM = 32_000


def new_orders() -> list[Json]:
    """The ids are random, so the model can know one only from what it is shown."""
    note = "Packed at the northern depot and handed to the carrier on time."
    return [{"id": f"ORD-{id}", "status": "shipped", "note": note} for id in random.sample(range(10**5, 10**6), ORDERS)]


def model(request: Request) -> Turn:
    """Lists the orders, searches them if it can, and reports each pending refund that it has seen."""
    if "call_orders" not in request.results and request.offers("list_orders"):
        return Turn("", Call("call_orders", "list_orders", {}))
    if "response_format" not in request.body:
        return Turn("I have read the orders.")
    if request.offers("weir_search") and "call_search" not in request.results:
        return Turn("", Call("call_search", "weir_search", {"query": "refund_pending"}))
    seen = "\n".join(request.results.values())
    pending = re.findall(r'(ORD-\d+)", ?"status": ?"refund_pending', seen)
    return Turn(json.dumps({"pending": sorted(set(pending))}))


def report(style: str, pending_at: int) -> tuple[Request, Json]:
    """Checks the app's report of one pending refund. Gives the model's last request, and what the app printed."""
    orders = new_orders()
    orders[pending_at]["status"] = "refund_pending"
    upstream = Upstream(model)
    with TemporaryDirectory() as folder, serving(upstream) as url, weir(url, ["--history", str(ROOM)]) as weir_url:
        assert Path(folder, "orders.json").write_text(json.dumps(orders)) >= 180_000
        command = [os.environ["FRAMEWORKS_PYTHON"], Path(__file__).with_name("langchain_app.py"), style]
        printed = json.loads(run(command, Path(folder), {"OPENAI_BASE_URL": weir_url, "OPENAI_API_KEY": KEY}))
    assert not upstream.refusals, upstream.refusals[0]
    assert printed["pending"] == [orders[pending_at]["id"]], f"the report was {printed}"
    return upstream.requests[-1], printed


def reads_back_beside_a_schema() -> None:
    last, printed = report("agent", ORDERS // 2)
    assert "refund_pending" in last.results["call_search"], "the search did not return the order"
    assert printed["input_tokens"] == last.tokens, "the usage is not the size of the context"


def last_call_gets_a_full_room() -> None:
    """The order is too deep for a preview, and within what the room holds."""
    last, _ = report("last-call", ORDERS // 5)
    assert not last.tools, "weir added tools to a request that had none"
    assert last.tokens > ROOM // 2, f"only {last.tokens} tokens were forwarded"
