import random
from itertools import combinations, product

from agentguard.pages.goal_map import map_layout


def test_no_label_covers_a_bubble_or_another_label():
    rng = random.Random(0)
    goals = [
        {"id": n, "name": "word " * (n % 20), "conversations": n}
        | {"x": rng.random(), "y": rng.random()}
        for n in range(1, 80)
    ]
    drawn = map_layout(goals)
    labels, bubbles = ([box for _, box in drawn[part]] for part in ("labels", "bubbles"))
    assert len(labels) > 10
    assert not any(a.overlaps(b) for a, b in [*product(labels, bubbles), *combinations(labels, 2)])
