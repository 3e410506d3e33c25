import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.tagging.captions import PHRASES, NaturalMiner, PapersMiner
from ovd.pipeline.vocabulary import ov_coco

MINER = PapersMiner(dict.fromkeys(ov_coco.ALL, ()))


@pytest.mark.parametrize(
    ("captions", "labels"),
    [
        (["A Man rides a bike"], ["bicycle", "person"]),
        (["two dogs", "a dog."], []),
        (["a hot dog on a plate"], ["dog"]),
        (["a laptop and a sausage"], ["hot dog"]),
        (["near a teddy", "bear cubs"], ["bear", "teddy bear"]),
        (["cat"], []),
    ],
)
def test_papers_miner_matches_examples(captions, labels):
    assert MINER.find_labels(captions) == labels


def test_phrases_cover_29_coco_classes():
    assert len(PHRASES) == 29 and PHRASES.keys() <= ov_coco.ALL


@given(st.lists(st.lists(st.sampled_from(["cat", "Cat", "cats", "cat.", "a", ""]), max_size=4).map(" ".join)))
def test_papers_miner_matches_reference_conditions(captions):
    text = " ".join(captions).lower()
    expected = " cat " in text or text.startswith("cat ") or text.endswith(" cat")
    assert PapersMiner({"Cat": []}).find_labels(captions) == (["Cat"] if expected else [])


def test_papers_miner_ignores_unicode_normalization_form():
    composed = "caf\u00e9"
    decomposed = "cafe\u0301"
    assert PapersMiner({composed: []}).find_labels([f"a {decomposed}"]) == [composed]
    assert PapersMiner({decomposed: []}).find_labels([f"a {composed}"]) == [decomposed]


@pytest.mark.parametrize(
    ("captions", "labels"),
    [
        (["two dogs", "Buses, knives and mice!"], ["bus", "dog", "knife", "mouse"]),
        (["the cat's (red) umbrellas"], ["cat", "umbrella"]),
        (["hot dogs and a teddy-bear"], ["hot dog", "teddy bear"]),
        (["it is hot, dog", "a teddy", "bear"], ["bear", "dog"]),
        (["women on settees with a laptop"], ["couch", "laptop", "person"]),
        (["cat"], ["cat"]),
        (["a catalogue of cars"], ["car"]),
    ],
)
def test_natural_miner_handles_plurals_and_punctuation(captions, labels):
    assert NaturalMiner(dict.fromkeys(ov_coco.ALL, ()) | {"couch": ["settee"]}).find_labels(captions) == labels


def test_natural_miner_prefers_class_name_to_phrase_of_another_class():
    assert NaturalMiner({"person": [], "man": [], "bat_(animal)": []}).find_labels(["men and bats"]) == [
        "bat_(animal)",
        "man",
    ]
