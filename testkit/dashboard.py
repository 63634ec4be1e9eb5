"""Serving the dashboard, and filling its inbox."""

from contextlib import contextmanager

from agentguard import Guard, ScriptedModel
from agentguard.web import build_app
from testkit.agents import Shop
from testkit.chats import user
from testkit.provider import served
from testkit.shop import refund

PAGES = ["/", "/inbox", "/inbox?audits=1", "/conversations", "/goals", "/calibration"]


API = ["/api/overview", "/api/reviews", "/api/conversations", "/api/goals", "/api/calibration"]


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
