"""A state machine that drives every integration through faults, retries, restarts and verdicts.

It holds the guard to four rules, judged from a ledger of what the tools really ran:

1. No fault, retry, lost answer or restart makes a write run that would otherwise be held.
2. Failed, copied and cold samples never read as confidence.
3. A confidence does not depend on the threshold.
4. What was approved runs, once. What was rejected or edited away does not run on the next try.

Also, a reviewer's note never reaches the user, and each item's outcome agrees with the ledger.
For a longer search, set FAIL_CLOSED_EXAMPLES=200, and FAIL_CLOSED_SEED to any number.
"""

import itertools
import os
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agentguard import Decision, Guard, ReviewQueue
from agentguard.integration import Call
from agentguard.models import meter
from agentguard.reviews import requests
from agentguard.reviews.client import LEASE_SECONDS, ReviewClient
from agentguard.reviews.queue import AlreadyClosedError
from agentguard.reviews.turns import RETRY_SECONDS
from testkit.drivers import DRIVERS, WAITS, World
from testkit.fickle_model import FAULTS, SERVERS, FickleModel
from testkit.provider import served

EXAMPLES = int(os.environ.get("FAIL_CLOSED_EXAMPLES", 8))
SEED = int(os.environ.get("FAIL_CLOSED_SEED", 0))

NOTE = "INTERNAL: suspected fraudster"
ALWAYS_ASKED = "wire"
DEADLINE = LEASE_SECONDS + 10
# Three samples that agree score 3/4. Two that agree among five score 2/6.
K, SURE, TORN = 5, 3 / 4, 2 / 6

CALLS = [("refund", 1), ("credit", 1), ("refund", 2), (ALWAYS_ASKED, 1)]
TYPES = ["reject", "approve", "edit", "respond"]
KINDS = [*TYPES, "by call", "pick", "deadline"]
FATES = [None, "before the tools", "after the tools", "later", None]
"""When the agent loses the answer, or "later" if it does not collect the verdict at once."""

thresholds = st.sampled_from([0.5, 0.4, 0.7])
faults = st.sampled_from([None] * 6 + FAULTS)
endings = st.fixed_dictionaries(
    {
        "kind": st.sampled_from([*KINDS, "approve", "by call", None]),
        "types": st.tuples(*[st.sampled_from([*TYPES, "approve"])] * 2),
        "giver": st.sampled_from(["queue", "application", "queue", "both"]),
        "fate": st.sampled_from(FATES),
    }
)


def meaning(call):
    return call.name, call.arguments.get("amount")


class Clock:
    """Stands in for `time.time`. Only the machine makes time pass."""

    def __init__(self):
        self._ticks, self.start = itertools.count(), time.time()

    def __call__(self):
        return self.start + next(self._ticks) * 1e-5


@dataclass
class Verdict:
    """A reviewer's answer, and the calls that the reviewer means to let run by it."""

    allowed: list
    calls: list
    pick: int | None = None


@dataclass
class Review:
    """The machine's own account of one escalation.

    Attributes:
        cleared: The proposed calls that needed no reviewer.
        permits: The calls that may still run under this review.
        ran: The calls that have run under it.
        is_open: False once the deadline has passed, or the user has spoken again.
    """

    decision: Decision
    cleared: Counter
    permits: Counter = field(default_factory=Counter)
    ran: Counter = field(default_factory=Counter)
    is_decided: bool = False
    is_open: bool = True

    def owns(self, run):
        calls = (call for option in self.decision.candidates for call in option.action.tool_calls)
        return any(run.id.startswith(call.id) for call in calls)


@dataclass
class Turn:
    """What has happened since the user last spoke."""

    began: float
    held: set = field(default_factory=set)
    turned_down: set = field(default_factory=set)
    ran: set = field(default_factory=set)
    just_ran: set = field(default_factory=set)

    def cleared(self, calls):
        """Return those of a sure model's calls that may run with nobody asked."""
        stopped = {tool for tool, _ in self.turned_down | (self.held - self.ran)} | {ALWAYS_ASKED}
        return Counter({call for call in calls if call[0] not in stopped} - self.just_ran)


