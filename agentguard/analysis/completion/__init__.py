"""Judging whether each conversation reached its end. `methods.py` chooses among the methods."""
