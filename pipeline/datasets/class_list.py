"""The class list and its split. Classes are matched by name, whatever their case, spacing or id."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import dirname

from ovd.pipeline.datasets.discovery.split_names import parse_split_name
from ovd.pipeline.datasets.records import AnnotationSource
from ovd.pipeline.runtime.errors import InputError, suggest_nearest
from ovd.pipeline.vocabulary.normalization import build_phrase_index, normalize_class_name, split_words


@dataclass(eq=False)
class Class:
    label: str
    role: str = "base"  # or "novel", or "unscored"
    synonyms: list[str] = field(default_factory=list)


class Vocabulary:
    """The training files' classes by ascending id, then those that only validation files or the settings name."""

    def __init__(
        self,
        sources: Sequence[AnnotationSource],
        *,
        novel: Collection[str] = (),
        unscored: Collection[str] = (),
        synonyms: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """The other arguments are the `ingest` settings of those names. A name that looks mistyped is refused."""
        self._classes: dict[str, Class] = {}
        self._canonical_names = _map_synonyms(synonyms or {})
        requested_keys = {self._get_key(name) for name in (*novel, *unscored)}
        for source in sorted(
            sources, key=lambda source: all(image.split in ("val", "test") for image in source.images)
        ):
            for name in source.categories.values():
                if name not in source.placeholders or self._get_key(name) in requested_keys:
                    self._add_class(name)
        category_keys = set(self._classes)
        category_names = self.labels
        mentioned_names = _list_mentioned_names(sources)
        mentioned_phrases = set(map(split_words, mentioned_names))
        other_mentions = [name for name in mentioned_names if self._get_key(name) not in requested_keys]
        for role, names in (("novel", novel), ("unscored", unscored)):
            for name in names:
                if self._get_key(name) not in category_keys and normalize_class_name(name) not in self._canonical_names:
                    is_mentioned = not mentioned_phrases.isdisjoint(build_phrase_index({name: [name]}))
                    _validate_new_name(
                        name, role, category_names, [] if is_mentioned else category_names + other_mentions
                    )
                class_info = self._add_class(name)
                if class_info.role not in ("base", role):
                    raise InputError(f"'{name}' is in both ingest.novel and ingest.unscored.")
                class_info.role = role
        for name, others in (synonyms or {}).items():
            if name not in self:
                raise InputError(
                    f"ingest.synonyms: there is no class '{name}'. {suggest_nearest(name, self.labels or [''])}"
                )
            self[name].synonyms = list(
                {
                    normalize_class_name(other): other.strip()
                    for other in others
                    if normalize_class_name(other) != normalize_class_name(name)
                }.values()
            )

    def _get_key(self, name: str) -> str:
        return normalize_class_name(self._canonical_names.get(normalize_class_name(name), name))

    def _add_class(self, name: str) -> Class:
        label = (
            name
            if self._get_key(name) == normalize_class_name(name)
            else self._canonical_names[normalize_class_name(name)]
        )
        return self._classes.setdefault(self._get_key(name), Class(label.strip()))

    def __getitem__(self, name: str) -> Class:
        return self._classes[self._get_key(name)]

    def __contains__(self, name: str) -> bool:
        return self._get_key(name) in self._classes

    @property
    def classes(self) -> list[Class]:
        return list(self._classes.values())

    @property
    def labels(self) -> list[str]:
        return [class_info.label for class_info in self.classes]

    def get_category_ids(self, sources: Iterable[AnnotationSource]) -> list[int | None]:
        """Return each class's id in `sources`. Where two of them use one id, the first keeps it."""
        ids: dict[str, int] = {}
        taken_ids = set()
        for source in sources:
            for category_id, name in source.categories.items():
                if name in self and category_id not in taken_ids and self[name].label not in ids:
                    ids[self[name].label] = category_id
                    taken_ids.add(category_id)
        return [ids.get(label) for label in self.labels]


def _map_synonyms(synonyms: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return the class name for the key of each name and synonym."""
    names: dict[str, str] = {}
    for name, others in synonyms.items():
        for other in (name, *others):
            if names.setdefault(normalize_class_name(other), name) != name:
                raise InputError(
                    f"ingest.synonyms: '{other}' stands for both '{names[normalize_class_name(other)]}' and '{name}'."
                )
    return names


def _list_mentioned_names(sources: Sequence[AnnotationSource]) -> list[str]:
    """Return the tags and directory names of the images that have no boxes."""
    images = [image for source in sources if not source.categories for image in source.images]
    directories = {dirname(image.path) for image in images}
    names = {name for directory in directories for name in directory.split("/") if name and not parse_split_name(name)}
    return sorted(names | {tag for image in images for tag in image.tags})


def _validate_new_name(name: str, role: str, category_names: Sequence[str], typo_candidates: Sequence[str]) -> None:
    """Refuse a name that is another form of one of `category_names`, or one edit from one of `typo_candidates`."""
    forms = {"".join(phrase) for phrase in build_phrase_index({name: [name]})}
    matches = [
        other for other in category_names if not forms.isdisjoint(map("".join, build_phrase_index({other: [other]})))
    ]
    matches += [
        other for other in typo_candidates if is_one_edit_apart(normalize_class_name(name), normalize_class_name(other))
    ]
    if matches:
        raise InputError(
            f"ingest.{role}: the data has no class '{name}'. Did you mean '{matches[0]}'? If it is a new class, "
            f"give it an entry in ingest.synonyms, even an empty one, as `--novel {name}=` does."
        )


def is_one_edit_apart(a: str, b: str) -> bool:
    """Return whether one inserted, dropped or changed letter, or one swap of neighbors, turns `a` into `b`."""
    start = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a = a[start:]
    b = b[start:]
    return a != b and (a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:]))
