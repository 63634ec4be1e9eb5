import gc
import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from testkit import LARGE, SMOL, downloads

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ["LANGSMITH_TRACING"] = "false"
for name in [name for name in os.environ if name.startswith(("AGENTGUARD_", "OTEL_"))]:
    del os.environ[name]
os.environ["AGENTGUARD_MODEL_CACHE_GIB"] = "0"
# Tests must not touch the user's own agentguard cache, but they do use the downloaded models.
_CACHE = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
os.environ.setdefault("HF_HOME", os.path.expanduser(f"{_CACHE}/huggingface"))
_OWN_CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _OWN_CACHE.name

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # The imported libraries are millions of objects, which the collector need not walk again.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with downloads.skipping_if_offline():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with downloads.skipping_if_offline():
        return (yield)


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
    from testkit.provider import Provider, served

    mock = Provider()
    with served(mock.app()) as mock.url:
        yield mock


@pytest.fixture(scope="session")
def strict_server():
    from testkit.provider import served
    from testkit.strict_providers import app_for

    current = []
    with served(app_for(lambda: current[-1])) as url:
        yield url, current


@pytest.fixture
def strict(strict_server):
    """Start one of the providers in `testkit.strict_providers`, given its class."""

    def start(kind):
        url, current = strict_server
        current[:] = [mock := kind()]
        mock.url = url.removesuffix("/v1") if mock.format == "anthropic" else url
        prefix = {"chat": "openai", "responses": "openai-responses", "anthropic": "anthropic"}
        mock.model = f"{prefix[mock.format]}:m"
        return mock

    return start


@pytest.fixture(scope="session")
def large():
    from agentguard.models.local import LocalModel

    return LocalModel(LARGE, device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def postgres():
    from testkit.postgres import Postgres

    with Postgres() as server:
        yield server


def _migrated(location):
    from agentguard import Store

    with closing(Store(location)) as opened, opened.database.transaction():
        return location


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    """Tests copy an empty store, because that is much quicker than creating one."""
    return _migrated(tmp_path_factory.mktemp("empty") / "store.db")


@pytest.fixture(scope="session")
def empty_postgres(postgres):
    _migrated(postgres.new_database("empty"))
    return "empty"


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """A place with no store in it yet, unless the test also asks for `store`."""
    empty = "store" in request.fixturenames and request.getfixturevalue(f"empty_{request.param}")
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database(template=empty or "template1")
    if empty:
        shutil.copy(empty, tmp_path / "store.db")
    return str(tmp_path / "store.db")


@pytest.fixture
def store(location):
    """Whatever uses this runs on both databases."""
    from agentguard import Store

    with closing(Store(location)) as opened:
        yield opened


@pytest.fixture
def lite(tmp_path, empty_sqlite):
    from agentguard import Store

    with closing(Store(shutil.copy(empty_sqlite, tmp_path / "lite.db"))) as opened:
        yield opened
