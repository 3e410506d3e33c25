"""A small data set in LVIS's layout, with ImageNet directories, and checkpoints in the layout of OC-OVD's."""

import json

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from benchmarks import stock, workload
from ovd.pipeline.vocabulary import ov_lvis
from tests.coco_dataset import write_files, write_images

CLASSES = {
    lvis_class.name: (category_id, lvis_class) for category_id, lvis_class in enumerate(ov_lvis.read_classes(), start=1)
}
DOG = "dog"
CAT = "cat"
RARE = "baboon"
OTHER_SYNSETS = {"n01440764": "tench", "n01491361": "tiger shark", "n01484850": "great white shark"}
TRIANGLE = [[4, 4, 24, 4, 4, 34]]


def get_category_ids(*names):
    return [CLASSES[name][0] for name in names]


def write_dataset(root, names=tuple(CLASSES)):
    """In each split a dog and a rare animal, and an image that is known to have no dog."""
    categories = [{"id": CLASSES[name][0], "name": name, "frequency": CLASSES[name][1].frequency} for name in names]
    for split, first in (("train", 1), ("val", 3)):
        images = [
            {"id": n, "coco_url": f"http://example.org/train2017/{n}.jpg", "width": 64, "height": 48}
            | {
                "neg_category_ids": get_category_ids(DOG) if n > first else [],
                "not_exhaustive_category_ids": get_category_ids(RARE) * (n == first),
            }
            for n in (first, first + 1)
        ]
        boxes = [
            {
                "image_id": first,
                "category_id": category_id,
                "bbox": [4, 4, 20, 30],
                "area": 300,
                "segmentation": TRIANGLE,
            }
            for category_id in get_category_ids(DOG, RARE)
        ]
        document = {"images": images, "annotations": boxes, "categories": categories}
        write_files(
            write_images(root, *(f"train2017/{image['id']}.jpg" for image in images)),
            {f"lvis_v1_{split}.json": json.dumps(document)},
        )
    wnids = [*(CLASSES[name][1].wnid for name in (DOG, RARE)), *OTHER_SYNSETS]
    return write_images(root, *(f"imagenet/{wnid}/{wnid}_1.JPEG" for wnid in wnids))


def build_stock_model(kind, *, masks=False, channels=256, head_width=1024):
    """As the authors configure it, with random weights, reading BGR. Its predictor is still detectron2's."""
    config = get_cfg()
    config.merge_from_file(stock.CONFIGS / f"faster_rcnn_R_50_{kind.upper()}_1x.yaml")
    config.MODEL.DEVICE = "cpu"
    config.MODEL.MASK_ON = masks
    config.MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK = True
    config.MODEL.FPN.OUT_CHANNELS = config.MODEL.ROI_MASK_HEAD.CONV_DIM = channels
    config.MODEL.ROI_BOX_HEAD.FC_DIM = head_width
    torch.manual_seed(0)
    model = workload.scale_activations(build_model(config)).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith(("objectness_logits.weight", "mask_head.predictor.weight")):
            tensor.mul_(30)  # so that ranks and masks do not hang on rounding
    return model


def write_checkpoint(model, head, path):
    """`head` has the weights under `roi_heads.box_predictor.`."""
    state = {name: value for name, value in model.state_dict().items() if "box_predictor" not in name}
    state |= {f"roi_heads.box_predictor.{name}": value for name, value in head.items()}
    torch.save({"model": state, "optimizer": {"state": {}}, "scheduler": {"last_epoch": 9}, "iteration": 89999}, path)
    return path
