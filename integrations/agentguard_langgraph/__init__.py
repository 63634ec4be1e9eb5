"""agentguard for LangChain and LangGraph."""

import lazy_loader

from agentguard.errors import needs_extra

# The names are listed in __init__.pyi, and imported on first use so that commands start quickly.
_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = needs_extra("langgraph", __name__)(_find)
