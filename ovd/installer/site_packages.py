"""Installs a directory as a distribution that pip and uv can list and uninstall. Neither needs to be present."""

import base64
import compileall
import csv
import hashlib
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory


def install_distribution(
    package_directory: Path, site_directory: Path, *, version: str, summary: str, license_path: Path
) -> None:
    """Copy one import package into `site_directory`, with bytecode and a `.dist-info` directory.

    Args:
        package_directory: The import package. Its name is also the distribution's name.
        site_directory: The environment's `site-packages`, which must not contain the package yet.
        version: The distribution's version, in PEP 440 form.
        summary: The line that `pip show` prints.
        license_path: The license text, which is copied into the metadata.
    """
    package_name = package_directory.name
    with TemporaryDirectory(dir=site_directory, prefix=".ovd-") as temporary_directory:
        staging_directory = Path(temporary_directory)
        temporary_package = staging_directory / package_name
        shutil.copytree(package_directory, temporary_package, ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(temporary_package, ddir=site_directory / package_name, quiet=2)

        metadata_directory = staging_directory / f"{package_name}-{version}.dist-info"
        (metadata_directory / "licenses").mkdir(parents=True)
        shutil.copy(license_path, metadata_directory / "licenses/LICENSE")
        (metadata_directory / "INSTALLER").write_text("ovd\n")
        (metadata_directory / "METADATA").write_text(
            "Metadata-Version: 2.4\n"
            f"Name: {package_name.replace('_', '-')}\n"
            f"Version: {version}\n"
            f"Summary: {summary}\n"
            "License-File: LICENSE\n"
        )
        _write_record(metadata_directory / "RECORD", staging_directory)

        # The package is renamed last, so an interrupted installation leaves nothing importable and can be repeated.
        shutil.copytree(metadata_directory, site_directory / metadata_directory.name, dirs_exist_ok=True)
        temporary_package.rename(site_directory / package_name)


def _write_record(record_path: Path, root_directory: Path) -> None:
    """Write the path, hash and size of every file under `root_directory`: the list that an uninstaller deletes."""
    rows = [(record_path.relative_to(root_directory).as_posix(), "", "")]
    for path in sorted(filter(Path.is_file, root_directory.rglob("*"))):
        file_bytes = path.read_bytes()
        digest = base64.urlsafe_b64encode(hashlib.sha256(file_bytes).digest()).rstrip(b"=").decode()
        rows.append((path.relative_to(root_directory).as_posix(), f"sha256={digest}", str(len(file_bytes))))
    with record_path.open("w", newline="", encoding="utf-8") as record_file:
        csv.writer(record_file).writerows(rows)
