"""Whether a reader who knows nothing else can match goals' names to their examples.

python benchmarks/goal_names.py sheet SHEET.md KEY.json    # Give only the sheet to the reader.
python benchmarks/goal_names.py score ANSWERS.json KEY.json
"""

import json
import random
import string
import sys
from pathlib import Path

from harness import table
from logs import load, written

from agentguard.analysis import analyze
from agentguard.analysis.summary.statistics import rate
from agentguard.store.analyses import NO_REQUEST

SETS = ("banking77", "star", "workbench", "tau_bench", "intercode_sql_bash")
MOST_GOALS = 20
INSTRUCTIONS = """# Match each group of requests to its name

Each part has a list of names, and as many groups of requests that users made. Every name belongs to
exactly one group of its part. Answer with one JSON object with the letter of the name for each
group, such as {"1.1": "C", "1.2": "A"}.
"""


def users_words(conversation):
    said = (m["content"] or "" for m in conversation["messages"] if m["role"] == "user")
    return " ".join(" / ".join(said).split())[:300]


def sheet(sheet_path, key_path):
    """Each goal shows the examples that the dashboard shows, and two more at random."""
    rng, lines, key = random.Random(0), [INSTRUCTIONS], {}
    for part, name in enumerate(SETS, 1):
        conversations = {c["id"]: c for c in load(name)}
        analysis = analyze(written(conversations.values()))
        goals = sorted((g for g in analysis.goals if g.id != NO_REQUEST), key=lambda g: g.id)
        goals = rng.sample(goals, min(MOST_GOALS, len(goals)))
        names = rng.sample([goal.name for goal in goals], len(goals))
        letters = dict(zip(names, string.ascii_uppercase, strict=False))
        lines += [f"## Part {part}\n", *(f"{letters[name]}. {name}" for name in names), ""]
        for number, goal in enumerate(goals, 1):
            own = (f.id for f in analysis.conversations if f.goal == goal.id)
            others = sorted(set(own) - set(goal.example_ids))
            shown = goal.example_ids + rng.sample(others, min(2, len(others)))
            lines += [f"Group {part}.{number}"]
            lines += [*(f"- {users_words(conversations[id])}" for id in shown), ""]
            key.setdefault(name, {})[f"{part}.{number}"] = letters[goal.name]
    Path(sheet_path).write_text("\n".join(lines))
    Path(key_path).write_text(json.dumps(key))


def score(answers_path, key_path):
    answers, key = (json.loads(Path(path).read_text()) for path in (answers_path, key_path))
    right = {name: [answers.get(g) == a for g, a in own.items()] for name, own in key.items()}
    right["all five"] = [is_right for some in right.values() for is_right in some]
    rows = [[name, len(some), rate(some)] for name, some in right.items()]
    table(["set", "goals", "matched"], rows, name="goal-names")


if __name__ == "__main__":
    {"sheet": sheet, "score": score}[sys.argv[1]](*sys.argv[2:])
