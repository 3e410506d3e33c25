"""Changes values in a settings file and keeps its comments."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedSeq, YAMLError

from ovd.pipeline.runtime.errors import InputError


def load_document(source: Path | str) -> Any:
    """Parse `source`, a YAML file (`Path`) or YAML text (`str`), and return a document that keeps its comments."""
    try:
        return YAML().load(source)
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None


def format_document(document: Any) -> str:
    """Return `document` as YAML text with its comments, writing None as `null`."""
    yaml = YAML()
    yaml.width = 4096  # no folding, which would leave trailing spaces
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()


def apply_changes(source: Path | str, changes: Mapping[str, Any]) -> str:
    """Return the YAML text of `source`, a file (`Path`) or text (`str`), with `changes` applied.

    The keys of `changes` are dotted as in `dvc exp run -S`. The file is not modified.
    """
    document = load_document(source)
    for key, value in changes.items():
        *section_names, name = key.split(".")
        section = document
        for section_name in section_names:
            section = section[section_name]
        if isinstance(value, list) and section[name] is None:
            section[name] = CommentedSeq()
        if isinstance(value, list | dict):
            section[name].clear()  # in place, which keeps the comment beside it
            (section[name].extend if isinstance(value, list) else section[name].update)(value)
            section[name].fa.set_flow_style()
        else:
            section[name] = value
    return format_document(document)
