import pytest

from tests.support.services import MailServer, WebServer, serving


@pytest.fixture
def mail():
    with MailServer() as server:
        yield server


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


@pytest.fixture(scope="session")
def oauth(tmp_path_factory):
    with serving("oauth_server.py", tmp_path_factory.mktemp("oauth")) as url:
        yield url
