"""The heads and losses against values and gradients recorded from the authors' modules."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from ovd_model.architectures.faster_rcnn.model import BOX_CODER, build_box_regressor
from ovd_model.layers.criteria.sampled import compute_box_loss, compute_classification_loss
from ovd_model.layers.text_classifier import TextClassifier
from ovd_model.layers.weight_transfer import TransferClassifier
from ovd_model.losses.pms import compute_pms_loss
from ovd_model.losses.rkd import compute_irm_loss, compute_l1_loss

GOLDEN = load_file(Path(__file__).parents[2] / "golden/oc_ovd_heads.safetensors")


@pytest.mark.parametrize("variant", ["coco_plain", "coco_wt", "lvis_plain", "lvis_wt"])
def test_heads_and_losses_match_the_authors(variant):
    lvis = variant.startswith("lvis")
    transfer = variant.endswith("wt")
    kind = TransferClassifier if transfer else TextClassifier
    classifier = kind(GOLDEN["text"], in_features=48, bias=-4.6 if lvis else None)
    head = torch.nn.ModuleDict({"cls_score": classifier, "bbox_pred": build_box_regressor(48)})
    head.load_state_dict(head.state_dict() | {name: GOLDEN[f"w.{name}"] for name, _ in head.named_parameters()})
    x, rkd_x, pms_x = (GOLDEN[name].clone().requires_grad_() for name in ("x", "rkd.x", "pms.x"))

    mask = GOLDEN["image_count"] > 0
    if lvis:
        mask &= torch.isin(torch.arange(80), GOLDEN["fed_classes"])
    labels = torch.zeros(3, 80, dtype=torch.bool)
    labels[GOLDEN["pms.label_image"], GOLDEN["pms.label_class"]] = True
    beta1, beta2 = (0.25, 0.13) if lvis else (0.15, 0.15)
    logits = classifier(x)
    deltas = head.bbox_pred(x)
    foreground = GOLDEN["gt_classes"] < 80
    expected = BOX_CODER.get_deltas(GOLDEN["proposal_boxes"][foreground], GOLDEN["gt_boxes"][foreground])
    losses = {
        "loss_cls": compute_classification_loss(logits, GOLDEN["gt_classes"], mask),
        "loss_box": compute_box_loss(deltas[foreground], expected, len(deltas)),
        "loss_l1": beta1 * compute_l1_loss(classifier.linear(rkd_x), GOLDEN["rkd.teacher"]),
        "loss_irm": beta2 * compute_irm_loss(classifier.linear(rkd_x), GOLDEN["rkd.teacher"]),
        "loss_pms": 0.1 * compute_pms_loss(classifier(pms_x), GOLDEN["pms.box_image"], GOLDEN["pms.box_class"], labels),
    }
    sum(losses.values()).backward()

    actual = {"logits": logits, **losses, "grad.x": x.grad, "grad.rkd_x": rkd_x.grad, "grad.pms_x": pms_x.grad}
    actual |= {f"grad.{name.replace('.', '_')}": value.grad for name, value in classifier.named_parameters()}
    expected = {name.removeprefix(f"{variant}."): value for name, value in GOLDEN.items() if name.startswith(variant)}
    assert len(expected) == 10 + lvis
    for name, value in expected.items():
        torch.testing.assert_close(actual[name].reshape(value.shape), value, rtol=1e-4, atol=1e-5, msg=name)
    torch.testing.assert_close(deltas, GOLDEN["deltas"], rtol=1e-4, atol=1e-5)
    assert (classifier.linear.weight.grad is None) == transfer
