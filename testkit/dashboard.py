"""Serving the dashboard, and filling its inbox."""

import html
import json
import re
from contextlib import contextmanager

import httpx2

from agentguard import Guard, ReviewQueue, ScriptedModel
from agentguard.config import Config
from agentguard.models import Prompt
from agentguard.reviews import ReviewClient
from agentguard.web import build_app, dashboard
from testkit.agents import Shop
from testkit.chats import user
from testkit.cli import in_process
from testkit.provider import served
from testkit.shop import ASK, TOOLS, refund

PAGES = [*(path for _, path, _ in dashboard.PAGES), "/inbox?audits=1"]


API = [
    "/api/decided",
    "/api/overview",
    "/api/issues",
    "/api/reviews",
    "/api/conversations",
    "/api/goals",
    "/api/calibration",
]


TWO_REFUNDS = refund(5) + refund(6, "B")
OPERATOR = {"authorization": "Bearer operator"}


MARKUP = '<img src=x onerror="document.title=1"></textarea>'


@contextmanager
def serving(store, *model, **settings):
    with served(build_app(Guard(*model, store=store, **settings), "agent", "operator")) as url:
        yield url.removesuffix("/v1")


def queue_refunds(store, *orders, **settings):
    """Pause a LangGraph agent on a refund of each order, in a thread of that order's name."""

    def unsure(prompt):
        order = prompt.messages[0]["content"].split()[-1]
        return {refund(20, order): 0.4, refund(6, order): 0.35, refund(7, order): 0.25}

    shop = Shop(ScriptedModel(unsure), store=store, **settings)
    for order in orders:
        thread = {"configurable": {"thread_id": order}}
        shop.graph.invoke({"messages": [user(f"Refund order {order}")]}, thread)
    shop.middleware[0].guard.flush()


def queue_step(store, script, messages, tools):
    """Put one step in the inbox, with the script's replies as its candidates. Return its id."""
    held = {tool["function"]["name"]: "always" for tool in tools}
    guard = Guard(ScriptedModel(lambda prompt: script), store=store, seed=0, per_tool=held)
    decision = guard.decide(messages, tools)
    ReviewClient(store, guard.config).submit(decision, Prompt.checked(messages, tools), "test", 600)
    guard.flush()
    return decision.id


def text_of_page(store, path, *model, **settings):
    """The words of a page, without its markup."""
    with serving(store, *model, **settings) as url:
        page = httpx2.get(url + path, headers=OPERATOR).raise_for_status().text
    words = re.sub(r"(?s)<(style|script).*?</\1>|<[^>]+>", " ", page)
    return " ".join(html.unescape(words).split())


def observed_audit(store):
    """Leave one audit, of an agent that refunded 500 where the guard would have refunded 5."""
    model = ScriptedModel({refund(5): 0.6, refund(500): 0.4})
    guard = Guard(model, store=store, mode="observe", audit_rate=1, seed=0)
    for number in range(30):
        guard.replace(seed=number).decide(ASK, TOOLS, conversation_id=str(number))
    guard.flush()
    items = ReviewQueue(store).audits()
    kept = next(item for item in items if item.taken.tool_calls[0].arguments["amount"] == 500)
    store.delete(*(item.conversation_id for item in items if item is not kept))
    return kept.id


def record_escalation(store, conversation, **settings):
    """Have a LangGraph agent meet one refund that needs a person, and return the item's id."""
    queue_refunds(store, conversation, **settings)
    return ReviewQueue(store).of_conversation(conversation)[-1].id


def record_audit(store, conversation, **settings):
    """Record one confident refund that is drawn for an audit, and return the item's id."""
    guard = Guard(ScriptedModel(refund(5)), store=store, audit_rate=1, **settings)
    id = guard.decide(ASK, TOOLS, conversation_id=conversation).id
    guard.flush()
    return id


def two_agents(store, folder):
    """Give "billing" one escalation and one audit, and "returns" two of each and one import."""
    for agent, numbers in (("billing", "1"), ("returns", "23")):
        for number in numbers:
            record_escalation(
                store, f"{agent}-paused-{number}", config=Config().updated(agent=agent)
            )
            record_audit(store, f"{agent}-audited-{number}", agent=agent)
    messages = [user("Where is my parcel?"), {"role": "assistant", "content": "On its way."}]
    chat = {"id": "returns-imported", "messages": messages, "ended": "2020-01-01T00:00:00Z"}
    (folder / "chat.jsonl").write_text(json.dumps(chat))
    in_process("import", folder / "chat.jsonl", "--store", store.location, "--agent", "returns")
