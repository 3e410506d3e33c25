from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.ops import box_convert, box_iou

from ovd.pipeline.runtime.hardware import CPU, Hardware
from ovd_model.architectures.dense_vit.encoder import PIXEL_MEAN, PIXEL_STD
from ovd_model.architectures.dense_vit.features import merge_whole_image_patches
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer
from ovd_model.inference.prediction import predict_batch
from ovd_model.serialization.building import optimize_for_hardware
from ovd_model.serialization.loading import load_detector
from ovd_model.serialization.model_directory import SavedModel, read_model, write_model
from ovd_model.training.forward import Forward
from ovd_model.training.loop import train_detector
from ovd_model.training.schedule import Schedule
from tests import tiny_model, tiny_vit


def create_image(rows, columns):
    generator = torch.Generator().manual_seed(rows)
    return torch.randint(256, (32 * rows, 32 * columns, 3), generator=generator, dtype=torch.uint8).permute(2, 0, 1)


@pytest.fixture(scope="module", params=[None, tiny_model.CPU_FP32], ids=["plain", "kernels"])
def detector(request):
    return tiny_vit.build_detector(hardware=request.param).eval()


def run_transformers(image):
    """Logits and boxes by `transformers`, with the image in the bottom right corner of the full_image."""
    model = tiny_vit.build_owlvit()
    (rows, columns) = (side // 32 for side in image.shape[1:])
    vision = model.owlvit.vision_model
    pixels = (image.permute(1, 2, 0) / 255 - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)
    full_image = torch.zeros(1, 3, 768, 768)
    full_image[0, :, -32 * rows :, -32 * columns :] = pixels.permute(2, 0, 1)
    patch_indices = torch.arange(576).view(24, 24)[-rows:, -columns:].flatten()
    tokens = vision.pre_layernorm(vision.embeddings(full_image))[:, [0, *(patch_indices + 1).tolist()]]
    tokens = vision.post_layernorm(vision.encoder(tokens).last_hidden_state)
    patches = model.layer_norm(tokens[:, 1:] * tokens[:, :1])
    boxes = 768 * box_convert((model.box_head(patches[0]) + model.box_bias[patch_indices]).sigmoid(), "cxcywh", "xyxy")
    size = torch.tensor([columns, rows] * 2) * 32
    return model.class_predictor(patches, tiny_vit.TEXT[None])[0][0], (boxes - 768 + size).clamp(min=0).minimum(size)


@pytest.mark.parametrize("shape", [(24, 24), (3, 5)])
@torch.no_grad()
def test_pretrained_detector_matches_transformers(detector, shape):
    logits, boxes = run_transformers(create_image(*shape))
    maps = detector.extract_features([create_image(*shape)])
    torch.testing.assert_close(maps.boxes[0], boxes, atol=0.05, rtol=0)
    torch.testing.assert_close(detector.classifier(maps.flattened)[:, :-1], logits, atol=0.01, rtol=0)
    [(actual, _)] = predict_batch(detector, [create_image(*shape)], score_threshold=0, max_detections=1)
    patch, label = divmod(int(logits.where(maps.is_valid[0, :, None], -99).argmax()), 3)
    assert actual.class_indices.item() == label
    torch.testing.assert_close(actual.boxes[0], boxes[patch], atol=0.05, rtol=0)


def test_predict_is_independent_of_other_images(detector):
    images = [create_image(3, 5), create_image(6, 2), create_image(3, 5).flip(2)]
    for image, together in zip(
        images, predict_batch(detector, images, score_threshold=0, max_detections=20), strict=True
    ):
        [alone] = predict_batch(detector, [image], score_threshold=0, max_detections=20)
        assert len(alone.proposals.boxes) == len(together.proposals.boxes) <= image[0].numel() // 32**2
        torch.testing.assert_close(alone.detections.scores, together.detections.scores, atol=1e-3, rtol=0)


def test_extract_region_features_uses_patch_with_highest_iou(detector):
    maps = detector.extract_features([create_image(3, 5), create_image(6, 2)])
    boxes = [patch_boxes[is_valid] + 0.1 for patch_boxes, is_valid in zip(maps.boxes, maps.is_valid, strict=True)]
    assert torch.equal(detector.extract_region_features(maps, boxes), maps.flattened[maps.is_valid.flatten()])


def test_saved_model_predicts_the_same(detector, hardware, tmp_path):
    write_model(tmp_path, SavedModel(tiny_vit.CONFIG, detector.state_dict()), [])
    saved = read_model(tmp_path)
    assert saved.config == tiny_vit.CONFIG
    [before], [after] = (
        predict_batch(d, [create_image(4, 4)], score_threshold=0, max_detections=5)
        for d in (detector, load_detector(saved, hardware))
    )
    torch.testing.assert_close(after.detections.scores.cpu(), before.detections.scores, atol=0.03, rtol=0)


@given(st.integers(1, 3000), st.integers(1, 300), st.integers(1, 1000), st.booleans())
def test_patch_grid_resizer_fits_budget_and_grid(long, short, patches, tall):
    size = (short, long) if tall else (long, short)
    _, height, width = PatchGridResizer(patches)(Image.new("RGB", size)).shape
    assert height % 32 == width % 32 == 0 and 32 <= min(height, width) <= max(height, width) <= 768
    assert height * width <= patches * 32**2


@pytest.mark.parametrize(("size", "grid"), [((640, 480), (12, 16)), ((427, 640), (17, 11)), ((500, 500), (13, 14))])
def test_patch_grid_resizer_keeps_aspect_ratio(size, grid):
    assert PatchGridResizer(192)(Image.new("RGB", size)).shape[1:] == (32 * grid[0], 32 * grid[1])


def test_patch_grid_resizer_keeps_aspect_ratio_at_grid_limit():
    assert PatchGridResizer(1000)(Image.new("RGB", (640, 480))).shape[1:] == (32 * 18, 32 * 24)


def test_merge_whole_image_patches_redirects_only_boxes_that_cover_their_image():
    boxes = torch.tensor([[0.0, 0, 9, 9], [0, 0, 64, 32], [0, 0, 9, 9], [0, 0, 64, 32]]).expand(2, -1, -1)
    assert merge_whole_image_patches(boxes, torch.tensor([[32, 64], [64, 64]])).tolist() == [[0, 1, 2, 1], [0, 1, 2, 3]]


def test_predict_classifies_each_patch_by_its_features(detector):
    """All patches get one box, so a search by IoU would give them all the first patch's scores."""
    with torch.no_grad():
        features = detector.extract_features([create_image(3, 5)])
        features.boxes[:] = torch.tensor([0.0, 0, 50, 50])
        features.is_valid[:] = True
        [detections] = detector.predict(features, score_threshold=0, max_detections=3)
        scores = detector.classifier(features.tokens[0])[:, :-1].sigmoid()
    torch.testing.assert_close(detections.scores, scores.amax(dim=0).sort(descending=True).values)


@pytest.mark.parametrize("criterion", ["sampled", "matched", "aligned"])
def test_compute_losses_has_gradients_in_the_first_block(tmp_path, criterion):
    detector = tiny_vit.build_detector(hardware=None)
    batch = tiny_model.load_batch("box", tiny_model.draw_squares(tmp_path))
    sum(tiny_model.create_detection_loss(criterion=criterion)(Forward(detector, batch)).values()).backward()
    for name, parameter in detector.encoder.blocks[0].named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


@pytest.mark.parametrize("learning_rate_scale", [0, 0.1])
def test_train_detector_updates_the_encoder_only_with_a_learning_rate(tmp_path, learning_rate_scale):
    detector = tiny_vit.build_detector(hardware=None)
    detector.configure_finetuning(encoder_learning_rate_scale=learning_rate_scale, layer_decay=0.5)
    optimize_for_hardware(detector, tiny_vit.CONFIG, tiny_model.CPU_FP32)
    encoder = detector.encoder
    weights = (encoder.positions, *(block.qkv.weight for block in encoder.blocks), detector.classifier.linear.weight)
    initial_weights = [weight.detach().clone() for weight in weights]
    train_detector(
        detector,
        [tiny_model.create_detection_loss(criterion="matched")],
        tiny_model.generate_batches(tiny_model.draw_squares(tmp_path), ["box"]),
        schedule=Schedule(step_count=1, learning_rate=0.01, warmup_steps=0),
        optimizer_name="adamw",
        micro_batch_count=1,
        max_grad_norm=None,
        title="test",
    )
    changes = [(weight - initial).abs().max().item() for weight, initial in zip(weights, initial_weights, strict=True)]
    expected = [0, 0.005 * learning_rate_scale, 0.01 * learning_rate_scale, 0.01]  # the size of Adam's first step
    assert changes == pytest.approx(expected, rel=0.01)


def test_finetuning_learns_new_objects(tmp_path, hardware):
    data = tiny_model.draw_squares(tmp_path, count=2)
    detector = tiny_vit.build_detector(hardware=None)
    detector.configure_finetuning(encoder_learning_rate_scale=1, layer_decay=1)
    train_detector(
        optimize_for_hardware(detector, tiny_vit.CONFIG, hardware),
        [tiny_model.create_detection_loss(hardware.device, criterion="aligned")],
        tiny_model.generate_batches(data, ["box"]),
        schedule=Schedule(step_count=300, learning_rate=0.003, warmup_steps=5, cosine=True),
        optimizer_name="adamw",
        micro_batch_count=1,
        max_grad_norm=1,
        title="test",
    )
    batch = tiny_model.load_batch("box", data)
    outputs = predict_batch(detector.eval(), batch.images, score_threshold=0.4, max_detections=10)
    for (detections, _), boxes, classes in zip(outputs, batch.truth.boxes, batch.truth.values, strict=True):
        ious, indices = box_iou(boxes.tensor, detections.boxes.cpu()).max(dim=1)
        assert len(detections) == 2 and ious.min() > 0.8
        assert detections.class_indices.cpu()[indices].tolist() == classes.tolist()


def test_mixed_precision_encoder_has_the_plain_encoders_gradient():
    gradients = []
    for precision in ("fp32", "bf16"):
        detector = tiny_vit.build_detector(hardware=None)
        detector.configure_finetuning(encoder_learning_rate_scale=1, layer_decay=1)
        optimize_for_hardware(detector, tiny_vit.CONFIG, Hardware(CPU, precision))
        features = detector.extract_features([create_image(3, 5)])
        assert features.boxes.dtype == features.tokens.dtype == torch.float32
        (features.boxes.sum() + detector.classifier(features.tokens).sum()).backward()
        gradients.append(detector.encoder.blocks[0].fc1.weight.grad.flatten())
    assert not torch.equal(*gradients) and torch.cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize(
    ("precision", "int8", "min_cosine"), [("fp32", False, 0.99999), ("bf16", False, 0.995), ("fp32", True, 0.995)]
)
@torch.no_grad()
def test_fused_encoder_matches_plain_encoder(precision, int8, min_cosine):
    if int8 and not torch.cpu._is_vnni_supported():
        pytest.skip("needs a CPU with VNNI")
    architecture = replace(tiny_vit.VIT, depth=5)  # int8 starts at the fourth block
    plain, fused = (
        tiny_vit.build_detector(architecture, hardware).extract_features([create_image(3, 5)])
        for hardware in (None, Hardware(CPU, precision, int8))
    )
    assert torch.cosine_similarity(plain.tokens, fused.tokens, dim=2).min() > min_cosine
    torch.testing.assert_close(fused.boxes, plain.boxes, atol=0.01 if min_cosine > 0.999 else 3, rtol=0)
