"""`quick`'s detector beside its teacher, from an image's file to 100 detections of COCO's 80 classes.

Training changes none of the detector's sizes, so it is timed as it starts. No feature cache is used.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import torch

from benchmarks import sample_images
from benchmarks.random_proposers.random_owlvit import load as load_random
from benchmarks.random_proposers.random_owlvit import random_model
from benchmarks.table import Row
from ovd.pipeline.config import presets, reader
from ovd.pipeline.datasets import reading
from ovd.pipeline.datasets.tabulation import build_manifest
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.detection_task import DetectionTask
from ovd.pipeline.labeling.proposal_task import ProposalTask
from ovd.pipeline.runtime.hardware import Hardware, select_detector_hardware
from ovd.pipeline.runtime.memory import keep_freed_memory
from ovd.pipeline.runtime.weights import Weights
from ovd.pipeline.teachers import owlvit_text
from ovd.pipeline.teachers.proposer import Proposer
from ovd.pipeline.vocabulary import ov_coco
from ovd_model.architectures.dense_vit import ARCHITECTURE
from ovd_model.architectures.dense_vit.preprocessing import PatchGridResizer
from ovd_model.architectures.dense_vit.pretrained import load_owlvit_weights
from ovd_model.core.config import ModelConfig
from ovd_model.inference.prediction import predict_images
from ovd_model.serialization.building import build_detector, optimize_for_hardware

IMAGE_COUNTS = {"cpu": 40, "cuda": 500}
ROUNDS = 3
PATCH_COUNTS = (300, 180)  # the first is what `quick` chooses for COCO
NAMES = tuple(sorted(ov_coco.ALL))


class _RandomTask(ProposalTask):
    def load_proposer(self, hardware: Hardware) -> Proposer:
        return load_random(None, hardware)


def run(scratch: Path) -> list[Row]:
    keep_freed_memory()
    hardware = select_detector_hardware()
    random = bool(os.environ.get("OVD_BENCH_RANDOM"))
    (scratch / "params.yaml").write_text(presets.render_preset("quick", {}))
    settings = reader.load_settings(scratch / "params.yaml")
    count = IMAGE_COUNTS[hardware.device.type]
    data = reading.read_dataset(sample_images.locate_dataset(scratch, count), presets.get_default_ingest())
    rows = build_manifest(data, presets.get_default_ingest()).tables["val_images"].drop_columns("id").to_pylist()
    chosen = [ImageInfo(data.root, **row) for row in rows[:count]]
    max_detections = settings.evaluate.detections

    task = (_RandomTask if random else ProposalTask)("owlvit", Weights(None), 1, settings.propose.prompt)
    teacher = DetectionTask(task, NAMES, max_detections)
    prompts = [settings.embed_text.prompt.replace("{name}", name) for name in NAMES]
    text = torch.randn(len(NAMES), 512) if random else owlvit_text.embed_texts(prompts)
    architecture = ARCHITECTURE.create_config(settings.model, None)
    config = ModelConfig(
        architecture_name="dense_vit",
        architecture=architecture,
        test_size=PatchGridResizer(PATCH_COUNTS[0]),
        classes={},
        text={},
    )
    student = build_detector(config, text)
    load_owlvit_weights(student, random_model().state_dict() if random else None)
    optimize_for_hardware(student, config, hardware).eval()
    options = {"score_threshold": settings.evaluate.min_score, "max_detections": max_detections}

    def time_models(images: list[ImageInfo]) -> list[float]:
        students = [predict_images(student, images, resizer=PatchGridResizer(n), **options) for n in PATCH_COUNTS]
        return [_time_iteration(outputs) / len(images) for outputs in (teacher.detect(images), *students)]

    time_models(chosen[: count // 5])  # loads the teacher, and warms all up
    teacher_seconds, *student_seconds = map(median, zip(*(time_models(chosen) for _ in range(ROUNDS)), strict=True))
    return [
        Row(
            f"Prediction with `quick` at {patches} patches", "OWL-ViT, as fast as ovd runs it", teacher_seconds, seconds
        )
        for patches, seconds in zip(PATCH_COUNTS, student_seconds, strict=True)
    ]


def _time_iteration(results: Iterable[object]) -> float:
    start = time.perf_counter()
    list(results)
    return time.perf_counter() - start
