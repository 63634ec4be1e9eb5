"""UQLM's scorers on given samples: JSON in, JSON out. It runs in UQLM's own environment."""

import json
import sys

from uqlm.black_box import MatchScorer
from uqlm.white_box.sampled_logprobs import SampledLogprobsScorer
from uqlm.white_box.single_logprobs import SingleLogprobsScorer

steps = json.load(sys.stdin)
texts, tokens = ([step["chosen"][part] for step in steps] for part in ("text", "tokens"))
other_texts, other_tokens = (
    [[sample[part] for sample in step["samples"]] for step in steps] for part in ("text", "tokens")
)
sampled = SampledLogprobsScorer(["monte_carlo_probability"])
scores = {
    **SingleLogprobsScorer().evaluate(tokens),
    "monte_carlo_probability": sampled.monte_carlo_probability(texts, tokens, other_tokens),
    "exact_match": MatchScorer().evaluate(texts, other_texts),
}
print(json.dumps({name: list(map(float, values)) for name, values in scores.items()}))
