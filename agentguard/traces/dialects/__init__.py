"""Messages as any provider or framework spells them, read into OpenAI's chat format."""

from agentguard.traces.dialects.blocks import as_text, call_of, from_json_text, result_of
from agentguard.traces.dialects.calls import calls_of, one_line
from agentguard.traces.dialects.messages import Dialect, read_messages
from agentguard.traces.dialects.printed import parsed_cell
from agentguard.traces.dialects.spellings import role_of
from agentguard.traces.dialects.values import JSON, decoded, first, first_at, mapping, value_at

__all__ = [
    "JSON",
    "Dialect",
    "as_text",
    "call_of",
    "calls_of",
    "decoded",
    "first",
    "first_at",
    "from_json_text",
    "mapping",
    "one_line",
    "parsed_cell",
    "read_messages",
    "result_of",
    "role_of",
    "value_at",
]
