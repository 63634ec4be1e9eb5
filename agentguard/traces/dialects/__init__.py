"""Messages as any provider or framework spells them, read into OpenAI's chat format."""

from agentguard.traces.dialects.blocks import as_text, call_of, from_json_text, result_of
from agentguard.traces.dialects.calls import calls_of, one_line
from agentguard.traces.dialects.messages import read_exchange, read_messages, role_of
from agentguard.traces.dialects.values import JSON, decoded, first

__all__ = [
    "JSON",
    "as_text",
    "call_of",
    "calls_of",
    "decoded",
    "first",
    "from_json_text",
    "one_line",
    "read_exchange",
    "read_messages",
    "result_of",
    "role_of",
]
