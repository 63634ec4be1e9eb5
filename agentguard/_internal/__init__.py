"""Helpers that belong to no feature. Nothing outside the core may import them."""
