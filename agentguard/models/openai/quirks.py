"""What is known of providers beforehand. Everything else is learned from their answers."""

from urllib.parse import urlsplit

REFUSED = {
    "api.groq.com": {"n", "logprobs", "top_logprobs"},
    "api.anthropic.com": {"n", "logprobs", "top_logprobs"},
    "api.deepseek.com": {"n"},
    "openrouter.ai": {"n"},
    ":11434": {"n"},  # Ollama.
}

TEMPERED_MARKS = ("matched_stop",)
"""Fields of a choice that give away SGLang, whose log-probabilities follow the temperature."""


def refused_at(address: str) -> set[str]:
    parts = urlsplit(address)
    return REFUSED.get(parts.hostname or "", set()) | REFUSED.get(f":{parts.port}", set())
