"""Class names as they are typed after `--novel` and `--classes`."""

import re

from ovd.pipeline.vocabulary.normalization import normalize_class_name


def parse_class_names(text: str) -> dict[str, list[str] | None]:
    """Return each class name in `text` with its synonyms, or with None if it has no `=`.

    Commas or newlines separate classes, as in `cat,sofa=couch`. Of names that normalize equally, the first is kept.
    """
    classes: dict[str, tuple[str, list[str] | None]] = {}
    for declaration in re.split(r"[,\n]", text):
        name, *others = (field.strip() for field in declaration.split("="))
        if name:
            classes.setdefault(normalize_class_name(name), (name, list(filter(None, others)) if others else None))
    return dict(classes.values())
