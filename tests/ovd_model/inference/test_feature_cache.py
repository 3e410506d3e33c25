import os

import pytest
import torch

from ovd.pipeline.runtime.errors import InputError
from ovd_model.inference.feature_cache import enable_feature_cache
from tests import tiny_vit

IMAGES = list(torch.randint(256, (10, 3, 64, 96), generator=torch.Generator().manual_seed(0), dtype=torch.uint8))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))


def list_files(tmp_path):
    return list(tmp_path.glob(".ovd/features/*"))


def test_feature_cache_hit_skips_the_encoder():
    plain = tiny_vit.build_detector().extract_features(IMAGES)
    enable_feature_cache(tiny_vit.build_detector(), tiny_vit.CONFIG).extract_features(IMAGES)
    later = enable_feature_cache(tiny_vit.build_detector(), tiny_vit.CONFIG)
    later.encoder.encode_batch = lambda images: pytest.fail("the encoder ran")
    cached = later.extract_features(IMAGES)
    assert torch.equal(cached.flattened, plain.flattened) and torch.equal(cached.boxes, plain.boxes)


def test_feature_cache_keys_by_weights_pixels_and_shape(tmp_path):
    first = tiny_vit.build_detector()
    other = tiny_vit.build_detector()
    other.encoder.positions[-1, -1, 0] += 1
    enable_feature_cache(other, tiny_vit.CONFIG).extract_features(IMAGES[:1])
    black = torch.zeros_like(IMAGES[0])
    enable_feature_cache(first, tiny_vit.CONFIG).extract_features([IMAGES[0], IMAGES[0].flip(2), black, black.mT])
    assert len(list_files(tmp_path)) == 5


def test_feature_cache_recomputes_truncated_file(tmp_path):
    detector = enable_feature_cache(tiny_vit.build_detector(), tiny_vit.CONFIG)
    before = detector.extract_features(IMAGES[:1]).flattened
    [file] = list_files(tmp_path)
    file.write_bytes(file.read_bytes()[:-9])
    assert torch.equal(detector.extract_features(IMAGES[:1]).flattened, before)


def test_feature_cache_evicts_least_recently_used(tmp_path, monkeypatch):
    enable_feature_cache(tiny_vit.build_detector(), tiny_vit.CONFIG).extract_features(IMAGES[:1])
    [used] = list_files(tmp_path)
    monkeypatch.setenv("OVD_FEATURES_GB", f"{4.2 * used.stat().st_size / 1e9:.12f}")
    detector = enable_feature_cache(tiny_vit.build_detector(), tiny_vit.CONFIG)
    detector.extract_features(IMAGES)
    assert len(list_files(tmp_path)) == 4
    for file in list_files(tmp_path):
        os.utime(file, (0, 0))
    detector.extract_features(IMAGES[:1])
    enable_feature_cache(tiny_vit.build_detector(), tiny_vit.CONFIG)
    assert len(list_files(tmp_path)) == 2 and used.exists()


def test_feature_cache_rejects_malformed_limit(monkeypatch):
    monkeypatch.setenv("OVD_FEATURES_GB", "10GB")
    with pytest.raises(InputError, match="OVD_FEATURES_GB must be a number"):
        enable_feature_cache(tiny_vit.build_detector(), tiny_vit.CONFIG)
