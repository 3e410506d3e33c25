import pytest


@pytest.fixture
def empty_directory(tmp_path, monkeypatch):
    """Run the test on the CPU, with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVD_DEVICE", "cpu")
