"""`ovd import checkpoint`."""

import logging
from pathlib import Path

from ovd.pipeline.config import editing, reader
from ovd.pipeline.runtime import layout
from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.weights import compute_fingerprint
from ovd.project import context
from ovd_model.serialization import released
from ovd_model.serialization.model_directory import WEIGHTS_FILE, write_model
from ovd_model.training.loss_history import LossHistory

logger = logging.getLogger(__name__)

SKIPPED = {"base": ["train_base"], "rkd": ["train_base", "train_rkd"]}


def import_checkpoint(file: Path, out: Path | None, stands_for: str | None) -> None:
    """Convert a released OC-OVD checkpoint into a model directory.

    Args:
        file: The `.pth` checkpoint.
        out: A new or empty directory for the model. None means `weights/<stem of file>`.
        stands_for: `base` or `rkd` edits `params.yaml` to start from this model, and sets the steps of the training
            stages up to that one to 0. None leaves the settings unchanged.
    """
    out = out or Path("weights", file.stem)
    context.validate_output_path(out)
    if not file.is_file():
        raise InputError(f"{file} is not a file.")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose another --out.")
    settings = reader.load_settings(layout.PARAMS) if stands_for else None
    model = released.convert_checkpoint(file)
    config = model.config
    if settings and config.transfer:
        raise InputError(f"{file} has weight transfer, so it is a final model and no stage's parent.")
    if settings and not released.matches_settings(config, settings):
        preset = "lvis-ocovd" if config.architecture.fpn else "coco-ocovd"
        raise InputError(f"{file} is another detector or CLIP than {layout.PARAMS} has. Run `ovd use {preset}` first.")
    write_model(out, model, LossHistory(0).to_rows())
    logger.info(f"Wrote {out}, with {len(config.classes)} classes{' and weight transfer' * config.transfer}.")
    if not stands_for:
        logger.info(f"Next: ovd evaluate --model {out} --data PATH")
        return
    changes = {"paths.start": str(out), "train_base.start": compute_fingerprint(out / WEIGHTS_FILE)}
    steps = {f"{stage}.steps": 0 for stage in SKIPPED[stands_for]}
    layout.PARAMS.write_text(editing.apply_changes(layout.PARAMS, changes | steps), encoding="utf-8")
    logger.info(
        "\n".join([f"In {layout.PARAMS}:", *(f"  {name}: {value}" for name, value in (changes | steps).items())])
    )
    logger.info("Next: dvc repro")
