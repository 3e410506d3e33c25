"""Every environment variable that ovd reads. They are not in `params.yaml`, because they must rerun no stage."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, TypeAdapter, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from ovd.pipeline.runtime.errors import InputError

type Gigabytes = Annotated[float, Field(ge=0, allow_inf_nan=False)]

BYTES_PER_GB = 1e9
POSITIVE_INTEGER = "an integer above 0"
SIZE_IN_GB = "a number of gigabytes"


class Environment(BaseSettings):
    """A field's alias is its variable, and its description is the valid range that error messages give."""

    model_config = SettingsConfigDict(case_sensitive=True, frozen=True)

    device: str | None = Field(
        default=None, alias="OVD_DEVICE", pattern=r"^(cpu|cuda(:\d+)?)$", description="cpu, cuda or cuda:N"
    )
    precision: Literal["bf16", "fp16", "fp32"] | None = Field(
        default=None, alias="OVD_PRECISION", description="bf16, fp16 or fp32"
    )
    process_count: PositiveInt | None = Field(default=None, alias="OVD_PROCESSES", description=POSITIVE_INTEGER)
    worker_count: PositiveInt | None = Field(default=None, alias="OVD_WORKERS", description=POSITIVE_INTEGER)
    checkpoint_seconds: PositiveInt = Field(default=120, alias="OVD_CHECKPOINT_SECONDS", description=POSITIVE_INTEGER)
    teacher_cache_gb: Gigabytes = Field(default=20, alias="OVD_REUSE_GB", description=SIZE_IN_GB)
    feature_cache_gb: Gigabytes = Field(default=10, alias="OVD_FEATURES_GB", description=SIZE_IN_GB)
    # Set for the workers of ovd's launcher, which prints the errors that they record.
    has_torchrun_agent: bool = Field(default=False, alias="OVD_TORCHRUN_AGENT", description="1 or unset")

    # Other tools define these. They are text, so that a value meant for another program fails only where it is used.
    node_count: str | None = Field(default=None, alias="NNODES")
    node_rank: str | None = Field(default=None, alias="NODE_RANK")
    master_address: str | None = Field(default=None, alias="MASTER_ADDR")
    master_port: str | None = Field(default=None, alias="MASTER_PORT")
    torchrun_node_count: str | None = Field(default=None, alias="PET_NNODES")
    torchrun_node_rank: str | None = Field(default=None, alias="PET_NODE_RANK")
    torchrun_master_address: str | None = Field(default=None, alias="PET_MASTER_ADDR")
    cuda_visible_devices: str | None = Field(default=None, alias="CUDA_VISIBLE_DEVICES")
    dvc_root: str = Field(default=".", alias="DVC_ROOT")
    dvc_stage: str | None = Field(default=None, alias="DVC_STAGE")
    ray_address: str | None = Field(default=None, alias="RAY_ADDRESS")
    conda_mirror_url: str | None = Field(default=None, alias="CONDA_CHANNEL_ALIAS")
    hub_disable_telemetry: str | None = Field(default=None, alias="HF_HUB_DISABLE_TELEMETRY")

    local_rank: int | None = Field(default=None, alias="LOCAL_RANK", description="an integer")  # set by torchrun

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_variables(cls, variables: dict[str, Any]) -> dict[str, Any]:
        """An empty variable counts as unset, except the one with which CUDA hides every GPU."""
        return {name: text for name, text in variables.items() if text != "" or name == "CUDA_VISIBLE_DEVICES"}

    def get_node_count(self) -> int:
        """Return `PET_NNODES`, or else `NNODES`, or else 1."""
        text = self.torchrun_node_count or self.node_count or "1"
        try:
            return TypeAdapter(PositiveInt).validate_python(text)
        except ValidationError:
            variable = "PET_NNODES" if self.torchrun_node_count else "NNODES"
            raise InputError(f"{variable} must be {POSITIVE_INTEGER}, not '{text}'.") from None

    def get_variables(self, *names: str) -> dict[str, str]:
        """Return those of the variables `names` that have a value, for the environment of another process."""
        variables = self.model_dump(by_alias=True, exclude_none=True)
        return {name: str(variables[name]) for name in names if name in variables}


def read_environment() -> Environment:
    """Return the variables' current values.

    Raises:
        InputError: with one line that names the first invalid variable, its value and the valid range.
    """
    try:
        return Environment()
    except ValidationError as error:
        details = error.errors()[0]
        variable = details["loc"][0]
        [valid_range] = (field.description for field in Environment.model_fields.values() if field.alias == variable)
        raise InputError(f"{variable} must be {valid_range}, not '{details['input']}'.") from None
