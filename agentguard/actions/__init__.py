"""What a model's output means: its text and tool calls, where they stand, and if they are valid."""

from agentguard.actions.action import Action, Record, ToolCall
from agentguard.actions.extractors import Extractor
from agentguard.actions.toolbox import Toolbox

__all__ = ["Action", "Extractor", "Record", "ToolCall", "Toolbox"]
