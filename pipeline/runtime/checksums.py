"""Files known by their content."""

import hashlib
from pathlib import Path


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the bytes of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
