"""The server: the dashboard, the OTLP receiver and, with a model, the proxy.

`dashboard/` has the pages, and says how to add one. An integration adds routes for agents through
the `agentguard.routes` entry point.
"""

from agentguard.web.app import build_app, listen, run
from agentguard.web.requests import HttpError, error_body, read_json
from agentguard.web.startup import prepare

__all__ = ["HttpError", "build_app", "error_body", "listen", "prepare", "read_json", "run"]
