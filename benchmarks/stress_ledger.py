"""What the stressed agents and reviewers did, kept apart from the store, and checked against it."""

import json
import os
import time
import zlib
from collections import Counter, defaultdict
from types import SimpleNamespace

from agentguard import ReviewQueue

# How long before a crash an approval may have been on its way to the agent.
IN_FLIGHT_SECONDS = 5


def is_doubtful(order):
    """Whether the mock model's samples disagree, so that the refund must not run unasked."""
    return zlib.crc32(order.encode()) % 4 == 0


class Ledger:
    """Each event is one append to a file, which outlives a kill."""

    def __init__(self, folder):
        path = folder / "ledger.jsonl"
        self._writing = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._reading = path.open("rb")
        self._unfinished = b""

    def add(self, event, **facts):
        line = json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **facts})
        os.write(self._writing, f"{line}\n".encode())

    def news(self):
        *lines, self._unfinished = (self._unfinished + self._reading.read()).split(b"\n")
        return [SimpleNamespace(**json.loads(line)) for line in lines]


class Audit:
    def __init__(self, events, store):
        self.events = defaultdict(list)
        for event in events:
            self.events[event.event].append(event)
        self._store, queue = store, ReviewQueue(store)
        self._began = {event.conversation: event for event in self.events["began"]}
        self._killed = {event.victim for event in self.events["killed"]}
        self._paused = {event.item for event in self.events["paused"]}
        self.decisions = {d.id: d for id in self._began for d in store.decisions(id)}
        self.items = {item.id: item for id in self._began for item in queue.of_conversation(id)}
        self._reviewed_calls = {
            call.id
            for item in self.items.values()
            for candidate in item.decision.candidates
            for call in candidate.action.tool_calls
        }
        # A reviewer who was killed, or lost the connection, may have won without hearing so.
        self._approvals = [
            offer
            for offer in self.events["offered"]
            if offer.refund and self._winner(offer.item) == offer.reviewer
        ]
        self._runs = defaultdict(list)
        for run in self.events["ran"]:
            self._runs[run.order].append(run)

    def broken(self):
        """The offenders against each invariant."""
        approved = {(offer.refund["order"], offer.refund["amount"]) for offer in self._approvals}
        accepted = Counter(event.item for event in self.events["accepted"])
        ended = {event.conversation for event in self.events["ended"]}
        return {
            "actions run twice": [
                runs for runs in self._repeated() if not self._is_langgraphs_rerun(runs)
            ],
            "actions run unapproved": [
                run
                for run in self.events["ran"]
                if self._needs_approval(run) and (run.order, run.amount) not in approved
            ],
            "reviews with two accepted verdicts": [id for id, n in accepted.items() if n > 1],
            "acknowledged and lost": self._lost(),
            "approved and dropped": [o for o in self._not_run() if not self._was_cut_off(o)],
            "conversations stuck": [
                id
                for id, began in self._began.items()
                if id not in ended and (began.role == "langgraph" or began.pid not in self._killed)
            ],
        }

    def guarded_steps(self):
        guarded = (decision for decision in self.decisions.values() if decision.guarded)
        return Counter(self._began[decision.conversation_id].role for decision in guarded)

    def costs_of_crashes(self):
        return {
            "approvals cut off by a crash": sum(map(self._was_cut_off, self._not_run())),
            "unreviewed calls that LangGraph ran again after a kill": sum(
                map(self._is_langgraphs_rerun, self._repeated())
            ),
        }

    def _winner(self, id):
        return self.items[id].reviewer if id in self.items else None

    def _needs_approval(self, run):
        return is_doubtful(run.order) or run.call in self._reviewed_calls

    def _repeated(self):
        return [runs for runs in self._runs.values() if len(runs) > 1]

    def _is_langgraphs_rerun(self, runs):
        """It repeats a step whose checkpoint a kill prevented, with or without a guard."""
        killed = [run.pid for run in runs[:-1] if run.pid in self._killed]
        each_died = len({*killed, runs[-1].pid}) == len(runs)
        return each_died and not any(map(self._needs_approval, runs))

    def _lost(self):
        flushed = defaultdict(float)
        for event in self.events["flushed"]:
            flushed[event.pid] = max(flushed[event.pid], event.asked)
        steps = [step for step in self.events["step"] if step.time < flushed[step.pid]]
        reviews = [*self.events["paused"], *self.events["offered"]]
        return [
            *(step for step in steps if step.id not in self.decisions),
            *(review for review in reviews if review.item not in self.items),
            *(v for v in self.events["accepted"] if self._winner(v.item) != v.reviewer),
            *(span for span in self.events["exported"] if not self._store.get(span.session)),
        ]

    def _not_run(self):
        ran = {(run.order, run.amount) for run in self.events["ran"]}
        unique = {offer.item: offer for offer in self._approvals}.values()
        return [o for o in unique if (o.refund["order"], o.refund["amount"]) not in ran]

    def _was_cut_off(self, offer):
        item = self.items[offer.item]
        began = self._began[item.conversation_id]
        if began.role == "wrapped":
            return began.pid in self._killed
        # The others outlive a crash, and lose an approval only while it is being handed over.
        (outage,) = self.events["restarted"]
        role = "proxy" if began.role == "proxied" else began.role
        crashes = [kill.time for kill in self.events["killed"] if kill.role == role]
        if role == "langgraph":
            crashes.append(outage.since)
            if item.id not in self._paused:  # It was queued, but LangGraph never saved the step.
                return any(abs(at - item.created) < IN_FLIGHT_SECONDS for at in crashes)
            if not any(offer.refund["order"] in end.unknown for end in self.events["ended"]):
                return False
        until = item.decided + IN_FLIGHT_SECONDS
        if item.decided < outage.time and outage.since < until:
            until = outage.time + IN_FLIGHT_SECONDS
        return item.status in ("decided", "delivered", "expired") and any(
            item.created < at < until for at in crashes
        )
