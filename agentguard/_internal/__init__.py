"""Helpers that belong to no feature. They are not public, and integrations may not import them."""
