"""The scripts that one would write without ovd. Each returns seconds per image, after a warm-up."""

import time
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from unittest import mock

import torch
from PIL import Image
from torchvision import transforms
from torchvision.ops import box_convert

from benchmarks.authors_mavl import sample_by_grid
from ovd.pipeline.teachers.proposers.mavl import deformable
from ovd.pipeline.teachers.proposers.mavl.network import MavlNetwork

QUERIES = 6
CROPS = 5
BICUBIC = transforms.InterpolationMode.BICUBIC
FINISH = [transforms.ToTensor(), transforms.Normalize([0.45] * 3, [0.27] * 3)]
FOR_OWLVIT = transforms.Compose([transforms.Resize((768, 768), BICUBIC), *FINISH])
FOR_CLIP = transforms.Compose([transforms.Resize(224, BICUBIC), transforms.CenterCrop(224), *FINISH])
FOR_MAVL = transforms.Compose([transforms.Resize(800), *FINISH])


@torch.inference_mode()
def _time_per_image(process_image: Callable[[list[Image.Image]], object], files: Sequence[Path], batch: int) -> float:
    """The first batch is not timed."""
    times = []
    for batch_files in batched(files, batch):
        process_image([Image.open(file).convert("RGB") for file in batch_files])
        times.append(time.perf_counter())
    return (times[-1] - times[0]) / (len(files) - batch)


def _select_best_boxes(owlvit: torch.nn.Module, images: list[Image.Image], queries: int) -> list[list[list[float]]]:
    pixels = torch.stack([FOR_OWLVIT(image) for image in images]).to(owlvit.device, owlvit.dtype)
    tokens = torch.tensor([[49406, 615, 3000, 49407] + [0] * 12] * queries * len(images), device=owlvit.device)
    outputs = owlvit(input_ids=tokens, pixel_values=pixels)
    best = outputs.logits.amax(dim=2).topk(CROPS).indices
    boxes = box_convert(outputs.pred_boxes.take_along_dim(best[..., None], dim=1).float(), "cxcywh", "xyxy").cpu()
    return [
        (b * torch.tensor(i.size * 2) + torch.tensor([0, 0, 2, 2])).tolist() for b, i in zip(boxes, images, strict=True)
    ]


def _embed(clip: torch.nn.Module, crops: list[Image.Image]) -> torch.Tensor:
    return clip.encode_image(torch.stack([FOR_CLIP(crop) for crop in crops]).to(next(clip.parameters()))).cpu()


def time_paper_loop(owlvit: torch.nn.Module, clip: torch.nn.Module, files: Sequence[Path]) -> float:
    """A pass for each query, and crops one by one."""

    def process_image(images: list[Image.Image]) -> None:
        for _ in range(QUERIES):
            [boxes] = _select_best_boxes(owlvit, images, queries=1)
        for box in boxes:
            _embed(clip, [images[0].crop(box)])

    return _time_per_image(process_image, files, batch=1)


def time_batched_script(owlvit: torch.nn.Module, clip: torch.nn.Module, files: Sequence[Path], batch: int) -> float:
    """Images in batches, all queries in one pass, crops in batches."""

    def process_image(images: list[Image.Image]) -> None:
        outputs = _select_best_boxes(owlvit, images, QUERIES)
        _embed(clip, [image.crop(box) for image, boxes in zip(images, outputs, strict=True) for box in boxes])

    return _time_per_image(process_image, files, batch)


@torch.inference_mode()
def time_authors_mavl(files: Sequence[Path], device: torch.device) -> float:
    """fp32, and the whole network for each query. One query on the first file warms it up."""
    network = MavlNetwork().eval().to(device)

    def one_query(file: Path) -> None:
        objects = network.encode_image(FOR_MAVL(Image.open(file).convert("RGB"))[None].to(device))
        text = network.encode_text(torch.tensor([0, 1250, 8720, 2], device=device))
        network.predict(network.fuse(objects, [text]))[1].cpu()

    with mock.patch.object(deformable, "sample", sample_by_grid):
        one_query(files[0])
        start = time.perf_counter()
        for file in files:
            for _ in range(QUERIES):
                one_query(file)
    return (time.perf_counter() - start) / len(files)
