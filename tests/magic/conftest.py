import pytest

from tests.support.notebook import Notebook


@pytest.fixture
def notebook():
    with Notebook() as notebook:
        yield notebook
