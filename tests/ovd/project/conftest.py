import pytest

from ovd.pipeline.runtime.startup import configure_logging


@pytest.fixture(autouse=True)
def prepare_command_environment(empty_directory):
    """Commands read and write the working directory, and report through the console's log handler."""
    configure_logging()
