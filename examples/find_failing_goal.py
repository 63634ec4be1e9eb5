"""Import a week of traces, and find the goal that the agent fails most.

python examples/find_failing_goal.py [FILE]
"""

import json
import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from agentguard import Store
from agentguard.analysis import analyze

WATER = ["Water the {}", "Could you give the {} some water?", "The {} are dry and need watering"]
LIGHT = ["Turn on the grow lights", "The {} need more light", "Can you switch on the lamps?"]
SUPPLIES = ["Order more compost", "We are running out of potting soil", "Buy fertiliser for the {}"]
SENSOR = [
    "Calibrate the humidity sensor",
    "The humidity reading by the {} looks wrong",
    "I think the moisture sensor is broken",
]
# Each goal's share of users who leave before the end, and what they ask for.
GOALS = [(0.05, WATER), (0.05, LIGHT), (0.1, SUPPLIES), (0.5, SENSOR)]
PLANTS = ["seedlings", "tomatoes", "ferns", "orchids", "peppers"]
GREETINGS = ["", "Hi! ", "Good morning. "]


def conversation(dice):
    leaving, requests = dice.choice(GOALS)
    said = [
        dice.choice(GREETINGS) + dice.choice(requests).format(dice.choice(PLANTS)),
        "In which greenhouse?",
        f"Number {dice.randint(1, 9)}",
        "Shall I go ahead?",
        "Yes",
        dice.choice(["That is done.", "Done. Have a good day."]),
    ]
    kept = said[: dice.choice([2, 4])] if dice.random() < leaving else said
    return [
        {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(kept)
    ]


def write_week(path, count=300):
    dice, monday = random.Random(0), datetime(2026, 6, 1, tzinfo=UTC)
    with path.open("w") as file:
        for number in range(count):
            time = (monday + timedelta(weeks=number / count)).isoformat()
            record = {"id": f"chat-{number}", "timestamp": time, "messages": conversation(dice)}
            print(json.dumps(record), file=file)
    return path


folder = TemporaryDirectory()
store = Store(Path(folder.name, "week.db"))
imported = store.import_files(sys.argv[1:] or write_week(Path(folder.name, "week.jsonl")))
for fault in imported.faults:
    print(f"Skipped {fault}", file=sys.stderr)

analysis = analyze(store)
print(analysis)

worst = analysis.goals[0]
unfinished = [
    c.id for c in analysis.conversations if c.goal == worst.id and c.status == "unfinished"
]
if unfinished:
    print(
        f"\nFails most: {worst.name}, with {worst.unfinished} of {worst.conversations} unfinished."
    )
    for message in store.get(unfinished[0]).messages:
        print(f"  {message['role']}: {message['content']}")
