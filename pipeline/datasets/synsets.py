"""Which of ImageNet's synset directories are used, and as what class."""

import hashlib
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.problems import Problems
from ovd.pipeline.datasets.records import AnnotationSource
from ovd.pipeline.vocabulary import ov_lvis
from ovd.pipeline.vocabulary.normalization import normalize_class_name


def resolve_synsets(
    source: AnnotationSource, vocabulary: Vocabulary, problems: Problems, *, known: Collection[str], random_count: int
) -> None:
    """Keep the directories of the `known` classes, by LVIS's table, and `random_count` others under WordNet's names.

    Those are chosen by a hash, with no regard to the novel classes, as in OC-OVD's strict setting.

    Args:
        source: Modified in place: images of other synsets are removed, and synset ids in tags become class names.
        vocabulary: Maps LVIS's class names to the data set's.
        problems: Receives a note of the directory count, and a warning if fewer than `random_count` others exist.
        known: Class names as in `vocabulary`.
        random_count: The maximum number of other directories to keep.
    """
    present = {image.tags[0] for image in source.images}
    table = (
        (lvis_class.wnid, vocabulary[lvis_class.name].label)
        for lvis_class in ov_lvis.read_classes()
        if lvis_class.name in vocabulary
    )
    names = {wnid: label for wnid, label in table if wnid in present and label in known}
    if random_count:
        lemmas = _read_lemmas()
        taken = set(map(normalize_class_name, known))
        others = [
            wnid
            for wnid in present - names.keys()
            if wnid in lemmas and normalize_class_name(lemmas[wnid]) not in taken
        ]
        chosen = sorted(others, key=lambda wnid: hashlib.sha256(wnid.encode()).digest())[:random_count]
        names |= {wnid: lemmas[wnid] for wnid in chosen}
        if len(chosen) < random_count:
            problems.warnings.append(
                f"ingest.random_synsets is {random_count}, but only {len(chosen)} other directories are there."
            )
    source.images = [image for image in source.images if image.tags[0] in names]
    for image in source.images:
        image.tags = [names[image.tags[0]]]
    problems.notes.append(f"{len(names)} of {len(present)} synset directories are used.")


def _read_lemmas() -> dict[str, str]:
    """From timm's table, which is opened as a file because importing timm takes seconds."""
    spec = find_spec("timm")
    assert spec and spec.origin
    lines = (Path(spec.origin).parent / "data/_info/imagenet_synset_to_lemma.txt").read_text().splitlines()
    return {wnid: names.partition(",")[0] for wnid, _, names in (line.partition("\t") for line in lines)}
