"""The ways in which people write a class's name in captions, tags and directory names."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from unicodedata import normalize

IRREGULAR = {"person": "people", "child": "children", "mouse": "mice", "goose": "geese", "foot": "feet"}
IRREGULAR |= {"tooth": "teeth", "ox": "oxen", "cactus": "cacti", "fungus": "fungi", "die": "dice"}
ENDINGS = ((r"man$", "men"), (r"fe?$", "ves"), (r"(?<=[^aeiou])y$", "ies"), (r"(?<=[sxzho])$", "es"), (r"(?<!s)$", "s"))

type Words = tuple[str, ...]


@lru_cache(maxsize=2**16)
def normalize_class_name(name: str) -> str:
    """Return `name` in NFC, case-folded, with single spaces: equal for all forms of one class name."""
    return " ".join(normalize("NFC", name).casefold().split())


def split_words(text: str) -> Words:
    """Return the case-folded words of `text`. Punctuation that ends a phrase is a separate word."""
    return tuple(re.findall(r"[^\W_]+|[.,;:!?]", normalize("NFC", text).casefold()))


def list_plurals(phrase: Words) -> set[Words]:
    """Return the candidate plurals of `phrase`, formed on its last word."""
    *others, last = phrase
    forms = {re.sub(old, new, last, count=1) for old, new in ENDINGS} | {IRREGULAR.get(last, last)}
    return {(*others, form) for form in forms - {last}}


def build_phrase_index(*tiers: Mapping[str, Iterable[str]]) -> dict[Words, str]:
    """Return a map from each phrase and its plurals to its class.

    Args:
        tiers: each maps class names to phrases. On a conflict the earlier tier wins, then the singular.
    """
    phrase_index: dict[Words, str] = {}
    for tier in tiers:
        phrases = [
            (split_words(phrase), label)
            for label, class_phrases in tier.items()
            for phrase in class_phrases
            if split_words(phrase)
        ]
        for variant, label in [
            *phrases,
            *((form, label) for phrase, label in phrases for form in list_plurals(phrase)),
        ]:
            phrase_index.setdefault(variant, label)
    return phrase_index
