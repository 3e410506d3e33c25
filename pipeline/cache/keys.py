"""Cache keys. A key identifies all that a teacher output depends on besides the image and the query."""

import ast
import hashlib
import json
from pathlib import Path
from typing import Any


def compute_cache_key(key_fields: Any) -> str:
    """Return the SHA-256 in hexadecimal of a JSON-serializable `key_fields`."""
    return hashlib.sha256(json.dumps(key_fields, sort_keys=True).encode()).hexdigest()


def hash_source(path: Path) -> str:
    """Return the SHA-256 in hexadecimal of `read_normalized_source(path)`."""
    return hashlib.sha256(read_normalized_source(path)).hexdigest()


def read_normalized_source(path: Path) -> bytes:
    """Return the content of the module or package directory `path`, without Python comments and layout."""
    file_bytes = []
    for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
        if file.suffix == ".py":
            file_bytes.append(ast.unparse(ast.parse(file.read_bytes())).encode())
        elif file.is_file() and file.parent.name != "__pycache__":
            file_bytes.append(file.read_bytes())
    return b"".join(file_bytes)
