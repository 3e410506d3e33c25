import hashlib
import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ovd.installer.conda_forge import download_conda_package
from ovd.pipeline.runtime.errors import InputError

ARCHIVE_NAME = "toy-1.0-0.tar.bz2"


def write_archive(channel_directory, document):
    (channel_directory / "content.txt").write_text(document)
    with tarfile.open(channel_directory / ARCHIVE_NAME, "w:bz2") as archive:
        archive.add(channel_directory / "content.txt", "content.txt")


@pytest.fixture
def channel_directory(tmp_path, monkeypatch):
    """The `noarch` directory of a mirror on localhost, with one package."""
    directory = tmp_path / "conda-forge/noarch"
    directory.mkdir(parents=True)
    write_archive(directory, "original")
    sha256 = hashlib.sha256((directory / ARCHIVE_NAME).read_bytes()).hexdigest()
    record = {"name": "toy", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "sha256": sha256}
    (directory / "repodata.json").write_text(json.dumps({"packages": {ARCHIVE_NAME: record}}))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://127.0.0.1:{server.server_port}")
        yield directory
        server.shutdown()


def test_download_conda_package_extracts_from_mirror(channel_directory, tmp_path):
    download_conda_package("toy ==1.0", "noarch", tmp_path / "output")
    assert (tmp_path / "output/content.txt").read_text() == "original"


def test_download_conda_package_rejects_wrong_checksum(channel_directory, tmp_path):
    write_archive(channel_directory, "modified")
    with pytest.raises(InputError, match="SHA-256"):
        download_conda_package("toy ==1.0", "noarch", tmp_path / "output")


def test_download_conda_package_reports_missing_version(channel_directory, tmp_path):
    with pytest.raises(InputError, match=r"'toy ==2\.0' .* no such package"):
        download_conda_package("toy ==2.0", "noarch", tmp_path / "output")


@pytest.mark.parametrize("missing_file", ["repodata.json", ARCHIVE_NAME])
def test_download_conda_package_reports_http_error_in_one_line(channel_directory, tmp_path, missing_file):
    (channel_directory / missing_file).unlink()
    with pytest.raises(InputError, match=r"^Cannot download .* set CONDA_CHANNEL_ALIAS"):
        download_conda_package("toy ==1.0", "noarch", tmp_path / "output")
