"""The prompts of the step benchmarks. The engine is tuned on "dev", and reported on "test"."""

import json
import random
from dataclasses import dataclass

_BASH_SYSTEM = "Answer each request with one Bash command in a code block, and nothing else."
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


@dataclass
class Step:
    messages: list
    tools: list
    max_tokens: int
    extract: str | None = None


def _split(items, split):
    items = list(items)
    random.Random(0).shuffle(items)
    return items[: len(items) // 4] if split == "dev" else items[len(items) // 4 :]


def _bash_tasks(data, split):
    files = sorted((data / "bash").glob("nl2bash_fs_*.json"))
    return _split((task for file in files for task in json.loads(file.read_text())), split)


def _turn(request, command):
    return [
        {"role": "user", "content": request},
        {"role": "assistant", "content": f"```bash\n{command}\n```"},
    ]


def bash(data, split, count):
    """Single steps after worked examples, about 800 tokens in all."""
    examples = [{"role": "system", "content": _BASH_SYSTEM}]
    for task in _bash_tasks(data, "dev")[-14:]:
        examples += _turn(task["query"], task["gold"])
    return [
        [Step([*examples, {"role": "user", "content": task["query"]}], [], 32, "code")]
        for task in _bash_tasks(data, split)[:count]
    ]


def _json_schema(schema):
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    result = {key: _json_schema(value) for key, value in schema.items()}
    if kind == "any":
        del result["type"]
    elif isinstance(kind, str):
        result["type"] = _JSON_TYPES.get(kind, kind)
    return result


def bfcl(data, split, count):
    """Single tool calls, from BFCL's simple and multiple categories."""
    files = [data / "bfcl" / f"BFCL_v4_{kind}.json" for kind in ("simple_python", "multiple")]
    lines = (line for file in files for line in file.read_text().splitlines())
    return [
        [
            Step(
                task["question"][0],
                [{"type": "function", "function": _json_schema(f)} for f in task["function"]],
                128,
            )
        ]
        for task in map(json.loads, _split(lines, split)[:count])
    ]


def listing(rng, lines):
    """Command output of about 17 tokens a line."""
    words = ["report", "backup", "notes", "server", "build", "index", "draft", "cache"]
    return "\n".join(
        f"{rng.randrange(10**4, 10**5)} /srv/{rng.choice(words)}/{rng.choice(words)}_{i:02}.log"
        for i in range(lines)
    )


def episode(data, split, count):
    """Ten steps whose history grows to about 4,000 tokens. Everyone is given the same history."""
    tasks, episodes = iter(_bash_tasks(data, split)[::-1]), []
    for number in range(count):
        rng = random.Random(number)
        history, steps = [{"role": "system", "content": _BASH_SYSTEM}], []
        for _ in range(10):
            task = next(tasks)
            request = f"Output:\n{listing(rng, 18)}\n\nNext request: {task['query']}"
            asked, answer = _turn(request, task["gold"])
            steps.append(Step([*history, asked], [], 32, "code"))
            history += [asked, answer]
        episodes.append(steps)
    return episodes


WORKLOADS = {"bash": bash, "bfcl": bfcl, "episode": episode}
