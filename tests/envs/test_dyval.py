from collections import Counter

import networkx
import pytest

from agentguard import InputError
from agentguard_envs import make
from agentguard_envs.dyval import TASKS, Task, generate, is_right
from testkit.dyval_solver import solve


@pytest.mark.parametrize("level", ["D1", "D2", "D3", "D4"])
@pytest.mark.parametrize("task", TASKS)
def test_an_independent_solver_confirms_the_labels(task, level):
    harder = {"order": "random", "distractors": 2}
    harder |= {
        k: v for k, v in {"extra_links": 1, "unsolvable": 0.3}.items() if k in TASKS[task].options
    }
    for problem in [*generate(task, level, 30), *generate(task, level, 30, seed=1, **harder)]:
        assert is_right(solve(problem.text), problem.answer), problem.text
        assert is_right(problem.solution, problem.answer)


@pytest.mark.parametrize("task", [name for name, task in TASKS.items() if task.labels])
def test_labels_are_balanced(task):
    counts = Counter(problem.answer for problem in generate(task, "D2", 60))
    assert counts == dict.fromkeys(TASKS[task].labels, 60 // len(TASKS[task].labels))


def test_nothing_repeats_until_the_space_is_used_up():
    shapes = [repr(p.graph.nodes(data=True)) for p in generate("boolean", "D1", 30)]
    assert len(set(shapes[:10])) == len(set(shapes)) == 10
    assert len({repr(p.graph.nodes(data=True)) for p in generate("arithmetic", "D1", 200)}) == 200


def test_a_seed_repeats_and_every_order_describes_the_same_problem():
    forward, again, backward = (
        next(generate("arithmetic", "D3", seed=5, order=o))
        for o in ("topological", "topological", "reversed")
    )
    assert forward.prompt == again.prompt
    assert forward.text.split("\n")[:-1] == backward.text.split("\n")[-2::-1]
    assert next(generate("arithmetic", "D3", seed=6)).prompt != forward.prompt


def test_few_shot_prompts_hold_worked_examples():
    problem = next(generate("max-sum-path", prompt="few-shot"))
    assert problem.prompt.count("Example:") == 3
    assert problem.text in problem.prompt


@pytest.mark.parametrize(
    ("reply", "answer", "right"),
    [
        ("between <<< and >>> it is <<<1,200>>>", "1200", True),
        ("<<<1/3>>> no, <<<3>>>", "0.33333333", True),
        ("<<<1,2>>>", "12", False),
        ("<<<x = 1, y = -2.0>>>", "1 -2", True),
        ("<<<y=1, x=2>>>", "1 2", False),
        ("<<<n/a>>>", "N/A", True),
        ("<<<0>>>", "0.0001", False),
        ("<<<1e999999999>>>", "1", False),
        ("<<<1/0>>>", "1", False),
    ],
)
def test_grading(reply, answer, right):
    assert is_right(reply, answer) is right


def test_users_add_a_task():
    def chain(rng, complexity):
        graph = networkx.path_graph(rng.randint(2, 9), networkx.DiGraph).reverse()
        graph.graph["answer"] = str(len(graph))
        return graph

    task = Task(
        "queue",
        chain,
        describe=lambda graph, node, name: f"{name(node)} is in the queue.",
        question=lambda graph, name: "How many are there?",
        constraints=[lambda graph: len(graph) % 2 == 0],
    )
    env = make("dyval", task=task, count=4)
    for id in env.tasks():
        count = env.reset(options={"task": id})[0]["messages"][-1]["content"].count("queue")
        assert (count % 2, env.step(str(count))[1]) == (0, 1)


@pytest.mark.parametrize(
    "options", [{"task": "sums"}, {"level": "D5"}, {"task": "deductive", "extra_links": 1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError):
        generate(**{"task": "boolean"} | options)


def test_abductive_problems_do_not_repeat_until_the_space_is_used_up():
    graphs = [problem.graph for problem in generate("abductive", "D3", 60)]
    assert len({repr((graph.graph, graph.nodes(data=True))) for graph in graphs}) == 60
