"""The vLLM back end's tree search, on a tiny network. test_real_servers.py covers vLLM itself."""

import pytest
import torch

from agentguard import Budget, Guard, ModelError
from agentguard._internal.flow import Call
from agentguard.models.chat_format import ChatFormat, TokenizerCodec
from agentguard.models.vllm import VllmModel
from agentguard.models.vllm.engine import Completion, token_of
from testkit import tiny_models

PROMPT = "abcdeedcbaabab"


class PlainEngine:
    """Decodes with ordinary forward passes, and reports what vLLM reports."""

    def __init__(self, network):
        self.network = network
        self.format = ChatFormat(TokenizerCodec(tiny_models.tokenizer()), 512)

    def complete(self, job, meter):
        torch.manual_seed(job.seed or 0)
        return (
            yield Call(lambda: [self._one(ids, job) for ids in job.prompts for _ in range(job.n)])
        )

    def _one(self, ids, job):
        tokens = []
        while len(tokens) < job.max_tokens and not (tokens and tokens[-1].id == tiny_models.END):
            row = tiny_models.plain_logprobs(self.network, ids + [token.id for token in tokens])[-1]
            id = int(
                (row / job.temperature).softmax(-1).multinomial(1)
                if job.temperature
                else row.argmax()
            )
            tokens.append(token_of(id, row[id].item(), dict(enumerate(row.tolist()))))
        return Completion(tokens, *[tokens[-1].id == tiny_models.END] * 2)


@pytest.fixture
def models(provider):
    local, network = tiny_models.build()
    remote = VllmModel("tiny", base_url=provider.url)
    remote._engine = PlainEngine(network)
    return local, remote


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("k", [1, 8])
def test_the_tree_equals_the_local_engines_in_few_round_trips(models, seed, k):
    settings = {"alpha": 0.005, "max_tokens": 5, "seed": seed, "k": k}
    local, remote = (Guard(model, **settings).decide(PROMPT) for model in models)
    ours, theirs = (
        {(x.text, x.finished): x.probability for x in d.tree.leaves} for d in (local, remote)
    )
    assert theirs == pytest.approx(ours, rel=1e-3)
    assert remote.usage.requests <= 7 < remote.tree.leaf_count


def test_budgets_cut_the_tree(models):
    for limit in ({"budget": Budget(requests=2)}, {"max_nodes": 10}):
        decision = Guard(models[1], alpha=0.005, max_tokens=5, seed=0, **limit).decide(PROMPT)
        assert decision.tree.cut
        assert decision.usage.requests <= 2


def test_a_server_that_is_not_vllm_is_named(provider):
    provider.faults = [404]
    with pytest.raises(ModelError, match="use openai:m"):
        Guard("vllm:m", base_url=provider.url).decide("Hello")
