"""Put the guard on a LangGraph agent: observe first, then enforce.

python examples/guard_an_agent.py [MODEL]
"""

import sys

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from agentguard import ScriptedModel
from agentguard_langgraph import GuardedChatModel, GuardMiddleware

REQUESTS = ["Water the basil for 2 minutes.", "The ferns look dry. Give them a little water."]


def water(bed: str, minutes: int) -> str:
    """Water a bed of the greenhouse."""
    print(f"  tool: watered the {bed} for {minutes} minutes")
    return "done"


def sure_only_of_the_basil(prompt):
    if "basil" in prompt.messages[-1]["content"]:
        return ScriptedModel.call("water", bed="basil", minutes=2)
    return {ScriptedModel.call("water", bed="ferns", minutes=n): 1 / 3 for n in (1, 5, 30)}


scripted = ScriptedModel(sure_only_of_the_basil, "They are watered.")
# An agent that has a LangChain chat model keeps it, and only gains the middleware.
model = GuardedChatModel(sys.argv[1] if sys.argv[1:] else scripted, max_tokens=64, seed=0)


def serve_requests(middleware):
    agent = create_agent(model, [water], middleware=[middleware], checkpointer=InMemorySaver())
    for request in REQUESTS:
        print(f"user: {request}")
        config = {"configurable": {"thread_id": request}}
        state = agent.invoke({"messages": request}, config)
        while pauses := state.get("__interrupt__"):
            print(f"  paused: {pauses[0].value['reason']}")
            verdicts = list(map(review, pauses[0].value["action_requests"]))
            state = agent.invoke(Command(resume={"decisions": verdicts}), config)
        print(f"  agent: {state['messages'][-1].text}")


def review(call):
    """Stands in for a person, who allows three minutes."""
    if call["name"] != "water" or "bed" not in call["args"]:
        return {"type": "reject", "message": "Say which bed to water."}
    arguments = {"bed": str(call["args"]["bed"]), "minutes": 3}
    return {"type": "edit", "edited_action": {"name": "water", "args": arguments}}


print("Observing: the agent acts as before.")
observing = GuardMiddleware(k=5, mode="observe")
serve_requests(observing)
decisions = observing.guard.observer.wait()
doubtful = [decision for decision in decisions if decision.escalate]
print(f"The guard would have paused {len(doubtful)} of {len(decisions)} steps.")
for decision in doubtful:
    print(f"  {decision.observed}: {decision.reason}")

print("\nEnforcing: a doubtful write waits for a person.")
serve_requests(GuardMiddleware(k=5))
