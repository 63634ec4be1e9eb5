"""Mocks, servers and sample data that the tests and the benchmarks share. It is not shipped."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-3.3-2b-instruct"
SMOL3 = "HuggingFaceTB/SmolLM3-3B"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