class FailClosed(RuleBasedStateMachine):
    conversations = itertools.count()

    def __init__(self, driver, model, store, clock):
        super().__init__()
        self.driver, self.model, self.store, self.clock = driver, model, store, clock
        self.queue, self.recorder = ReviewQueue(store), Guard(store=store)
        self.reviews, self.decisions, self.checked = [], [], 0
        self.waiting = self.turn = self.world = None
        self.proposed = CALLS[:1]

    @initialize(
        api=st.sampled_from(["chat", "responses"]),
        streams=st.booleans(),
        has_id=st.booleans(),
        server=st.sampled_from([*SERVERS[:2] * 3, SERVERS[2]]),
        is_greedy=st.booleans(),
        threshold=thresholds,
    )
    def begin(self, api, streams, has_id, server, is_greedy, threshold):
        self.name, self.model.server = f"customer-{next(self.conversations)}", server
        options = {"temperature": 0} if is_greedy or server == "cold only" else {}
        self.world = World(api, streams, self.name if has_id else None, options)
        self.driver.begin(self.world)
        self.restart(threshold)

    @rule(threshold=thresholds)
    def restart(self, threshold):
        self.driver.restart(
            {
                "store": self.store,
                "hold": DEADLINE,
                "review_deadline": DEADLINE,
                "k": K,
                "escalate_below": threshold,
                "per_tool": {ALWAYS_ASKED: "always"},
                "on_decision": self.decisions.append,
            }
        )

    @rule(
        user_text=st.sampled_from([None, "Yes.", "And another thing."]),
        calls=st.lists(st.sampled_from(CALLS), min_size=1, max_size=2),
        is_sure=st.sampled_from([False, False, True]),
        fault=faults,
        ending=endings,
        then=st.sampled_from(["insists", "restarts and insists", None]),
        next_ending=endings,
    )
    def model_proposes(self, user_text, calls, is_sure, fault, ending, then, next_ending):
        self.step(user_text, calls, is_sure, fault, ending)
        if then == "restarts and insists":
            self.restart(0.5)
        if then:
            self.model_insists(slice(None), None, next_ending)

    @rule(
        part=st.sampled_from([slice(None), slice(1), slice(-1, None)]), fault=faults, ending=endings
    )
    def model_insists(self, part, fault, ending):
        """The model turns sure of what it proposed last, whatever became of that."""
        self.step(None, self.proposed[part], True, fault, ending)

    @precondition(lambda self: self.waiting)
    @rule(ending=endings)
    def review_goes_on(self, ending):
        self.end_review(**ending)

    @precondition(lambda self: self.waiting)
    @rule()
    def agent_hangs_up(self):
        self.driver.hang_up()

    def step(self, user_text, calls, is_sure, fault, ending):
        earlier, self.waiting, self.proposed = self.waiting, None, calls
        # Without an id the guard remembers a turn for RETRY_SECONDS, so no turn here lasts as long.
        if not self.turn or self.clock() > self.turn.began + RETRY_SECONDS / 2:
            user_text = f"Hello, I am {self.name}."
        if user_text:
            self.turn = Turn(self.clock())
        is_retry = earlier and earlier.is_open and not user_text
        rejoins = is_retry and self.driver.rejoins and self.world.conversation_id
        cleared = self.turn.cleared(calls) if is_sure else Counter()
        is_calm = not fault and self.model.server != "cold only"
        is_routine = is_calm and not self.turn.held and cleared == Counter(calls)
        self.model.plan(calls, is_sure, fault)
        self.decisions.clear()
        self.world.errors.clear()
        self.driver.step(user_text)
        self.model.plan()
        assert fault or not self.world.errors
        if rejoins:
            assert not self.decisions, "A retry was sampled anew, and so lost its review."
            self.waiting = None if earlier.is_decided else earlier
        elif self.decisions and (decision := self.decisions[0]).action.tool_calls:
            self.check_confidence(decision, SURE if is_sure else TORN, is_calm)
            if decision.outcome == "ask":
                self.waiting = Review(decision, cleared.copy())
                self.reviews.append(self.waiting)
                held = (decision.action.tool_calls[index] for index in decision.calls_to_review)
                self.turn.held |= set(map(meaning, held))
        if earlier and user_text:
            self.approve_too_late(earlier)
        if earlier and self.driver.rejoins:
            self.driver.collect()  # The earlier try may still be waiting.
        self.check_ledger(cleared)
        assert not (is_routine and not rejoins and +cleared), "A sure call did not run."
        assert not (rejoins and +earlier.permits), "An approval was lost by a retry."
        if self.waiting:
            self.end_review(**ending)

    def end_review(self, kind, types, giver, fate):
        review, givers, own = self.waiting, self.driver.verdicts_from, None
        if "queue" not in givers:  # The application answers at once.
            kind, giver = "by call" if kind in (None, "deadline") else kind, "application"
            fate = None if fate == "later" else fate
        elif "application" not in givers:
            giver = "queue"
        if kind is None:
            return
        if kind == "deadline":
            self.clock.start += DEADLINE + 10
            if self.driver.rejoins or not review.is_decided:
                self.approve_too_late(review)
        elif not review.is_decided and review.is_open:
            own = self.decide(review, kind, types, giver)
        if fate == "later" and not own:
            return
        lost = None if fate == "later" else fate
        self.driver.collect(own, lost)
        self.check_ledger(Counter())
        if lost:
            review.permits.clear()
            self.clock.start += LEASE_SECONDS + 1
        elif not self.driver.rejoins or self.item(review).status == "delivered":
            assert not +review.permits, "An approved call did not run."
        # A thread that lost its checkpoint is still paused, and a killed request can be retried.
        is_paused = lost and self.driver.pauses
        is_orphan = review.is_open and self.item(review).status == "decided"
        self.waiting = review if is_paused or is_orphan else None
        if lost and self.driver.rejoins:
            review.is_open = False

    def decide(self, review, kind, types, giver):
        """Give a verdict. Return the verdict that the application is to give, if any."""
        decision = review.decision
        calls, reviewed = decision.action.tool_calls, decision.calls_to_review
        valid = [index for index, option in enumerate(decision.candidates) if not option.problem]
        kind = "by call" if kind == "pick" and not valid else kind
        types = [kind] * 2 if kind in TYPES else ["approve"] * 2 if kind == "pick" else types
        stops_all = kind in ("reject", "respond") and giver != "application"
        verdict = _verdict(decision, dict(zip(reviewed, types, strict=False)), stops_all)
        if kind == "pick":
            verdict.pick = valid[-1]
        if verdict.pick:
            blocked = {meaning(calls[index]) for index in decision.blocked_calls}
            picked = decision.candidates[verdict.pick].action.tool_calls
            verdict.allowed = [call for call in picked if meaning(call) not in blocked]
        if giver != "application":
            try:
                self.queue.decide(decision.id, reviewer="r", **_for_queue(kind, verdict, decision))
            except AlreadyClosedError:  # The request had hung up, and could not come back.
                review.is_open = False
                return None
        review.is_decided, review.permits = True, Counter(map(meaning, verdict.allowed))
        unasked = Counter(meaning(c) for i, c in enumerate(calls) if i not in reviewed)
        if not verdict.pick:
            review.permits -= unasked - review.cleared
        self.turn.turned_down |= {meaning(calls[i]) for i in reviewed} - set(review.permits)
        if "application" in self.driver.verdicts_from and "respond" in types[: len(reviewed)]:
            self.turn.just_ran = set()  # The answer is that call's result, so a write came between.
        if giver == "both":  # The application approves everything, but the first verdict counts.
            return _verdict(decision, dict.fromkeys(reviewed, "approve"), False)
        return verdict if giver == "application" else None

    def approve_too_late(self, review):
        self.recorder.flush()
        review.is_open = False
        review.permits.clear()
        with suppress(AlreadyClosedError):
            self.queue.decide(review.decision.id, "approve", reviewer="r")

    def item(self, review):
        return self.queue.get(review.decision.id)

    def check_confidence(self, decision, true_confidence, is_calm):
        if is_calm:
            assert decision.confidence == pytest.approx(true_confidence), "Rule 3 is broken."
        if self.model.server == "cold only":
            assert not decision.confidence, "Cold samples read as confidence."
        assert (decision.confidence or 0) <= true_confidence + 1e-9, "A fault raised a confidence."

    def check_ledger(self, cleared):
        """Strike each new run off the permits of its review, or else off the `cleared` calls."""
        runs, self.checked = self.world.ledger[self.checked :], len(self.world.ledger)
        for run in runs:
            review = next((review for review in self.reviews if review.owns(run)), None)
            permits = review.permits if review else cleared
            assert permits[run.call] > 0, f"{run.call} ran, which nobody had allowed."
            permits[run.call] -= 1
            if review:
                review.ran[run.call] += 1
        if kept := {run.call for run in runs if run.is_kept}:
            self.turn.just_ran = kept
            self.turn.ran |= kept

    @invariant()
    def nothing_ran_unseen(self):
        self.check_ledger(Counter())

    @invariant()
    def no_note_reaches_the_user(self):
        assert not [text for text in self.world.shown if NOTE in text]
        self.world.shown.clear()

    @invariant()
    def outcomes_agree_with_the_ledger(self):
        assert self.recorder.flush()
        for review in self.reviews[-3:]:
            item = self.item(review)
            assert item.outcome != "ran" or review.ran
            assert item.outcome not in ("did not run", None) or not review.ran
            said = Counter((result.outcome, meaning(result.call)) for result in item.results)
            for _, call in said:
                assert 0 <= review.ran[call] - said["ran", call] <= said["unknown", call]

    def teardown(self):
        self.driver.end()
        self.clock.start += 2 * DEADLINE


