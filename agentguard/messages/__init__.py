"""The vocabulary that every other package shares: messages, tools, actions and call markup."""

from agentguard.messages.action import Action, Record, ToolCall
from agentguard.messages.content import Json, Message, text_of
from agentguard.messages.extractors import Extractor
from agentguard.messages.history import PastCall, calls_in, current_turn, past_calls
from agentguard.messages.tools import Toolbox

__all__ = [
    "Action",
    "Extractor",
    "Json",
    "Message",
    "PastCall",
    "Record",
    "ToolCall",
    "Toolbox",
    "calls_in",
    "current_turn",
    "past_calls",
    "text_of",
]
