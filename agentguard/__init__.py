"""Sample several actions, pick the best, and ask a person when the model is unsure."""

import lazy_loader

# The names are listed in __init__.pyi, and imported on first use so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
