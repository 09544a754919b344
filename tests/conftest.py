import os
import signal

import pytest

from agentnb.base import secrets
from tests.support.server import ScriptedServer


def pytest_configure():
    """No test, and no process that one starts, finds a provider's key or address."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")):
            del os.environ[name]
    # A shell's background job ignores SIGINT, and so would the processes that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The notebooks take longest, so one worker starts on them while the other does the rest."""
    items.sort(key=lambda item: item.path.name != "test_notebooks.py")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test has a folder and a store of its own, and no way to a real service."""
    monkeypatch.chdir(tmp_path)
    for name in ("AGENTNB_HOME", "AGENTNB_MODEL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(secrets, "_known", secrets._known)  # One test's secret is not masked in the next.
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("AGENTNB_CREDENTIALS", str(tmp_path / "home" / "credentials.json"))


@pytest.fixture
def server(monkeypatch):
    """A scripted model server, which is also the default model."""
    server = ScriptedServer()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("AGENTNB_MODEL", "scripted")
    yield server
    server.shutdown()
    server.server_close()
