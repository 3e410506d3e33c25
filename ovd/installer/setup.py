"""`ovd setup`: installs detectron2 and the demo's font, which PyPI lacks, into the running Python's environment."""

import logging
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ovd.installer.conda_forge import download_conda_package
from ovd.installer.detectron2_patches import patch_detectron2
from ovd.installer.site_packages import install_distribution
from ovd.pipeline.datasets import demo
from ovd.pipeline.runtime.errors import InputError

logger = logging.getLogger(__name__)

DETECTRON2_SPEC = "detectron2 ==0.6 cpu_py312*_17"
FONT_VERSION = "2.034"  # another version would draw other demo images
FONT_SPEC = f"font-ttf-noto-emoji =={FONT_VERSION}"


def install_missing_packages() -> None:
    """Install whichever of the two is missing. An existing detectron2, such as a source build, is kept."""
    site_directory = Path(sysconfig.get_path("purelib"))
    try:
        if find_spec("detectron2") is None:
            install_detectron2(site_directory)
        if demo.find_font_file() is None:
            install_demo_font(site_directory)
    except PermissionError:
        raise InputError(f"{site_directory} is not writable. Install ovd into a virtual environment.") from None
    logger.info("detectron2 and the demo's font are installed.")


def install_detectron2(site_directory: Path) -> None:
    """Install conda-forge's detectron2 Python files into `site_directory` as the distribution `detectron2`."""
    with TemporaryDirectory() as temporary_directory:
        archive_root = Path(temporary_directory)
        download_conda_package(DETECTRON2_SPEC, "linux-64", archive_root)
        package_directory = archive_root / "lib/python3.12/site-packages/detectron2"
        patch_detectron2(package_directory)
        install_distribution(
            package_directory,
            site_directory,
            version="0.6+ovd",
            summary="detectron2 without its compiled operators, installed by `ovd setup`",
            license_path=archive_root / "info/licenses/LICENSE",
        )


def install_demo_font(site_directory: Path) -> None:
    """Install Noto Color Emoji into `site_directory` as the distribution `ovd-demo-font`."""
    with TemporaryDirectory() as temporary_directory:
        archive_root = Path(temporary_directory)
        download_conda_package(FONT_SPEC, "noarch", archive_root)
        package_directory = archive_root / demo.FONT_PACKAGE
        package_directory.mkdir()
        (package_directory / "__init__.py").touch()
        shutil.copy(archive_root / "fonts" / demo.FONT_FILENAME, package_directory)
        install_distribution(
            package_directory,
            site_directory,
            version=FONT_VERSION,
            summary="Noto Color Emoji for ovd's demo, installed by `ovd setup`",
            license_path=archive_root / "info/licenses/LICENSE",
        )
