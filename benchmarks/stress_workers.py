"""One process of the stress run: agents of one kind, or a reviewer. `stress.py` starts it."""

import json
import os
import random
import sqlite3
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx2
import openai
from stress_ledger import Ledger

from agentguard import Guard, InputError, ReviewQueue, StoreError
from agentguard.reviews import AlreadyClosedError
from agentguard_openai import wrap
from testkit import chats, shop

REFUNDS_EACH = 5
AT_ONCE = 8
K = 3
HOLD_SECONDS = 60
TOKEN = "stress"
ROUND_SECONDS = 0.25
TOOL_SECONDS = 0.05
PATIENCE_SECONDS = 150


class Worker:
    def __init__(self, role, name, folder, store, *urls):
        self.role, self.name, self.store, self.urls = role, name, store, urls
        self.folder = Path(folder)
        self.ledger = Ledger(self.folder)

    def goes_on(self):
        return not (self.folder / "stop").exists()

    def persist(self, attempt, *arguments):
        """Try again after any error, as an application would. The ledger keeps its kind."""
        until = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < until:
            try:
                return attempt(*arguments)
            except Exception as error:
                self.ledger.add("error", kind=type(error).__name__, text=str(error)[:200])
                time.sleep(0.3)
        raise TimeoutError


class Agents(Worker):
    guard = None

    def run(self):
        left = self.left_unfinished()
        with ThreadPoolExecutor(AT_ONCE + len(left)) as pool:
            tasks = [pool.submit(self.finish, id) for id in left]
            for task in tasks + [pool.submit(self.keep_talking) for _ in range(AT_ONCE)]:
                task.result()

    def left_unfinished(self):
        return []

    def keep_talking(self):
        while self.goes_on():
            id = f"{self.name}-{uuid.uuid4().hex[:12]}"
            self.ledger.add("began", conversation=id, role=self.role, worker=self.name)
            self.finish(id)

    def finish(self, id):
        self.ledger.add("ended", conversation=id, unknown=self.converse(id))
        asked = time.time()
        if self.guard and self.guard.flush():
            self.ledger.add("flushed", asked=asked)

    def new_guard(self, **settings):
        def note(decision):
            self.ledger.add("step", id=decision.id)

        return Guard(k=K, store=self.store, on_decision=note, **settings)

    def refund(self, call, order, amount):
        self.ledger.add("ran", call=call, order=order, amount=amount)
        time.sleep(TOOL_SECONDS)
        return "refunded"


class Clients(Agents):
    """An agent's own loop over the OpenAI SDK. A kill ends its conversations."""

    def converse(self, id):
        messages = [chats.user(id)]
        for _ in range(REFUNDS_EACH + 1):
            text, calls = self.persist(self.ask, id, messages)
            for call in calls or ():
                arguments = json.loads(call.function.arguments)
                result = self.refund(call.id, **arguments)
                messages += [chats.calls("refund", call.id, **arguments)]
                messages += [chats.result(result, call.id)]
            if not calls:
                messages += [chats.says(text), chats.user("Go on.")]
        return []

    def ask(self, id, messages):
        completions = random.choice(self.clients).chat.completions
        request = {"model": "m", "messages": messages, "tools": shop.TOOLS}
        request["extra_headers"] = {"x-agentguard-conversation": id}
        if random.random() < 0.5:
            completion = completions.create(**request)
        else:
            with completions.stream(**request) as stream:
                completion = stream.get_final_completion()
        return completion.choices[0].message.content, completion.choices[0].message.tool_calls


class Wrapped(Clients):
    def run(self):
        self.guard = self.new_guard(hold=HOLD_SECONDS)
        self.clients = [wrap(openai.OpenAI(base_url=self.urls[0], api_key=TOKEN), self.guard)]
        super().run()


class Proxied(Clients):
    """Each request goes to either proxy, and each conversation also sends one span."""

    def run(self):
        self.clients = [openai.OpenAI(base_url=url, api_key=TOKEN) for url in self.urls]
        self.http = httpx2.Client(headers={"authorization": f"Bearer {TOKEN}"}, timeout=60)
        super().run()

    def converse(self, id):
        session, number = f"spans-{id}", random.getrandbits(60)
        named = {"session.id": session}
        body = chats.otlp(chats.span(number, 1, 0, [chats.user(id)], chats.says("Hi."), **named))
        self.persist(
            lambda: self.http.post(
                f"{random.choice(self.urls)}/traces", json=body
            ).raise_for_status()
        )
        self.ledger.add("exported", session=session)
        return super().converse(id)


