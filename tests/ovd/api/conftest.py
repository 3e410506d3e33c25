import pytest


@pytest.fixture(autouse=True)
def use_empty_directory(empty_directory):
    """Commands read and write the working directory."""
