"""Mocks, servers and sample data that the tests and the benchmarks share. It is not shipped."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
