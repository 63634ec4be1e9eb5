"""Small adapters, each of which turns one tool's records into steps or whole conversations."""

from agentguard.traces.formats.files import Fault, Options, read_paths

__all__ = ["Fault", "Options", "read_paths"]
