from dataclasses import replace

from ovd_model.inference import vocabulary
from ovd_model.serialization.model_directory import SavedModel
from tests import tiny_vit


def test_replace_vocabulary_keeps_thresholds_of_unchanged_embeddings(monkeypatch):
    monkeypatch.setattr(vocabulary, "embed_names", lambda text, names, clip_file: -tiny_vit.TEXT[: len(names)])
    config = replace(tiny_vit.CONFIG, thresholds={"red": 0.1, "lime": 0.2, "blue": 0.3})
    model = SavedModel(config, tiny_vit.build_detector().state_dict())
    actual = vocabulary.replace_vocabulary(model, {"BLUE": None, "lime": ["green"], "pink": None}, None)
    assert actual.config.thresholds == {"BLUE": 0.3}
