"""OWL-ViT (Minderer et al., 2022): a proposer that downloads by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ovd.pipeline.runtime.errors import InputError
from ovd.pipeline.runtime.weights import translate_download_errors

if TYPE_CHECKING:
    from ovd.pipeline.runtime.hardware import Hardware
    from ovd.pipeline.teachers.proposer import Proposer

MODEL = "google/owlvit-base-patch32"
REVISION = "cbc355fb364588351c5d51c7f74465e8e7ec6f72"


def read_everyday_names() -> list[str]:
    """About 400 names of common things, chosen with no regard to any project's classes."""
    return [line for line in Path(__file__).with_name("everyday_names.txt").read_text().splitlines() if line[0] != "#"]


def load_owlvit() -> Any:
    """Return transformers' `OwlViTForObjectDetection` at `REVISION`, in evaluation mode on the CPU."""
    from transformers import OwlViTForObjectDetection

    with translate_download_errors(MODEL):
        return OwlViTForObjectDetection.from_pretrained(MODEL, revision=REVISION).eval()


def load_tokenizer(model: Any) -> Callable[[str], list[int]]:
    """Return a function from a text to its token ids, truncated to the length that `model` reads."""
    from transformers import AutoTokenizer

    with translate_download_errors(MODEL):
        tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    return partial(tokenizer.encode, truncation=True, max_length=model.config.text_config.max_position_embeddings)


def load(file: Path | None, hardware: "Hardware") -> "Proposer":
    """Return the OWL-ViT proposer on `hardware`. It downloads its weights, so a `file` raises `InputError`."""
    from ovd.pipeline.teachers.proposers.owlvit.proposer import OwlVit

    if file:
        raise InputError("owlvit downloads its own weights. Set paths.proposer and propose.weights to null.")
    model = load_owlvit()
    return OwlVit(model, load_tokenizer(model), hardware)
