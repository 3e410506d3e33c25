"""Image-level labels mined from captions. A miner is given each class's name with its synonyms."""

from collections.abc import Iterable, Mapping, Sequence
from unicodedata import normalize

from ovd.pipeline.vocabulary import normalization

# These COCO classes are found by these phrases only (LVIS synonyms). Any other class is found by its name.
PHRASES = {
    "person": ("person", "baby", "child", "boy", "girl", "man", "woman", "human"),
    "bicycle": ("bicycle", "bike"),
    "car": ("car", "auto", "automobile"),
    "airplane": ("airplane", "aeroplane"),
    "bus": ("bus", "autobus", "charabanc", "double-decker", "motorbus", "motorcoach"),
    "train": ("train", "railroad train"),
    "boat": ("boat", "ship"),
    "fire hydrant": ("fireplug", "fire hydrant", "hydrant"),
    "backpack": ("backpack", "knapsack", "packsack", "rucksack", "haversack"),
    "handbag": ("handbag", "purse", "pocketbook"),
    "tie": ("necktie", "tie"),
    "suitcase": ("suitcase", "baggage", "luggage"),
    "skis": ("ski",),
    "sports ball": ("ball",),
    "baseball glove": ("baseball glove", "baseball mitt"),
    "wine glass": ("wineglass",),
    "hot dog": ("sausage",),
    "donut": ("doughnut", "donut"),
    "couch": ("sofa", "couch", "lounge"),
    "potted plant": ("flowerpot",),
    "tv": ("television set", "tv", "tv set"),
    "laptop": ("laptop computer", "notebook computer"),
    "mouse": ("mouse", "computer mouse"),
    "remote": ("remote control",),
    "keyboard": ("computer keyboard", "keyboard"),
    "microwave": ("microwave oven",),
    "cell phone": ("cellular telephone", "cellular phone", "cellphone", "mobile phone", "smart phone"),
    "clock": ("clock", "timepiece", "timekeeper"),
    "hair drier": ("hair dryer",),
}


class PapersMiner:
    """OC-OVD's: finds whole phrases between spaces. Punctuation and plurals hide a word: "dog." and "dogs" miss."""

    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        self.phrases = [
            (_pad_words(phrase), name)
            for name in names
            for phrase in (*PHRASES.get(name.lower(), (name,)), *names[name])
        ]

    def find_labels(self, captions: Iterable[str]) -> list[str]:
        """The sorted class names that one image's captions mention."""
        text = _pad_words(" ".join(captions))
        # The authors' rule needs a space on at least one side, so a lone word is no label.
        return sorted({name for phrase, name in self.phrases if phrase in text and phrase != text})


class NaturalMiner:
    """Sees through plurals and punctuation. The longest phrase wins, so a hot dog is no dog if both are classes."""

    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        others = {name: [name.partition("(")[0], *PHRASES.get(name.lower(), ())] for name in names}
        self.classes = normalization.build_phrase_index({name: [name] for name in names}, names, others)
        self.lengths: dict[str, list[int]] = {}  # of the phrases that begin with a word, longest first
        for phrase in sorted(self.classes, key=len, reverse=True):
            self.lengths.setdefault(phrase[0], []).append(len(phrase))

    def find_labels(self, captions: Iterable[str]) -> list[str]:
        """Return the sorted, distinct class names that one image's `captions` mention."""
        words = normalization.split_words(" . ".join(captions))
        labels = set()
        end = 0
        for start, word in enumerate(words):
            for length in self.lengths.get(word, ()) if start >= end else ():
                label = self.classes.get(words[start : start + length])
                if label:
                    labels.add(label)
                    end = start + length
                    break
        return sorted(labels)


MINERS: dict[str, type[PapersMiner | NaturalMiner]] = {"oc-ovd": PapersMiner, "natural": NaturalMiner}


def _pad_words(text: str) -> str:
    return f" {normalize('NFC', text).lower()} "
