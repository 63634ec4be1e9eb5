import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ["LANGSMITH_TRACING"] = "false"

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@pytest.fixture(scope="session")
def smol():
    from agentguard.models.local import LocalModel

    return LocalModel(SMOL, device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@pytest.fixture
def provider():
    from mock_provider import Provider, served

    mock = Provider()
    with served(mock.app()) as mock.url:
        yield mock


@pytest.fixture(scope="session")
def large():
    from agentguard.models.local import LocalModel

    return LocalModel(LARGE, device="cpu", dtype="float32")
