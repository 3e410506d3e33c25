"""Image-level labels that are given outright: tags in a tabular file, and directories that are named after a class."""

import re
from collections import Counter
from posixpath import dirname

from ovd.pipeline.datasets import synsets
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.discovery.split_names import parse_split_name
from ovd.pipeline.datasets.formats import imagenet
from ovd.pipeline.datasets.records import Dataset
from ovd.pipeline.vocabulary import normalization
from ovd.pipeline.vocabulary.normalization import normalize_class_name

GENERIC_NAMES = {"images", "image", "img", "imgs", "photos", "pictures", "jpegimages", "data", "raw", "new", "old"}
GENERIC_NAMES |= {"dcim", "unlabelled", "unlabeled", "other", "others", "misc", "background", "negatives"}


def resolve_tags(dataset: Dataset, vocabulary: Vocabulary, *, novel: bool, random_synsets: int) -> None:
    """Replace each image's tags with class names.

    Args:
        dataset: Modified in place. Tags that name no class are reported in `dataset.problems`.
        vocabulary: The classes and synonyms that tags and directory names are matched against.
        novel: Whether to match all classes; if False, only base classes.
        random_synsets: How many synset directories of other classes to keep in each ImageNet source.
    """
    synonyms = {
        class_info.label: class_info.synonyms for class_info in vocabulary.classes if novel or class_info.role == "base"
    }
    classes = normalization.build_phrase_index({label: [label] for label in synonyms}, synonyms)
    unknown_tags: Counter[str] = Counter()
    for source in dataset.sources:
        if source.format == imagenet.FORMAT:
            synsets.resolve_synsets(source, vocabulary, dataset.problems, known=synonyms, random_count=random_synsets)
            continue
        directories = set() if source.categories else {dirname(image.path) for image in source.images}
        directory_classes = _match_class_directories(directories, classes)
        for image in source.images:
            if image.tags:
                labels = {tag: classes.get(normalization.split_words(tag)) for tag in image.tags}
                unknown_tags.update(tag for tag, label in labels.items() if not label and tag not in vocabulary)
                image.tags = sorted(set(filter(None, labels.values())))
            elif dirname(image.path) in directory_classes:
                image.tags = [directory_classes[dirname(image.path)]]
    title = "Tags that name no class; add them to ingest.novel to use them"
    dataset.problems.add_warning(title, [tag for tag, _ in unknown_tags.most_common()])


def _match_class_directories(directories: set[str], classes: dict[normalization.Words, str]) -> dict[str, str]:
    """`train/` is the vehicle only if it stands beside another class's directory."""
    matches = {}
    for directory in directories:
        names = directory.split("/")
        if depths := [depth for depth, name in enumerate(names) if normalization.split_words(name) in classes]:
            matches[directory] = ("/".join(names[: depths[-1]]), names[depths[-1]])
    parents = {parent for parent, name in matches.values() if not parse_split_name(name)}
    return {
        directory: classes[normalization.split_words(name)]
        for directory, (parent, name) in matches.items()
        if parent in parents
    }


def list_implied_classes(dataset: Dataset) -> list[str]:
    """Return the sorted class names that the tags of `dataset` add to its categories.

    With neither tags nor categories, return the directory names, if they read as classes.
    """
    category_names = [name for source in dataset.sources for name in source.categories.values()]
    images = [image for source in dataset.sources for image in source.images]
    counts = Counter(tag for image in images for tag in image.tags if not re.fullmatch(r"n?\d+", tag))
    if not category_names and not counts:
        counts = _count_outermost_names({dirname(image.path) for image in images})
    known_phrases = normalization.build_phrase_index({name: [name] for name in category_names})
    classes = []
    for name in sorted(counts, key=lambda name: (len(name), -counts[name], name)):
        if normalization.split_words(name) and normalization.split_words(name) not in known_phrases:
            known_phrases |= normalization.build_phrase_index({name: [name]})
            classes.append(name)
    return sorted(classes, key=normalize_class_name)


def _count_outermost_names(directories: set[str]) -> Counter[str]:
    """Return the names of the first level at which two or more read as classes. Beside them, `train` is the vehicle."""
    paths = [directory.split("/") for directory in directories if directory]
    for depth in range(max(map(len, paths), default=0)):
        level = {path[depth] for path in paths if depth < len(path)}
        split_names = set(filter(parse_split_name, level))
        names = {
            name
            for name in level - split_names
            if normalize_class_name(name) not in GENERIC_NAMES and not re.search(r"\d", name)
        }
        if len(names) > 1:
            return Counter(
                name.replace("_", " ") for name in names | (split_names if split_names == {"train"} else set())
            )
    return Counter()
