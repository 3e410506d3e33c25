"""Pretrained weights come from a model hub by name, or from a local file that is known by its hash."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ovd.pipeline.runtime.checksums import compute_sha256
from ovd.pipeline.runtime.errors import InputError


@dataclass(frozen=True)
class Weights:
    """DVC tracks `name` and not `file`, so a moved file reruns nothing and no other file can stand in for it."""

    name: str | None  # on a hub, or `sha256:…` if there is a file
    file: Path | None = None
    name_key: str = "weights"  # the two settings, for messages
    file_key: str = "file"
    where_to_get: str = "it"

    def verify_file(self) -> Path | None:
        """Return `file`, after checking that it exists and has the hash `name`; None for weights from a hub."""
        if self.file is None:
            return None
        if not self.file.is_file():
            raise InputError(f"{self.file_key}: {self.file} does not exist. Get {self.where_to_get} and save it there.")
        actual = compute_fingerprint(self.file)
        if self.name != actual:
            raise InputError(f"{self.name_key} must name the content of {self.file}. Set it to {actual}")
        return self.file


def compute_fingerprint(file: Path) -> str:
    """Return the name by which a setting refers to the content of `file`."""
    return f"sha256:{compute_sha256(file)}"


@contextmanager
def translate_download_errors(name: str) -> Iterator[None]:
    """Turn a failed download of the model `name` into an `InputError` of one line. Retries are not logged."""
    from huggingface_hub.utils import logging as hub_logging

    verbosity = hub_logging.get_verbosity()
    hub_logging.set_verbosity(max(verbosity, hub_logging.ERROR))
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError | RuntimeError) and not _is_caused_by_http_client(error):
            raise
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"Could not get {name} from huggingface.co. Check the name and the network: {cause}") from None
    finally:
        hub_logging.set_verbosity(verbosity)


def _is_caused_by_http_client(error: BaseException | None) -> bool:
    """By module name, because huggingface_hub's client is `httpx` or `httpx2`, depending on its version."""
    while error is not None:
        if type(error).__module__.startswith(("httpx", "httpcore")):
            return True
        error = error.__cause__ or error.__context__
    return False
