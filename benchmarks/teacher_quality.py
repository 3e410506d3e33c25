"""What the teachers' fast path costs in quality against fp32, on the validation images."""

import time
from itertools import batched
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks import sample_images
from benchmarks.evaluate import score_arrays
from benchmarks.table import Row
from ovd.pipeline.config import presets
from ovd.pipeline.datasets import reading
from ovd.pipeline.datasets.class_list import Vocabulary
from ovd.pipeline.datasets.tabulation import build_manifest
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.region_task import RegionTask, format_box_query
from ovd.pipeline.runtime.hardware import Hardware, detect_hardware
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers.proposers import owlvit
from ovd.pipeline.teachers.protocols import InferenceRequest
from ovd.pipeline.teachers.selection import select_boxes
from ovd.pipeline.teachers.zero_shot import select_detections
from ovd.pipeline.vocabulary import ov_coco

DETECTIONS = 100
REGION_IMAGES = 100


def run(scratch: Path) -> list[Row]:
    data = reading.read_dataset(sample_images.locate_dataset(scratch, 100), presets.get_default_ingest())
    is_coco = set(Vocabulary(data.sources).labels) == ov_coco.ALL
    config = presets.get_default_ingest(novel=ov_coco.NOVEL * is_coco, unscored=ov_coco.UNSCORED * is_coco)
    tables = build_manifest(data, config).tables
    images = [ImageInfo(data.root, **row) for row in tables["val_images"].drop_columns("id").to_pylist()]
    names, roles = (tables["classes"][column].to_pylist() for column in ("label", "role"))
    index = {image.image: image_index for image_index, image in enumerate(images)}
    ground_truth = [
        _format_row(index[row["image"]], row["box"], row["area"], names.index(row["label"]), row["crowd"])
        for row in tables["val_boxes"].to_pylist()
    ]

    fast = detect_hardware()
    seconds = []
    scores = []
    embeddings = []
    requests = []
    for hardware in (Hardware(fast.device, "fp32"), fast):
        start = time.perf_counter()
        detections, zero_shot_requests = _run_zero_shot(hardware, images, names)
        seconds.append((time.perf_counter() - start) / len(images))
        scores.append(
            score_arrays(
                np.array(ground_truth), np.array(detections), images=len(images), classes=len(names)
            ).summarize(roles)
        )
        print(f"OWL-ViT zero-shot on {len(images)} images ({hardware}): {scores[-1]}", flush=True)
        requests = requests or zero_shot_requests[:REGION_IMAGES]  # both embed the boxes that fp32 found
        teacher = RegionTask("ViT-B-32-quickgelu", Weights("openai")).load(hardware)
        rows = [
            row
            for batch in batched(requests, 4)
            for row in teacher.run_inference(batch, list(map(teacher.prepare, batch)))
        ]
        embeddings.append(torch.tensor(np.stack(rows)))
    cosines = F.cosine_similarity(*embeddings)
    print(f"Cosine to fp32 over {len(cosines)} regions: mean {cosines.mean():.4f}, least {cosines.min():.4f}")
    return [Row("OWL-ViT zero-shot", "our own code in fp32", *seconds)]


def _run_zero_shot(
    hardware: Hardware, images: list[ImageInfo], names: list[str]
) -> tuple[list[list[float]], list[InferenceRequest]]:
    """Detections after per-class NMS, and each image's five class-agnostic boxes."""
    proposer = owlvit.load(None, hardware)
    detections = []
    requests = []
    for index, image in enumerate(track_progress(images, title=str(hardware), total=len(images), unit="images")):
        [output] = proposer.propose([proposer.prepare(image.open())], [names])
        rows = select_detections([output.named[name] for name in names], image, DETECTIONS).tolist()
        detections += [_format_row(index, row[:4], *row[4:]) for row in rows]
        best = select_boxes(output.objects, width=image.width, height=image.height, count=5)
        requests.append(InferenceRequest(image, [format_box_query(row[:4]) for row in best]))
    return detections, requests


def _format_row(image: int, box: list[float], *rest: float) -> list[float]:
    return [image, *box[:2], box[2] - box[0], box[3] - box[1], *rest]
