"""OC-OVD's ablation without a proposer: CLIP embeds the best proposals of the model `base`."""

from collections.abc import Sequence
from pathlib import Path

from ovd.pipeline.config.schema import Settings
from ovd.pipeline.images.decoding import ImageInfo
from ovd.pipeline.labeling.executor import run_labeling
from ovd.pipeline.labeling.region_task import RegionTask, format_box_query
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.hardware import select_detector_hardware
from ovd.pipeline.runtime.progress import track_progress
from ovd.pipeline.teachers.protocols import InferenceRequest
from ovd.pipeline.teachers.weight_settings import get_clip_weights
from ovd_model.core.detector import require_proposals
from ovd_model.inference.prediction import predict_images
from ovd_model.serialization.building import build_detector, optimize_for_hardware
from ovd_model.serialization.model_directory import read_model


def embed_rpn_boxes(output_directory: Path, settings: Settings, images: Sequence[ImageInfo]) -> None:
    """Write a table like `data/regions`. The teacher output cache keeps the embeddings for later runs.

    Args:
        output_directory: receives the table.
        settings: gives the CLIP model and `train_rkd.teacher_boxes`, the maximum number of proposals per image.
        images: the images on which the RPN of the model `base` runs.
    """
    base = read_model(layout.MODELS / "base")
    detector = build_detector(base.config, base.text_embeddings)
    detector.load_state_dict(base.weights)
    optimize_for_hardware(detector, base.config, select_detector_hardware()).eval()
    proposal_generator = require_proposals(detector, "train_rkd.regions: rpn")
    pre_nms_count, _ = proposal_generator.eval_proposal_limits
    proposal_generator.eval_proposal_limits = (pre_nms_count, settings.train_rkd.teacher_boxes)
    outputs = predict_images(
        detector,
        images,
        resizer=base.config.test_size,
        score_threshold=1,
        max_detections=1,
        tile_size=base.config.tile_size,
    )
    queries = {
        image: [format_box_query(box) for box in output.proposals.boxes.trunc().tolist()]
        for image, output in track_progress(outputs, title="RPN boxes", total=len(images), unit="images")
        if output.proposals
    }
    run_labeling(
        RegionTask(settings.clip.model, get_clip_weights(settings)),
        lambda: (InferenceRequest(image, queries[image]) for image in images),
        output_directory,
        title="embed RPN boxes",
        provenance={"proposer": "the RPN of base"},
    )
