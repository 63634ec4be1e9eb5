"""Label audited writes, calibrate the threshold on them, and review what then escalates.

python examples/calibrate_and_review.py [MODEL]
"""

import random
import sys
from tempfile import TemporaryDirectory

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from agentguard import ReviewQueue, ScriptedModel, Store, calibrate
from agentguard_langgraph import GuardedChatModel, GuardMiddleware, resume

watered = {}


def water(bed: int, minutes: int) -> str:
    """Water a bed of the greenhouse."""
    watered[bed] = minutes
    return "done"


def wanted(bed):
    return {"bed": bed, "minutes": 2 + bed % 7}


def right_when_sure(prompt):
    bed = int(prompt.messages[-1]["content"].split()[2])
    dice, minutes = random.Random(bed), wanted(bed)["minutes"]
    sure = dice.uniform(0.5, 0.99)
    guesses = [minutes, 10 * minutes] if dice.random() < 2 * sure - 0.6 else [10 * minutes, minutes]
    first, second = (ScriptedModel.call("water", bed=bed, minutes=n) for n in guesses)
    return {first: sure, second: 1 - sure}


def start(middleware, beds):
    agent = create_agent(model, [water], middleware=[middleware], checkpointer=InMemorySaver())
    for bed in beds:
        request = "Water bed {bed} for {minutes} minutes.".format(**wanted(bed))
        agent.invoke({"messages": request}, {"configurable": {"thread_id": str(bed)}})
    middleware.guard.flush()
    return agent


def is_right(item):
    """Stands in for a person at `agentguard review`."""
    calls = item.decision.action.tool_calls
    return [call.arguments for call in calls] == [wanted(int(item.conversation_id))]


folder = TemporaryDirectory()
store = Store(f"{folder.name}/greenhouse.db")
queue = ReviewQueue(store)
scripted = ScriptedModel(right_when_sure, "It is watered.")
model = GuardedChatModel(sys.argv[1] if sys.argv[1:] else scripted, seed=0)

# Every write is audited here. With real traffic a few in a hundred are enough.
start(GuardMiddleware(store=store, mode="observe", audit_rate=1), range(120))
for item in queue.audits(limit=1000):
    queue.label(item.id, is_right(item), reviewer="example")
calibration = calibrate(store, risk=0.1)
print(calibration, end="\n\n")

new_beds = range(200, 220)
agent = start(GuardMiddleware(store=store, calibration=calibration), new_beds)
for item in queue.pending():
    if is_right(item):
        queue.decide(item.id, "approve", reviewer="example")
    else:
        queue.decide(
            item.id, "edit", arguments=[wanted(int(item.conversation_id))], reviewer="example"
        )
    print(f"{queue.get(item.id).verdict.type:8}{item.decision.action}: {item.decision.reason}")
    resume(agent, {"configurable": {"thread_id": item.conversation_id}}, store)

right = sum(watered.get(bed) == wanted(bed)["minutes"] for bed in new_beds)
print(f"\n{right} of {len(new_beds)} new beds got the water that was asked for.")
