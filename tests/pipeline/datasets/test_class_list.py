import pytest
from hypothesis import given
from hypothesis import strategies as st

from ovd.pipeline.datasets import class_list
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.records import AnnotationSource
from ovd.pipeline.runtime.errors import InputError

DATA = [AnnotationSource("a.json", "COCO", "a", [], {1: "horse", 5: "Umbrella"})]


def test_vocabulary_novel_name_that_data_lacks_is_new_class():
    classes = Vocabulary(DATA, novel=["pangolin", "umbrella"], unscored=[])
    expected = [("horse", "base"), ("Umbrella", "novel"), ("pangolin", "novel")]
    assert [(class_info.label, class_info.role) for class_info in classes.classes] == expected


@pytest.mark.parametrize("typo", ["umbrela", "umbrellas", "umberlla", "umbrello"])
def test_vocabulary_typo_is_rejected_with_class_that_was_meant(typo):
    with pytest.raises(InputError, match=f"ingest.novel.*'{typo}'.*Did you mean 'Umbrella'"):
        Vocabulary(DATA, novel=[typo], unscored=[])


def test_vocabulary_class_has_one_role():
    with pytest.raises(InputError, match="both"):
        Vocabulary(DATA, novel=["horse"], unscored=["Horse"])


@given(st.text("abc", max_size=4))
def test_vocabulary_one_edit_apart_agrees_with_listing_every_edit(word):
    cuts = [(word[:i], word[i:]) for i in range(len(word) + 1)]
    edits = {head + letter + tail[skip:] for head, tail in cuts for letter in ("", *"abc") for skip in (0, 1)}
    edits |= {head + tail[1::-1] + tail[2:] for head, tail in cuts}
    for other in edits | {"abcabc", "ccab", "ba", ""}:
        assert class_list.is_one_edit_apart(word, other) == (other in edits - {word})


def test_vocabulary_accent_matches_however_it_is_encoded():
    sources = [AnnotationSource("", "", "", [], categories) for categories in ({1: "cafe\u0301"}, {2: "Caf\u00e9"})]
    vocabulary = Vocabulary(sources, novel=["caf\u00e9"])
    assert [class_info.role for class_info in vocabulary.classes] == ["novel"] and [
        vocabulary.get_category_ids([source]) for source in sources
    ] == [[1], [2]]


def test_vocabulary_synonym_in_data_is_its_class_and_entry_says_that_name_is_no_typo():
    vocabulary = Vocabulary(DATA, novel=["parasol", "house"], synonyms={"parasol": ["umbrella"], "house": []})
    assert [(class_info.label, class_info.role) for class_info in vocabulary.classes] == [
        ("horse", "base"),
        ("parasol", "novel"),
        ("house", "novel"),
    ]
    assert vocabulary.get_category_ids(DATA) == [1, 5, None]


@pytest.mark.parametrize(
    ("synonyms", "message"),
    [({"hrse": ["pony"]}, "no class 'hrse'. Did you mean 'horse'"), ({"horse": ["x"], "umbrella": ["X"]}, "both")],
)
def test_vocabulary_synonyms_that_cannot_be_meant_are_rejected(synonyms, message):
    with pytest.raises(InputError, match=message):
        Vocabulary(DATA, synonyms=synonyms)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("people", "person"), ("mouse", "mice"), ("knives", "knife"), ("traffic-lights", "traffic_light")],
)
def test_vocabulary_refuses_another_form_of_class(name, expected):
    sources = [
        AnnotationSource("a.json", "COCO", "a", [], dict(enumerate(["person", "mice", "knife", "traffic_light"])))
    ]
    with pytest.raises(InputError, match=f"Did you mean '{expected}'"):
        Vocabulary(sources, novel=[name])
