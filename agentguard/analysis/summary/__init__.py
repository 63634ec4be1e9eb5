"""Summing up: a finding for each conversation, rates for each goal, comparisons and notes."""
