"""MAVL (Maaz et al., 2022; also called MDef-DETR): the proposer of OC-OVD and CAKE."""

from pathlib import Path
from typing import TYPE_CHECKING

from ovd.pipeline.runtime.weights import translate_download_errors

if TYPE_CHECKING:
    from ovd.pipeline.runtime.hardware import Hardware
    from ovd.pipeline.teachers.proposer import Proposer

MODEL = "MAVL"
CHECKPOINT = "MDef_DETR_r101_epoch20.pth from the links at https://github.com/mmaaz60/mvits_for_class_agnostic_od"
TOKENIZER = "FacebookAI/roberta-base"


def load(file: Path, hardware: "Hardware") -> "Proposer":
    """Return the MAVL proposer on `hardware`, with weights from the checkpoint `file` and RoBERTa's tokenizer."""
    from transformers import AutoTokenizer

    from ovd.pipeline.teachers.proposers.mavl.checkpoint import read_checkpoint
    from ovd.pipeline.teachers.proposers.mavl.proposer import Mavl

    network = read_checkpoint(file)
    with translate_download_errors(TOKENIZER):
        tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    return Mavl(network, lambda text: tokenizer.encode(text, truncation=True, max_length=512), hardware)
