"""What every back end that talks to a server shares."""

from agentguard.models.remote.fanout import Reply, draw_concurrently, refuse_unasked_hosted_tools
from agentguard.models.remote.logprobs import TOP_LOGPROBS, sample_from
from agentguard.models.remote.refusals import Refusals

__all__ = [
    "TOP_LOGPROBS",
    "Refusals",
    "Reply",
    "draw_concurrently",
    "refuse_unasked_hosted_tools",
    "sample_from",
]
