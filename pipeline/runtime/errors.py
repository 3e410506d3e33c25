"""The one error that users see without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """A file or setting cannot be used. The message names it and the cause."""


def suggest_nearest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the element of `choices` most similar to `word`."""
    [nearest] = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)
    return f"Did you mean '{nearest}'?"


def format_bullets(title: str, lines: Iterable[str]) -> str:
    """Return `title` followed by one indented list item for each of `lines`."""
    return "\n  - ".join([title, *lines])
