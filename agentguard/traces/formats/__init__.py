"""Turning other tools' records into conversations and steps. `catalog` lists the formats."""

from agentguard.traces.faults import Fault
from agentguard.traces.formats.reader import Options, read_paths

__all__ = ["Fault", "Options", "read_paths"]