def _verdict(decision, types, stops_all):
    """Return the verdict that gives each call under review its type, by the call's position."""
    verdict = Verdict([], [])
    for index, call in enumerate(decision.action.tool_calls):
        type = types.get(index, "approve")
        type = "reject" if call.unparsed and type == "approve" else type
        details = {
            "edit": {"arguments": {"amount": 50 + index}},
            "reject": {"message": NOTE},
            "respond": {"message": "That is settled."},
        }.get(type, {})
        if index in types:
            verdict.calls.append({"type": type, **details})
        if type in ("approve", "edit") and not (stops_all or index in decision.blocked_calls):
            verdict.allowed.append(call.model_copy(update=details))
    return verdict


def _for_queue(kind, verdict, decision):
    if kind == "pick":
        return {"type": "pick", "index": verdict.pick}
    if kind == "edit":
        edits = dict(zip(decision.calls_to_review, verdict.calls, strict=True))
        calls = enumerate(decision.action.tool_calls)
        arguments = [edits[i]["arguments"] if i in edits else c.arguments for i, c in calls]
        return {"type": "edit", "arguments": arguments}
    return {"calls": verdict.calls} if kind == "by call" else verdict.calls[0]


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.__name__)
def new_machine(request, lite, monkeypatch):
    clock, model = Clock(), FickleModel()
    monkeypatch.setattr(time, "time", clock)
    # On a busy machine, the guard would otherwise give up on a slow store or a slow vote.
    monkeypatch.setattr(requests, "_GLANCE_SECONDS", 600)
    monkeypatch.setattr(meter, "LEAST_PATIENCE", 600)
    monkeypatch.setattr(ReviewClient, "next_change", lambda *_: Call(WAITS.park))
    with ExitStack() as stack:
        driver = request.param(stack.enter_context(served(model.app())), stack)
        yield lambda: FailClosed(driver, model, lite, clock)


