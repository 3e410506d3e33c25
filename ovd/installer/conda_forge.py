"""Downloads a package from conda-forge without a conda tool."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from rattler import Channel, ChannelConfig, Client, Gateway
from rattler.exceptions import ExtractError, GatewayError
from rattler.package_streaming import download_and_extract

from ovd.pipeline.runtime.environment import read_environment
from ovd.pipeline.runtime.errors import InputError

MIRROR_VARIABLE = "CONDA_CHANNEL_ALIAS"  # conda's own name for the base URL of all channels
type Platform = Literal["linux-64", "noarch"]


def download_conda_package(match_spec: str, platform: Platform, output_directory: Path) -> None:
    """Extract one package, without its dependencies, and verify its SHA-256 against the channel's index.

    Args:
        match_spec: A conda match specification, such as `name ==1.0`. The highest build number is chosen.
        platform: The channel subdirectory that holds the package. It need not match this machine.
        output_directory: Receives the archive's files.

    Raises:
        InputError: If the channel is unreachable, has no such package, or serves a corrupt archive.
    """
    try:
        asyncio.run(_download_package(match_spec, platform, output_directory))
    except (ExtractError, GatewayError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot download '{match_spec}' from conda-forge: {cause}. "
            f"Check the network, or set {MIRROR_VARIABLE} to a mirror's URL."
        ) from None


async def _download_package(match_spec: str, platform: Platform, output_directory: Path) -> None:
    mirror_url = read_environment().conda_mirror_url
    channel = Channel("conda-forge", ChannelConfig(mirror_url.rstrip("/") + "/") if mirror_url else None)
    client = Client.default_client()
    with TemporaryDirectory() as cache_directory:
        gateway = Gateway(cache_dir=Path(cache_directory), client=client)
        record_lists = await gateway.query([channel], [platform], [match_spec], recursive=False)
    records = [record for record_list in record_lists for record in record_list]
    if not records:
        raise FileNotFoundError(f"{channel.base_url} has no such package for {platform}")
    record = max(records, key=lambda candidate: candidate.build_number)
    sha256, _ = await download_and_extract(client, record.url, output_directory)
    if sha256 != record.sha256:
        raise OSError(f"the SHA-256 of {record.file_name} differs from the channel's index")
