"""What we know of providers beforehand, as data. To support a provider, add a line here.

A server that is not listed still works, because the back ends learn from its answers. An entry
saves the requests that the learning would take. A new kind of quirk also needs a field in
`Provider`, which `remote/hosted.py` reads.
"""

from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Literal
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Provider:
    """How one provider differs from a plain OpenAI-compatible server."""

    rejects: tuple[str, ...] = ()
    """Optional parameters that the provider never takes, so the guard does not add them."""
    unknown_defaults: tuple[str, ...] = ("temperature", "top_p", "top_k")
    """Sampling settings whose default may be near-greedy, so every vote sets them.

    vLLM, for one, takes all three from the model's generation_config.json.
    """


_NO_LOGPROBS = ("logprobs", "top_logprobs")
_TEMPERATURE_VARIES = ("temperature",)

PROVIDERS = {
    "api.openai.com": Provider(unknown_defaults=()),
    "*.api.openai.com": Provider(unknown_defaults=()),
    "*.openai.azure.com": Provider(unknown_defaults=_TEMPERATURE_VARIES),
    "api.anthropic.com": Provider(rejects=("n", *_NO_LOGPROBS), unknown_defaults=()),
    "generativelanguage.googleapis.com": Provider(unknown_defaults=_TEMPERATURE_VARIES),
    "api.groq.com": Provider(rejects=("n", *_NO_LOGPROBS), unknown_defaults=_TEMPERATURE_VARIES),
    "api.deepseek.com": Provider(rejects=("n",), unknown_defaults=_TEMPERATURE_VARIES),
    "api.mistral.ai": Provider(unknown_defaults=_TEMPERATURE_VARIES),
    "openrouter.ai": Provider(rejects=("n",), unknown_defaults=_TEMPERATURE_VARIES),
    ":11434": Provider(rejects=("n",)),  # Ollama.
}
"""Providers by a pattern for their host, or by their port."""


def entry_at(address: str) -> str | None:
    """Return the key in PROVIDERS that covers a base URL, if one does."""
    parts = urlsplit(address)
    names = (parts.hostname or "", f":{parts.port}")
    return next((key for key in PROVIDERS if any(fnmatch(name, key) for name in names)), None)


def provider_at(address: str) -> Provider:
    """Return the quirks of the server at a base URL."""
    return PROVIDERS.get(entry_at(address) or "", Provider())


PARAMETER_IN_ERROR = {
    "top_logprobs": r"top.?log.?probs",
    "logprobs": r"log.?prob",
    "include": r"log.?prob|\binclude\b",
    "top_k": r"\btop.?k\b",
    "top_p": r"\btop.?p\b",
    "temperature": r"temperature",
    "cache_control": r"cache.?control",
    "seed": r"\bseed\b",
    "stream_options": r"stream.?options|include_usage",
    "max_tokens": r"\bmax_tokens\b.{0,40}\bnot supported.{0,80}max_completion_tokens",
    "n": r"(?<![\w\\/-])n(?![\w/-])|\bn_cmpl\b|candidate.?count|multiple (candidates|choices)",
}
"""A pattern for each optional parameter in error messages. The first match counts as rejected."""

BAD_SAMPLE_IN_ERROR = (
    r"tool_use_failed|failed_generation|json_validate_failed|output_parse_failed"
    r"|tool call validation failed|content_filter|context.(length|window)|too long"
)
"""Marks of a 400 that is about the prompt or what the model wrote, and not about a parameter."""

ALTERNATING_ROLES = r"(mi[sx]|minis|magis|devs|codes|pix)tral|gemma"
"""Names of models that reject a user message straight after a tool's or another user message."""

ROLE_FILLER = "Let me check that."
"""The assistant message inserted before a guard's note, for models in `ALTERNATING_ROLES`."""

TEMPERED_LOGPROBS_MARKS = {"matched_stop"}
"""Fields of a choice that identify SGLang, whose log-probabilities depend on the temperature."""

ToolEffect = Literal["none", "read", "write"]

BUILT_IN_TOOLS: dict[str, ToolEffect] = {
    # The caller runs these, so a sample only proposes the call.
    "function": "none",
    "custom": "none",
    "apply_patch": "none",
    "local_shell": "none",
    "computer": "none",
    "computer_use": "none",
    "computer_use_preview": "none",
    "computer_toolset": "none",
    "browser_toolset": "none",
    "bash": "none",
    "text_editor": "none",
    "memory": "none",
    "wait": "none",
    "function_declarations": "none",
    "tool_spec": "none",
    "cache_point": "none",
    # The provider runs these, and they change nothing.
    "web_search": "read",
    "web_search_preview": "read",
    "web_fetch": "read",
    "x_search": "read",
    "browser_search": "read",
    "file_search": "read",
    "tool_search": "read",
    "tool_search_tool_bm25": "read",
    "tool_search_tool_regex": "read",
    "clock": "read",
    "video_read": "read",
    "advisor": "read",
    "google_search": "read",
    "google_search_retrieval": "read",
    "google_maps": "read",
    "enterprise_web_search": "read",
    "exa_ai_search": "read",
    "parallel_ai_search": "read",
    "url_context": "read",
    "retrieval": "read",
    "nova_grounding": "read",
    # The provider runs these, and they act. A type that is not listed counts as one of them.
    "shell": "write",
    "code_interpreter": "write",
    "code_execution": "write",
    "programmatic_tool_calling": "write",
    "image_generation": "write",
    "nova_code_interpreter": "write",
}
"""What the provider does when the model uses a tool, by the tool's type without its date.

It covers OpenAI, Anthropic, Gemini, Bedrock and xAI. For example, Anthropic's
`web_search_20250305` is `web_search` here, and Gemini's `googleSearch` is `google_search`.
"""

MCP_TOOLS = ("mcp", "mcp_toolset", "mcp_server", "mcp_servers")
"""The types under which providers call an MCP server. Only `mcp` can ask for approval first."""