class Threads(Agents):
    """LangGraph threads. After a kill, the next process takes them up from their checkpoints."""

    def run(self):
        from langchain.agents import create_agent
        from langchain.tools import ToolRuntime
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.sqlite import SqliteSaver

        from agentguard_langgraph import GuardMiddleware

        def refund(order: str, amount: int, runtime: ToolRuntime) -> str:
            """Refund an order."""
            return self.refund(runtime.tool_call_id, order, amount)

        self.guard = self.new_guard()
        checkpoints = sqlite3.connect(self.folder / f"{self.name}.db", check_same_thread=False)
        checkpoints.execute("PRAGMA synchronous = OFF")  # Processes die here, but not the machine.
        self.agent = create_agent(
            ChatOpenAI(model="m", base_url=self.urls[0], api_key=TOKEN),
            [refund],
            middleware=[GuardMiddleware(self.guard)],
            checkpointer=SqliteSaver(checkpoints),
        )
        super().run()

    def left_unfinished(self):
        events = self.ledger.news()
        began = {e.conversation for e in events if e.event == "began" and e.worker == self.name}
        return began - {e.conversation for e in events if e.event == "ended"}

    def converse(self, id):
        config = {"configurable": {"thread_id": id}}
        while (state := self.agent.get_state(config)).tasks or not state.values:
            self.persist(self.advance, config)
        messages = state.values["messages"]
        calls = {c["id"]: c["args"] for m in messages for c in getattr(m, "tool_calls", ())}
        return [calls[m.tool_call_id]["order"] for m in messages if "may have run" in m.text]

    def advance(self, config):
        from langgraph.types import Command

        from agentguard_langgraph import resume

        state, id = self.agent.get_state(config), config["configurable"]["thread_id"]
        if not state.interrupts:
            self.agent.invoke(None if state.values else {"messages": id}, config)
            return
        (pause,) = state.interrupts
        item, refund = pause.value["decision_id"], pause.value["action_requests"][0]["args"]
        self.ledger.add("paused", item=item)
        # Only the last: a Command that comes late runs a thread's later steps, in LangGraph itself.
        if refund["order"].endswith(f"/{REFUNDS_EACH - 1}"):
            self.ledger.add("offered", item=item, reviewer="application", refund=refund)
            command = Command(resume={pause.id: {"decisions": [{"type": "approve"}]}})
            twice_at_once(lambda: self.agent.invoke(command, config))
        else:
            twice_at_once(lambda: resume(self.agent, config, self.store, timeout=HOLD_SECONDS))


def twice_at_once(function):
    """One of the two is meant to be refused."""
    with ThreadPoolExecutor(2) as pool:
        errors = [task.exception() for task in [pool.submit(function), pool.submit(function)]]
    if all(errors):
        raise min(errors, key=lambda error: isinstance(error, InputError))


class Reviewer(Worker):
    """All look at the same moments and go for the oldest item, so that they often meet on one."""

    def run(self):
        self.queue = ReviewQueue(self.store)
        while True:
            with suppress(StoreError):
                for item in self.queue.pending():
                    self.review(item)
            time.sleep(ROUND_SECONDS - time.time() % ROUND_SECONDS)

    def review(self, item):
        proposed = item.decision.action.tool_calls[0].arguments
        edited = proposed | {"amount": random.randrange(10**6)}
        options = enumerate(item.decision.candidates)
        index, calls = [(at, c.action.tool_calls) for at, c in options if c.action.tool_calls][-1]
        refund, verdict = random.choice(
            [
                (proposed, {"type": "approve"}),
                (calls[0].arguments, {"type": "pick", "index": index}),
                (edited, {"type": "edit", "arguments": [edited]}),
                (None, {"type": "reject"}),
                (None, {"type": "respond", "message": "It was paid in cash."}),
            ]
        )
        signed = {"item": item.id, "reviewer": os.urandom(4).hex()}
        self.ledger.add("offered", refund=refund, **signed)
        try:
            self.queue.decide(item.id, reviewer=signed["reviewer"], **verdict)
        except AlreadyClosedError:
            self.ledger.add("too late", **signed)
        else:
            self.ledger.add("accepted", **signed)


if __name__ == "__main__":
    roles = {"langgraph": Threads, "wrapped": Wrapped, "proxied": Proxied, "reviewer": Reviewer}
    roles[sys.argv[1]](*sys.argv[1:]).run()
