import pytest

from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.errors import InputError


@pytest.mark.parametrize(
    ("variable", "text", "valid_range"),
    [
        ("OVD_DEVICE", "gpu", "cpu, cuda or cuda:N"),
        ("OVD_PRECISION", "half", "bf16, fp16 or fp32"),
        ("OVD_WORKERS", "0", "an integer above 0"),
        ("OVD_REUSE_GB", "-1", "a number of gigabytes"),
        ("OVD_FEATURES_GB", "nan", "a number of gigabytes"),
    ],
)
def test_read_environment_reports_invalid_value_in_one_line(monkeypatch, variable, text, valid_range):
    monkeypatch.setenv(variable, text)
    with pytest.raises(InputError) as error:
        read_environment()
    assert str(error.value) == f"{variable} must be {valid_range}, not '{text}'."


def test_read_environment_treats_empty_as_unset_except_for_cuda(monkeypatch):
    monkeypatch.setenv("OVD_CHECKPOINT_SECONDS", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    environment = read_environment()
    assert environment.checkpoint_seconds == 120
    assert environment.cuda_visible_devices == ""


def test_get_node_count_validates_only_when_called(monkeypatch):
    monkeypatch.setenv("NNODES", "1:4")
    environment = read_environment()
    with pytest.raises(InputError, match="NNODES must be an integer above 0, not '1:4'"):
        environment.get_node_count()
    monkeypatch.setenv("PET_NNODES", "2")
    assert read_environment().get_node_count() == 2
