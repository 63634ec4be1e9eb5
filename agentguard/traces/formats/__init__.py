"""Turning other tools' records into conversations and steps. `catalog` lists the formats."""

from agentguard.traces.formats.options import Options
from agentguard.traces.formats.reader import FileSummary, Found, read_paths

__all__ = ["FileSummary", "Found", "Options", "read_paths"]
