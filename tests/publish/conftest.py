import pytest

from tests.publish import support
from tfmatrix._engine.credentials import open_registry


@pytest.fixture(scope="session")
def entry():
    return support.entry


@pytest.fixture
def registry(new_registry):
    """A repository in a real registry that deletes on request."""
    return open_registry(new_registry(delete=True).repository)
