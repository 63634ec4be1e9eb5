"""Check an agent's tool calls before they run, and find what to fix afterwards."""

import lazy_loader

# The names are listed in __init__.pyi, and imported on first use so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
