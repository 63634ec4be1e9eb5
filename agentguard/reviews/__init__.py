"""One review protocol for every integration: verdicts, their state machine, and the queue.

Reviewers use `queue.py`, and agents use `client.py`. Both change items only through `states.py`.
"""

import lazy_loader

# The names are listed in __init__.pyi. A guard with no store must not pay to import SQLAlchemy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
