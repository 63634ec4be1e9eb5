import importlib
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch, tmp_path):
    """Import a benchmark script by name, with its results kept out of the checkout."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setattr("harness.RESULTS", tmp_path)
    monkeypatch.setattr("harness.TABLES", tmp_path)
    return importlib.import_module
