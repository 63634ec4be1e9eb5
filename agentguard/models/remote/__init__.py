"""What every back end that talks to a server shares."""

from agentguard.models.remote.fanout import Reply, draw_concurrently
from agentguard.models.remote.framework import FrameworkModel
from agentguard.models.remote.logprobs import sample_from
from agentguard.models.remote.optional_params import RejectedParams
from agentguard.models.remote.provider_tools import (
    check_repeatable,
    check_request,
    provider_tools_of,
)
from agentguard.models.remote.temperature import Warming

__all__ = [
    "FrameworkModel",
    "RejectedParams",
    "Reply",
    "Warming",
    "check_repeatable",
    "check_request",
    "draw_concurrently",
    "provider_tools_of",
    "sample_from",
]
