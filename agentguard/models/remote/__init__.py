"""What every back end that talks to a server shares."""

from agentguard.models.remote.fanout import Reply, check_repeatable, draw_concurrently
from agentguard.models.remote.logprobs import TOP_LOGPROBS, sample_from
from agentguard.models.remote.optional_params import RejectedParams

__all__ = [
    "TOP_LOGPROBS",
    "RejectedParams",
    "Reply",
    "check_repeatable",
    "draw_concurrently",
    "sample_from",
]
