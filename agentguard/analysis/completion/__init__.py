"""Judging whether each conversation reached its end."""
