"""Opens label files, within a size limit, and says what is wrong with them."""

import json
from pathlib import Path
from typing import Any

import msgspec

from ovd.pipeline.runtime.errors import InputError

MAX_FILE_BYTES = 2 * 1024**3
HEAD_BYTES = 8192
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Return the content of `path`, or raise an `InputError` if it is larger than `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than {max_bytes >> 30} GiB, the limit for such a file.")
    return path.read_bytes()


def read_head(path: Path, byte_count: int = HEAD_BYTES) -> str:
    """Return the ASCII characters in the first `byte_count` bytes of `path`, by which its format is recognized.

    NUL bytes are dropped. An unreadable file gives "".
    """
    try:
        with path.open("rb") as file:
            return file.read(byte_count).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError:
        return ""


def decode_text(file_bytes: bytes, name: Path | str) -> str:
    """Return `file_bytes` as text. `name` is the file's, for the error."""
    try:
        return file_bytes.decode("utf-8-sig")  # detection would take a millisecond for each of 100,000 label files
    except UnicodeDecodeError:
        from charset_normalizer import from_bytes

    match = from_bytes(file_bytes, cp_isolation=ENCODINGS, threshold=1).best()
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)


def read_text(path: Path) -> str:
    """Return the text of `path`, decoded as UTF-8, UTF-16 or Windows-1252, within the limit of `read_bytes`."""
    return decode_text(read_bytes(path), path)


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines of the file `path`, without the blank ones."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def parse_json[T](name: Path | str, file_bytes: bytes, shape: type[T]) -> T:
    """Return the JSON in `file_bytes` decoded as the type `shape`, or raise an `InputError` that starts with `name`.

    Only the fields of `shape` are built, which saves most of a COCO file's time and memory.
    """
    decoder: Any = msgspec.json.Decoder(shape, strict=False)
    try:
        try:
            return decoder.decode(file_bytes)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeDecodeError):  # Python's parser also takes NaN, and names the line
            return decoder.decode(msgspec.json.encode(json.loads(decode_text(file_bytes, name))))
    except msgspec.ValidationError as error:
        cause, _, location = str(error).replace("`", "").partition(" - at $")
        raise InputError(f"{name}: {location.lstrip('.') or 'top level'}: {cause}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON, or is cut off: {error}") from None
