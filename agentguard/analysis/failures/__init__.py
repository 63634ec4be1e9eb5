"""Judging which conversations failed."""
