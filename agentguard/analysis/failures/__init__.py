"""Signs that a conversation failed, even though it may have reached its end."""