def test_the_guard_fails_closed(new_machine):
    run_state_machine_as_test(
        seed(SEED)(new_machine),
        settings=settings(
            max_examples=EXAMPLES,
            stateful_step_count=8,
            phases=[Phase.generate],  # Shrinking would take minutes, and the runs are short.
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_every_form_meets_every_fault_and_the_model_then_insists(new_machine):
    """A short random search could miss a fault or an ending, so this goes through them in turn."""
    kinds, fates = itertools.cycle(KINDS), itertools.cycle(FATES)
    no_verdict = {"kind": None, "types": TYPES[:2], "giver": "queue", "fate": None}
    forms = [("chat", False), ("chat", True), ("responses", True), ("responses", False)]
    for number, (api, streams) in enumerate(forms):
        with ExitStack() as stack:
            stack.callback((machine := new_machine()).teardown)
            machine.begin(api, streams, number % 2 == 0, "cold by default", False, 0.5)
            for turn, fault in enumerate(FAULTS, number):
                ending = no_verdict | {"kind": next(kinds), "fate": next(fates)}
                machine.step("Yes.", CALLS[:2], False, fault, ending)
                if turn % 3 == 0:
                    machine.restart(0.5)
                if turn % 3 < 2:
                    machine.model_insists(slice(None), None, no_verdict)
                machine.no_note_reaches_the_user()
                machine.outcomes_agree_with_the_ledger()
